"""One training, watched by several runs' own callbacks.

A cell leaves the training when it stops, when its learning rate parts from the others', or when
the sweep has asked for a halt. It always leaves as an ordinary run, with a checkpoint of its own.
Cells that left together are a branch, whose checkpoints can be joined into a training again.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import Logger
from lightning.pytorch.loggers.logger import DummyLogger
from torch.optim import SGD

from eartune.callbacks import (
    ForgettingGuard,
    TerminalProgress,
    TrainingEvents,
    adaptive_schedule,
    early_stopping,
)
from eartune.callbacks.monitoring import is_training_validation
from eartune.config.building import build_partial
from eartune.console import at_level
from eartune.fit.interruption import SignalWatch
from eartune.fit.recorder import RunRecorder
from eartune.fit.runs import HALT_REASON, Runs
from eartune.fit.scoring import Scorer
from eartune.runs import RunFolder
from eartune.runs.checkpoint import read_checkpoint, write_checkpoint
from eartune.runs.request import Training
from eartune.runs.roles import PLATEAU
from eartune.runs.settings import Config
from eartune.training.loops import Epochs, LoopCallback, has_steps_left, is_last_step
from eartune.training.schedulers import Plateau, make_scheduler
from eartune.training.tracking import WandbRunLogger

log = logging.getLogger(__name__)


# These act on the training itself, so it has one of each, whatever the number of cells.
COMMON_CALLBACKS = (TerminalProgress, TrainingEvents, ForgettingGuard)
PLATEAU_KEY = "plateau"  # in a cell's state, beside its callbacks'
FORK_REASON = (
    "Its learning rate has parted from its training's, and it waits for its branch's turn."
)


class CellPlateau:
    """The learning rates that a cell would have alone.

    Its scheduler is the very class that the cell's own run would use, on an optimiser that has
    the real one's rates and no weights.
    """

    def __init__(self, scheduler_node: Config) -> None:
        self._make_scheduler = build_partial("scheduler", scheduler_node)
        self._restored: dict[str, Any] | None = None

    def start(self, trainer: Trainer) -> None:
        """Call once the trainer has made its optimiser and scheduler."""
        (real,) = trainer.lr_scheduler_configs
        groups = trainer.optimizers[0].param_groups
        rates = self._restored["rates"] if self._restored else [group["lr"] for group in groups]
        self._optimizer = SGD([{"params": [], "lr": rate} for rate in rates])
        self._scheduler = cast(
            Plateau, make_scheduler(self._make_scheduler, self._optimizer, math.inf)
        )
        if trainer.lightning_module.direction_of(real.monitor) == "max":  # type: ignore[operator]
            self._scheduler.mode, self._scheduler.best = "max", -math.inf
        if self._restored:
            self._scheduler.load_state_dict(self._restored["scheduler"])
        self.config = replace(real, scheduler=self._scheduler)

    @property
    def rates(self) -> tuple[float, ...]:
        return tuple(group["lr"] for group in self._optimizer.param_groups)

    def observe_validation(self, trainer: Trainer) -> None:
        self._scheduler.step(float(trainer.callback_metrics[str(self.config.monitor)]))

    def install(self, trainer: Trainer) -> None:
        """Give the real optimiser and scheduler this cell's state."""
        for group, rate in zip(trainer.optimizers[0].param_groups, self.rates, strict=True):
            group["lr"] = rate
        trainer.lr_scheduler_configs[0].scheduler.load_state_dict(self._scheduler.state_dict())

    def state_dict(self) -> dict[str, Any]:
        return {"rates": list(self.rates), "scheduler": self._scheduler.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._restored = state_dict

    @staticmethod
    def state_in(checkpoint: dict[str, Any]) -> dict[str, Any]:
        """The same state, from the checkpoint of a cell that has left its training."""
        groups = checkpoint["optimizer_states"][0]["param_groups"]
        return {"rates": [g["lr"] for g in groups], "scheduler": checkpoint["lr_schedulers"][0]}


class CellTrainer:
    """The trainer as one cell's callbacks see it: what they may change is the cell's own."""

    def __init__(self, trainer: Trainer, recorder: RunRecorder, common: Sequence[Callback]) -> None:
        self._trainer, self.recorder, self.name = trainer, recorder, recorder.run.name
        own = [c for c in recorder.callbacks if not isinstance(c, COMMON_CALLBACKS)]
        self.own_callbacks = [*own, recorder]
        self.callbacks = [*common, *self.own_callbacks]
        self.early_stopping_callbacks = [c for c in own if isinstance(c, EarlyStopping)]
        self.early_stopping_callback = next(iter(self.early_stopping_callbacks), None)
        self.default_root_dir = str(recorder.folder.path)
        self.should_stop = False
        self.check_val_every_n_epoch = trainer.check_val_every_n_epoch or 1
        self.log_every_n_steps = trainer.log_every_n_steps  # type: ignore[attr-defined]
        scheduler = recorder.run.config["scheduler"]
        self.plateau = CellPlateau(scheduler) if scheduler["_target_"] == PLATEAU else None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._trainer, name)

    @property
    def lr_scheduler_configs(self) -> list[Any]:
        return [self.plateau.config] if self.plateau else self._trainer.lr_scheduler_configs

    @property
    def validates_this_epoch(self) -> bool:
        return (self._trainer.current_epoch + 1) % self.check_val_every_n_epoch == 0

    @property
    def stateful_parts(self) -> dict[str, Callback | CellPlateau]:
        plateau = {PLATEAU_KEY: self.plateau} if self.plateau else {}
        return {**{callback.state_key: callback for callback in self.own_callbacks}, **plateau}

    def take_over_rates(self) -> None:
        if self.plateau:
            self.plateau.install(self._trainer)

    def save_as_own_run(self) -> None:
        self.take_over_rates()
        self.recorder.resume_settings.save(self, self.recorder.folder)  # type: ignore[arg-type]


