"""Save adapters: periodic ones, the best one, and optionally the top few."""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from eartune.adapters.origin import Origin
from eartune.adapters.storage import (
    adapted_model,
    borrowed_weights,
    save_adapter,
    trainable_weights,
)
from eartune.callbacks.forgetting_guard import guards_of
from eartune.callbacks.monitoring import (
    check_count,
    is_training_validation,
    monitored_direction,
    monitored_value,
)
from eartune.runs.atomic import remove_folder, replacing_folder
from eartune.scoring.metrics import loss_sign
from eartune.training.datamodule import SpeechDataModule
from eartune.training.loops import LoopCallback
from eartune.training.module import SpeechModule
from eartune.training.scoring_pass import as_base_model


@dataclass(frozen=True)
class Best:
    step: int
    rate: float
    weights: dict[str, Tensor]


class AdapterCheckpoint(LoopCallback):
    """Saves adapters, and decides which is best: the best monitored figure, the earliest on a tie.

    In an eartune run the base model competes: `best` holds step 0 until a validation beats it.

    Args:
        dirpath: Where `best` and the others go. By default, `adapters` in the trainer's folder.
        monitor: The logged figure to follow. With None, only periodic adapters are kept.
        every_epoch: Whether to write `checkpoint-<step>` at each epoch's end.
        every_n_steps: Also write one every so many steps.
        keep_last: How many of those stay. None keeps all.
        keep_top: Also keep this many of the best, as `top-<step>-wer<rate>`.
        threshold: Only a figure better than this can be best or top.
        whole_model: Save a whole transformers model, where there is no adapter.
        mode: `min` or `max`, for a figure whose direction the module doesn't know.
    """

    validates_last_step = True

    def __init__(
        self,
        dirpath: str | Path | None = None,
        monitor: str | None = "val/wer",
        every_epoch: bool = True,
        every_n_steps: int | None = None,
        keep_last: int | None = 2,
        keep_top: int = 0,
        threshold: float | None = None,
        whole_model: bool = False,
        mode: str | None = None,
    ) -> None:
        for name, value in (("every_n_steps", every_n_steps), ("keep_last", keep_last)):
            if value is not None:
                check_count(self, name, value, minimum=1)
        check_count(self, "keep_top", keep_top, minimum=0)
        self.dirpath = None if dirpath is None else Path(dirpath)
        self.monitor = monitor
        self.every_epoch = every_epoch
        self.every_n_steps = every_n_steps
        self.keep_last = keep_last
        self.keep_top = keep_top
        self.threshold = threshold
        self.whole_model = whole_model
        self.mode = mode
        self.best: Best | None = None  # of the trained weights
        self.base_leads = False
        self._beats_base: Callable[[Trainer], bool] = lambda _: True
        self._periodic_steps: list[int] = []
        self._top: list[tuple[float, int]] = []

    @property
    def state_key(self) -> str:
        # Two of these can run side by side; a full path would tie the state to one place.
        folder = self.dirpath.name if self.dirpath else None
        return self._generate_state_key(folder=folder, monitor=self.monitor)

    def state_dict(self) -> dict[str, Any]:
        best = vars(self.best) if self.best else None
        return {"best": best, "periodic_steps": list(self._periodic_steps), "top": list(self._top)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = Best(**state_dict["best"]) if state_dict["best"] else None
        self._periodic_steps = list(state_dict["periodic_steps"])
        self._top = list(state_dict["top"])

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        """With another `dirpath` it has another key, but the best so far is still the best."""
        states = checkpoint["callbacks"]
        same_figure = f"'monitor': {self.monitor!r}}}"
        for key, state in states.items() if self.state_key not in states else ():
            if key.startswith(type(self).__qualname__) and key.endswith(same_figure):
                self.load_state_dict({"best": state["best"], "periodic_steps": [], "top": []})

    def on_train_ready(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._model_to_save(pl_module)  # fail now, not an epoch from now
        if self.best:
            # After a kill, `best` on disk may be from later than the checkpoint resumed from.
            with borrowed_weights(pl_module, self.best.weights):
                self.save(trainer, "best", self.best.step)

    def on_step_settled(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.every_n_steps and trainer.global_step % self.every_n_steps == 0:
            self._save_periodic(trainer)

    def on_epoch_settled(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.every_epoch:
            self._save_periodic(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.monitor is None or not is_training_validation(trainer):
            return
        rate, step = monitored_value(trainer, self.monitor, self), trainer.global_step
        sign = loss_sign(monitored_direction(pl_module, self.monitor, self.mode))
        limit = math.inf if self.threshold is None else sign * self.threshold
        if not sign * rate < limit:  # NaN too
            return
        if any(guard.refuses_as_best(trainer) for guard in guards_of(trainer)):
            return
        ranked = sorted({*self._top, (rate, step)}, key=lambda top: (sign * top[0], top[1]))
        self._top = ranked[: self.keep_top]
        with _averaged(pl_module):
            is_better = self.best is None or sign * rate < sign * self.best.rate
            is_gain = self._beats_base(trainer)
            if (is_better or is_gain) if self.base_leads else (is_better and is_gain):
                self.base_leads = not is_gain
                if is_gain:
                    self.save(trainer, "best", step)
                self.best = Best(step, rate, trainable_weights(pl_module))
            if (rate, step) in self._top:
                self.save(trainer, self._top_name(rate, step), step)
        for dropped in ranked[self.keep_top :]:
            self.remove(trainer, self._top_name(*dropped))

    def enter_base(
        self,
        trainer: Trainer,
        beats_base: Callable[[Trainer], bool],
        weights_if_leading: Mapping[str, Tensor] | None,
    ) -> None:
        """From now on, a validation goes into `best` only if `beats_base`.

        Until one has, `best` gets the base model's weights.
        """
        self._beats_base, self.base_leads = beats_base, weights_if_leading is not None
        module = trainer.lightning_module
        if weights_if_leading is not None and isinstance(module, SpeechModule):
            with as_base_model(module, weights_if_leading):
                self.save(trainer, "best", 0)

    def save(self, trainer: Trainer, name: str, step: int) -> None:
        """Write the model's present adapter as the folder `name`."""
        if not trainer.is_global_zero:
            return
        module = trainer.lightning_module
        with replacing_folder(self._folder(trainer) / name) as draft:
            save_adapter(self._model_to_save(module), draft)
            origin = Origin(step)
            if isinstance(module, SpeechModule):
                if module.trains_whole_model or module.recognizer.new_modules:
                    module.recognizer.save_processor(draft)
                data = getattr(trainer, "datamodule", None)
                languages = getattr(data, "languages", ())
                origin = Origin.of(module.recognizer, step, languages, module.normalizer)
                if isinstance(data, SpeechDataModule):
                    data.training_clips.write(draft)
            origin.write(draft)

    def _model_to_save(self, module: LightningModule) -> Any:
        is_whole = isinstance(module, SpeechModule) and module.trains_whole_model
        return adapted_model(module, whole_model=self.whole_model or is_whole)

    def _save_periodic(self, trainer: Trainer) -> None:
        step = trainer.global_step
        if step in self._periodic_steps:
            return
        with _averaged(trainer.lightning_module):
            self.save(trainer, f"checkpoint-{step}", step)
        self._periodic_steps.append(step)
        while self.keep_last and len(self._periodic_steps) > self.keep_last:
            self.remove(trainer, f"checkpoint-{self._periodic_steps.pop(0)}")

    def remove(self, trainer: Trainer, name: str) -> None:
        if trainer.is_global_zero:
            remove_folder(self._folder(trainer) / name)

    def _folder(self, trainer: Trainer) -> Path:
        return self.dirpath or Path(trainer.default_root_dir) / "adapters"

    def _top_name(self, rate: float, step: int) -> str:
        return f"top-{step}-{str(self.monitor).rpartition('/')[2]}{rate:.4f}"


def _averaged(module: LightningModule) -> AbstractContextManager[None]:
    return module.averaged() if isinstance(module, SpeechModule) else nullcontext()
