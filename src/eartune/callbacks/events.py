"""Attach plain functions to moments of training, in a fixed order."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer

from eartune.callbacks.agreement import largest_of_all_ranks
from eartune.callbacks.hooks import AnnealedValue, AveragePrinter, EventContext, Handler, Period
from eartune.callbacks.monitoring import SettingError, is_training_validation
from eartune.errors import EartuneError
from eartune.training.loops import LoopCallback, epoch_number, is_mid_step, just_logged

EVENTS = tuple(
    f"{when}_{what}"
    for what in ("run", "epoch", "step", "micro_batch")
    for when in ("before", "after")
)
PHASES = ("evaluate", "anneal", "log")

HookEntries = Sequence[Mapping[str, Any]] | Mapping[str, Mapping[str, Any]]


class TrainingEvents(LoopCallback):
    """After a step or an epoch: Lightning's validation, evaluate, anneal, log, after-handlers.

    The arguments serve YAML: `handlers` maps events to functions, and each entry of `evaluate`,
    `anneal` and `log` holds the arguments of `evaluate_after`, `anneal_after` or `log_after`.
    """

    def __init__(
        self,
        handlers: Mapping[str, Any] | None = None,
        evaluate: HookEntries = (),
        anneal: HookEntries = (),
        log: HookEntries = (),
    ) -> None:
        self.stopping_reason_message: str | None = None
        self._handlers: dict[str, list[Handler]] = {event: [] for event in EVENTS}
        self._hooks: dict[str, list[tuple[Period, Handler]]] = {phase: [] for phase in PHASES}
        self._running = False
        self._step_is_open = False
        self._stop_reason: str | None = None
        self._latest_metrics: dict[str, float] = {}  # of validations and evaluation hooks
        for event, functions in (handlers or {}).items():
            for function in functions if isinstance(functions, Sequence) else [functions]:
                self.on(event, function)
        adders = (self.evaluate_after, self.anneal_after, self.log_after)
        for add, entries in zip(adders, (evaluate, anneal, log), strict=True):
            for entry in entries.values() if isinstance(entries, Mapping) else entries:
                add(**entry)

    def on(self, event: str, handler: Any = None) -> Any:
        """Add a handler; without one, this is a decorator."""
        if event not in EVENTS:
            raise SettingError(f"{event!r} is no event. The events: {', '.join(EVENTS)}.")
        if handler is None:
            return lambda function: self.on(event, function)
        self._handlers[event].append(Handler(handler))
        return handler

    def evaluate_after(
        self, hook: Any, *, steps: int | None = None, epochs: int | None = None
    ) -> None:
        """If the hook returns a mapping of numbers, they are logged."""
        self._hooks["evaluate"].append((Period.of(steps, epochs), Handler(hook)))

    def anneal_after(
        self, hook: Any, *, steps: int | None = None, epochs: int | None = None
    ) -> None:
        self._hooks["anneal"].append((Period.of(steps, epochs), Handler(hook, ("anneal", "run"))))

    def log_after(
        self, hook: Any = None, *, steps: int | None = None, epochs: int | None = None
    ) -> None:
        """Without a hook, prints the metrics averaged since the last time."""
        hook = AveragePrinter() if hook is None else hook
        self._hooks["log"].append((Period.of(steps, epochs), Handler(hook)))

    def remove_evaluation_hooks(self) -> int:
        return self._remove_hooks("evaluate")

    def remove_annealing_hooks(self) -> int:
        return self._remove_hooks("anneal")

    def remove_log_hooks(self) -> int:
        return self._remove_hooks("log")

    def state_dict(self) -> dict[str, Any]:
        return {
            "hooks": {key: hook.state_dict() for key, hook in self._stateful_hooks().items()},
            "latest_metrics": dict(self._latest_metrics),
            "stop_reason": self.stopping_reason_message,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for key, hook in self._stateful_hooks().items():
            if key in state_dict["hooks"]:
                hook.load_state_dict(state_dict["hooks"][key])
        self._latest_metrics = dict(state_dict["latest_metrics"])
        self.stopping_reason_message = state_dict["stop_reason"]

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self._running:
            raise EartuneError(
                f"A handler started trainer.{getattr(stage, 'value', stage)}() from inside a run. "
                "Start it once this run has returned."
            )
        super().setup(trainer, pl_module, stage)

    def on_train_ready(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._running, self._step_is_open, self._stop_reason = True, False, None
        if not trainer.should_stop:
            self.stopping_reason_message = None
        self._publish(trainer, self._latest_metrics)  # Lightning forgets them across a resume
        self._apply_annealed_values(pl_module)
        self._fire(trainer, "before_run")
        self._stop_if_asked(trainer)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._fire(trainer, "before_epoch")
        self._stop_if_asked(trainer)

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        if not self._step_is_open:
            self._step_is_open = True
            self._fire(trainer, "before_step")
        self._fire(trainer, "before_micro_batch")

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self._fire(trainer, "after_micro_batch")
        if is_mid_step(trainer):
            return
        for index, annealed in enumerate(self._annealed_values()):
            name = annealed.name or annealed.target or index
            pl_module.log(f"anneal/{name}", float(annealed.value), batch_size=1)
        self._average(just_logged(trainer))

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if is_training_validation(trainer):
            fresh = just_logged(trainer)
            self._latest_metrics.update(fresh)
            self._average(fresh)

    def on_step_settled(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._step_is_open = False
        self._run_phases(trainer, "steps", trainer.global_step)
        self._fire(trainer, "after_step")
        self._stop_if_asked(trainer)

    def on_epoch_settled(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._run_phases(trainer, "epochs", trainer.current_epoch)
        self._fire(trainer, "after_epoch")
        self._stop_if_asked(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._fire(trainer, "after_run")
        self._running = False

    def on_exception(self, *_: Any) -> None:
        self._running = False

    def _run_phases(self, trainer: Trainer, unit: str, count: int) -> None:
        for phase in PHASES:
            for period, hook in list(self._hooks[phase]):
                if not period.is_due(unit, count):
                    continue
                if phase == "evaluate":
                    self._evaluate(trainer, hook)
                else:
                    hook(self._context(trainer))
                self._apply_annealed_values(trainer.lightning_module)

    def _evaluate(self, trainer: Trainer, hook: Handler) -> None:
        module = trainer.lightning_module
        modes = [(child, child.training) for child in module.modules()]
        module.eval()
        with torch.no_grad():
            result = hook(self._context(trainer))
        for child, training in modes:
            child.training = training
        if isinstance(result, Mapping):
            metrics = {name: float(value) for name, value in result.items()}
            self._latest_metrics.update(metrics)
            self._publish(trainer, metrics)
            self._average(metrics)
            for logger in trainer.loggers:
                logger.log_metrics(metrics, trainer.global_step)

    def _fire(self, trainer: Trainer, event: str) -> None:
        handlers = self._handlers[event]
        for handler in handlers[::-1] if event.startswith("after") else handlers[:]:
            handler(self._context(trainer))

    def _context(self, trainer: Trainer) -> EventContext:
        module = trainer.lightning_module
        return EventContext(trainer, module, trainer.global_step, epoch_number(trainer), self._stop)

    def _stop(self, reason: str = "A handler stopped training.") -> None:
        self._stop_reason = reason

    def _stop_if_asked(self, trainer: Trainer) -> None:
        """Between steps only, and on all ranks together even if one asked."""
        if any(largest_of_all_ranks(trainer, self._stop_reason is not None)):
            trainer.should_stop = True
            self.stopping_reason_message = self._stop_reason or "A handler stopped training."

    def _apply_annealed_values(self, module: LightningModule) -> None:
        for annealed in self._annealed_values():
            if annealed.target is None:
                continue
            if not hasattr(module, annealed.target):
                raise SettingError(
                    f"An annealed value's target={annealed.target!r} is no attribute of "
                    f"{type(module).__name__}. eartune's module has lr_scale, adapter_dropout, "
                    "label_smoothing and spec_augment."
                )
            if getattr(module, annealed.target) != annealed.value:
                setattr(module, annealed.target, annealed.value)

    def _average(self, metrics: Mapping[str, float]) -> None:
        for printer in self._sources("log"):
            if isinstance(printer, AveragePrinter):
                printer.add(metrics)

    def _annealed_values(self) -> list[AnnealedValue]:
        return [source for source in self._sources("anneal") if isinstance(source, AnnealedValue)]

    def _stateful_hooks(self) -> dict[str, Any]:
        return {
            f"{phase}/{getattr(source, 'target', None) or index}": source
            for phase in PHASES
            for index, source in enumerate(self._sources(phase))
            if hasattr(source, "state_dict") and hasattr(source, "load_state_dict")
        }

    def _sources(self, phase: str) -> Iterable[Any]:
        return (hook.source for _, hook in self._hooks[phase])

    def _remove_hooks(self, phase: str) -> int:
        removed, self._hooks[phase] = self._hooks[phase], []
        return len(removed)

    @staticmethod
    def _publish(trainer: Trainer, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            trainer.callback_metrics[name] = torch.tensor(value, dtype=torch.float64)