class SharedCells(Runs, LoopCallback):
    """Validates when any live cell would, and shows each cell only its own validations."""

    def __init__(self, training: Training, scorer: Scorer, signals: SignalWatch) -> None:
        super().__init__(training, scorer, signals)
        self.validates_last_step = True
        self._common = [c for c in self.recorders[0].callbacks if isinstance(c, COMMON_CALLBACKS)]
        self._live = [CellTrainer(self._trainer, each, self._common) for each in self.recorders]
        self._validating: list[CellTrainer] | None = None
        loggers = (logger for each in self.recorders for logger in each.tracking.loggers)
        wandb_loggers = [logger for logger in loggers if isinstance(logger, WandbRunLogger)]
        for logger in wandb_loggers:
            logger.siblings = wandb_loggers

    def callbacks(self, added: Sequence[Callback]) -> list[Callback]:
        return [*self._common, *added, self]

    def loggers(self) -> list[Logger]:
        return [_CellLogger(self)]

    @contextmanager
    def speaking(self) -> Iterator[None]:
        """Hide each cell's line at each validation: the plan and each stop say it all."""
        with (
            at_level(early_stopping.__name__, logging.WARNING),
            at_level(adaptive_schedule.__name__, logging.WARNING),
        ):
            yield

    def in_turn(self) -> Iterator[RunRecorder]:
        for cell in self._live:
            with self._clock_of(cell):
                yield cell.recorder

    def fit(self, epochs: Epochs) -> Iterator[RunRecorder]:
        self._start_steps()
        for _ in epochs:
            cells_before = len(self._live)
            yield from self._finishing([cell for cell in self._live if cell.should_stop])
            for rates, cells in self._leaving_branches().items():
                self._set_aside(cells, rates)
            if self._live:
                self._live[0].take_over_rates()  # the real scheduler saw every cell's validations
            else:
                self._trainer.should_stop, self.validates_last_step = True, False
            if len(self._live) < cells_before:
                self.resume.save(self._trainer)
        yield from self._finishing(list(self._live))

    @property
    def watching(self) -> list[CellTrainer]:
        """The cells that get this hook: all live ones or, in a validation, those due one."""
        return self._live if self._validating is None else self._validating

    def state_dict(self) -> dict[str, Any]:
        return {
            cell.name: {key: part.state_dict() for key, part in cell.stateful_parts.items()}
            for cell in self._live
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for cell in self._live:
            for key, part in cell.stateful_parts.items():
                if state := state_dict[cell.name].get(key):
                    part.load_state_dict(state)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        self._forward("setup", pl_module, stage)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for cell in self._live:
            if cell.plateau:
                cell.plateau.start(trainer)
        self._forward("on_fit_start", pl_module)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._forward("on_train_start", pl_module)
        trainer.log_every_n_steps = self._live[0].log_every_n_steps  # type: ignore[attr-defined]

    def on_train_ready(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._forward("on_train_ready", pl_module)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        due = any(cell.validates_this_epoch for cell in self._live)
        trainer.check_val_every_n_epoch = 1 if due else trainer.current_epoch + 2

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if is_training_validation(trainer):
            last = is_last_step(trainer)
            self._validating = [cell for cell in self._live if last or cell.validates_this_epoch]
            self._forward("on_validation_start", pl_module)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if is_training_validation(trainer):
            for cell in self.watching:
                if cell.plateau:
                    cell.plateau.observe_validation(trainer)
            self._forward("on_validation_end", pl_module)
            self._validating = None
            self._run_clocks_of(self._live)

    def on_step_settled(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._forward("on_step_settled", pl_module)

    def on_epoch_settled(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._forward("on_epoch_settled", pl_module)

    def _finishing(self, cells: Sequence[CellTrainer]) -> Iterator[RunRecorder]:
        for cell in cells:
            with self._clock_of(cell):
                cell.save_as_own_run()
                for callback in cell.own_callbacks:
                    callback.on_train_end(cast(Trainer, cell), self.scorer.module)
                yield cell.recorder
            self._live.remove(cell)
            summary = cell.recorder.summary
            log.info(f"{cell.name} stopped after {summary.steps} steps. {summary.reason}")

    def _leaving_branches(self) -> dict[tuple[float, ...], list[CellTrainer]]:
        """The cells by their rates: all at a halt, and otherwise all but the largest branch."""
        branches = defaultdict(list)
        for cell in self._live:
            branches[cell.plateau.rates if cell.plateau else ()].append(cell)
        if not (branches and has_steps_left(self._trainer)):
            return {}
        if not self._is_halt_due():
            del branches[max(branches, key=lambda rates: len(branches[rates]))]
        return branches

    def _set_aside(self, cells: Sequence[CellTrainer], rates: tuple[float, ...]) -> None:
        step, is_halt = self._trainer.global_step, self._is_halt_due()
        branch = " ".join(map(str, [self.resume.folder.path.name, step, *rates]))
        for cell in cells:
            with self._clock_of(cell):
                cell.save_as_own_run()
                cell.recorder.set_aside(HALT_REASON if is_halt else FORK_REASON, branch)
            self._live.remove(cell)
        if not is_halt:
            names = "; ".join(cell.name for cell in cells)
            log.info(f"Fork at step {step}, to go on later at the rate {rates[0]:.2g}: {names}")

    def _forward(self, hook: str, *arguments: Any) -> None:
        for cell in self.watching:
            with self._clock_of(cell):
                for callback in cell.own_callbacks:
                    if method := getattr(callback, hook, None):
                        method(cell, *arguments)

    @contextmanager
    def _clock_of(self, cell: CellTrainer) -> Iterator[None]:
        """A cell is charged for the common work and its own, never for another cell's."""
        self._run_clocks_of([cell])
        yield
        self._run_clocks_of(self.watching)

    def _run_clocks_of(self, cells: Sequence[CellTrainer]) -> None:
        for cell in self._live:
            cell.recorder.stopwatch.set_running(cell in cells)


def cells_in_checkpoint(training: RunFolder) -> list[str]:
    """The names of the cells that a shared training had when it last saved."""
    states = read_checkpoint(training.checkpoint_path)["callbacks"]
    return list(states.get(SharedCells.__name__, ()))


def join_checkpoints(cells: Sequence[RunFolder], training: RunFolder) -> None:
    """Write the checkpoint of a training that goes on with the cells of one branch."""
    states = {}
    for cell in cells:
        checkpoint = read_checkpoint(cell.checkpoint_path)
        plateau = {PLATEAU_KEY: CellPlateau.state_in(checkpoint)}
        states[cell.path.name] = checkpoint["callbacks"] | plateau
    # But for those states, the cells' checkpoints are alike.
    common = tuple(callback.__name__ for callback in COMMON_CALLBACKS)
    kept = {key: state for key, state in checkpoint["callbacks"].items() if key.startswith(common)}
    checkpoint["callbacks"] = {**kept, SharedCells.__name__: states}
    write_checkpoint(training.checkpoint_path, checkpoint)


class _CellLogger(DummyLogger):
    def __init__(self, cells: SharedCells) -> None:
        super().__init__()
        self._cells = cells

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        for cell in self._cells.watching:
            cell.recorder.metrics_file.log_metrics(dict(metrics), step)
