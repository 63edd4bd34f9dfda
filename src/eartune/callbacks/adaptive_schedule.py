"""Validate less often when epochs are short, and rescale patience to match."""

import logging
import math
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from eartune.training.loops import LoopCallback
from eartune.training.stopping import ValidationSchedule, planned_epochs

log = logging.getLogger(__name__)


class AdaptiveTrainScheduling(LoopCallback):
    """Spaces validation out on a small corpus, and rescales each patience to match."""

    validates_last_step = True

    def __init__(
        self,
        max_interval: int = 5,
        decay: float = -0.025,
        min_earlystop_patience: int = 3,
        min_lrschedule_patience: int = 2,
    ) -> None:
        self.schedule = ValidationSchedule(
            max_interval, decay, min_earlystop_patience, min_lrschedule_patience
        )
        self._configured_patience: list[tuple[Any, int]] = []
        self._undo: list[tuple[Any, str, Any]] = []

    # Lightning's EarlyStopping and torch's plateau scheduler restore a patience that was already
    # rescaled. These two hooks see each one just before that, as the user configured it.
    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        if stage == "fit":
            self._configured_patience = [(c, c.patience) for c in trainer.early_stopping_callbacks]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._configured_patience += [
            (c.scheduler, c.scheduler.patience) for c in _plateaus(trainer)
        ]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for owner, patience in self._configured_patience:
            owner.patience = patience
        batches = trainer.num_training_batches
        if math.isinf(batches) and isinstance(trainer.limit_train_batches, int):
            batches = trainer.limit_train_batches
        if math.isinf(batches):
            self._say(trainer, "the training loader has no length, so nothing changes")
            return
        if trainer.log_every_n_steps > batches:  # type: ignore[attr-defined]
            self._change(trainer, trainer, "log_every_n_steps", int(batches), "log_every_n_steps")
        if _validates_by_steps(trainer):
            self._say(trainer, "validation is by steps or time, so it is left alone")
        elif trainer.enable_validation:
            self._space_out_validation(trainer, int(batches))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._restore()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self._restore()

    def _space_out_validation(self, trainer: Trainer, batches: int) -> None:
        steps_per_epoch = math.ceil(batches / trainer.accumulate_grad_batches)
        epochs = planned_epochs(trainer.max_epochs, trainer.max_steps, steps_per_epoch)
        interval = self.schedule.interval(batches, epochs)
        if interval == 1:
            most = self.schedule.most_batches_spaced_out(epochs)
            why = (
                f"decay={self.schedule.decay} spaces validation out only up to {most} batches per "
                f"epoch, and this run has {batches}; a decay nearer 0 reaches larger corpora"
                if most
                else "max_interval or the length of the run allows no more"
            )
            self._say(trainer, f"the interval is 1: {why}")
        if interval == trainer.check_val_every_n_epoch:
            return
        self._change(trainer, trainer, "check_val_every_n_epoch", interval, "validation interval")
        for stopper in trainer.early_stopping_callbacks:
            patience = self.schedule.stopping_patience(stopper.patience, interval)
            self._change(trainer, stopper, "patience", patience, "early-stopping patience")
            # Lightning chose its hook for the old interval, and would count stale values.
            self._change(trainer, stopper, "_check_on_train_epoch_end", False)
        for config in _plateaus(trainer):
            patience = self.schedule.plateau_patience(config.scheduler.patience, interval)
            self._change(trainer, config.scheduler, "patience", patience, "plateau patience")
            self._change(trainer, config, "interval", "epoch")
            self._change(trainer, config, "frequency", interval)
            self._say(trainer, "the plateau scheduler steps once per validation")

    def _change(
        self, trainer: Trainer, owner: Any, attribute: str, new: Any, label: str | None = None
    ) -> None:
        old = getattr(owner, attribute)
        self._undo.append((owner, attribute, old))
        setattr(owner, attribute, new)
        if label and new != old:
            self._say(trainer, f"{label} {old} -> {new}")

    def _restore(self) -> None:
        while self._undo:
            setattr(*self._undo.pop())

    @staticmethod
    def _say(trainer: Trainer, message: str) -> None:
        if trainer.is_global_zero:
            log.info(f"Adaptive schedule: {message}.")


def _plateaus(trainer: Trainer) -> list[Any]:
    return [config for config in trainer.lr_scheduler_configs if config.reduce_on_plateau]


def _validates_by_steps(trainer: Trainer) -> bool:
    # As in Lightning, 1.0 means each epoch's end and 1 means each batch.
    whole_epochs = isinstance(trainer.val_check_interval, float) and trainer.val_check_interval == 1
    return trainer.check_val_every_n_epoch is None or not whole_epochs
