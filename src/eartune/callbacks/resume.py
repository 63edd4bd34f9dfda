"""Write `resume.ckpt` whenever the run is between two steps and has reason to."""

import logging
import time
from dataclasses import asdict
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer

from eartune.adapters import check_trainable_weights
from eartune.callbacks.monitoring import is_training_validation
from eartune.runs import RunFolder
from eartune.runs.checkpoint import read_checkpoint, write_checkpoint
from eartune.training import loops
from eartune.training.interruption import RunInterrupted, SignalWatch
from eartune.training.module import SpeechModule
from eartune.training.resume_settings import ResumeSettings

log = logging.getLogger(__name__)


class ResumeCheckpoint(loops.LoopCallback):
    """Must be the last callback, so that it saves the others' state once they have acted."""

    def __init__(
        self,
        folder: RunFolder,
        settings: ResumeSettings,
        signals: SignalWatch,
        every_minutes: float = 5.0,
    ) -> None:
        self.folder = folder
        self.settings = settings
        self.signals = signals
        self.every_minutes = every_minutes
        self._stays_stopped = False
        self._saved_at = time.monotonic()

    def prepare(self, trainer: Trainer, module: SpeechModule) -> str | None:
        """Check the folder's checkpoint, if it has one, and return its path for `fit`."""
        loops.leave_signals_alone(trainer)
        path = self.folder.checkpoint_path
        if not path.exists():
            return None
        checkpoint = read_checkpoint(path)
        self.settings.check_against(checkpoint, self.folder)
        check_trainable_weights(module, checkpoint["state_dict"])
        self.settings.check_normalizer(module.normalizer, self.folder)
        self._stays_stopped = self.settings.keeps_stop_of(checkpoint, self.folder)
        loops.resume_at(trainer, loops.Position(**checkpoint["position"]))
        return str(path)

    def save(self, trainer: Trainer) -> None:
        checkpoint = loops.dump_checkpoint(trainer)
        checkpoint["position"] = asdict(loops.position(trainer))
        checkpoint["settings"] = self.settings.state_dict()
        checkpoint["stopped"] = trainer.should_stop
        if trainer.is_global_zero:
            write_checkpoint(self.folder.checkpoint_path, checkpoint)
        self._saved_at = time.monotonic()

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        # Lightning's EarlyStopping would restore its old patience over the configured one.
        for stopper in trainer.early_stopping_callbacks:
            if "patience" in (state := checkpoint["callbacks"].get(stopper.state_key, {})):
                state["patience"] = stopper.patience

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop |= self._stays_stopped
        if trainer.ckpt_path:
            log.info(f"Resuming at step {trainer.global_step}.")

    def on_train_ready(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.ckpt_path:
            self._settle(trainer, must_save=True)  # so that the baseline is never scored twice

    def on_step_settled(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not loops.epoch_is_complete(trainer):
            self._settle(trainer, must_save=False)

    def on_epoch_settled(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._settle(trainer, must_save=True)

    on_train_settled = on_epoch_settled

    def on_validation_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if is_training_validation(trainer) and not loops.is_mid_step(trainer):
            signal_number, _save_is_due = self._agree(trainer)
            if signal_number:
                self.save(trainer)  # with this validation still owed
                raise RunInterrupted(signal_number)

    def on_scoring_progress(self, trainer: Trainer, title: str, done: int, total: int) -> None:
        signal_number, _save_is_due = self._agree(trainer)
        if signal_number:
            raise RunInterrupted(signal_number)  # scoring starts from a saved state

    def _settle(self, trainer: Trainer, *, must_save: bool) -> None:
        signal_number, save_is_due = self._agree(trainer)
        if must_save or save_is_due or signal_number:
            self.save(trainer)
        if signal_number:
            raise RunInterrupted(signal_number)

    def _agree(self, trainer: Trainer) -> tuple[int, bool]:
        """A signal may reach one rank only, and clocks differ; all must act at the same step."""
        save_is_due = time.monotonic() - self._saved_at >= 60 * self.every_minutes
        if trainer.world_size == 1:
            return self.signals.received, save_is_due
        flags = torch.tensor(
            [self.signals.received, save_is_due], device=trainer.strategy.root_device
        )
        torch.distributed.all_reduce(flags, torch.distributed.ReduceOp.MAX)
        return int(flags[0]), bool(flags[1])
