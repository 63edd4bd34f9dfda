"""Checking `resume.ckpt` before a run goes on from it, and writing it between two steps."""

import logging
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from eartune.adapters.loading import is_adapter
from eartune.adapters.storage import check_trainable_weights
from eartune.callbacks.agreement import largest_of_all_ranks
from eartune.callbacks.monitoring import is_training_validation
from eartune.config.overrides import path_override, train_command
from eartune.console import short_path
from eartune.errors import EartuneError
from eartune.fit.interruption import RunInterrupted, SignalWatch
from eartune.runs import RunFolder
from eartune.runs.checkpoint import read_checkpoint, write_checkpoint
from eartune.runs.migration import migrate_checkpoint
from eartune.runs.roles import Role, role_of, settings_of
from eartune.runs.settings import Config, differing_keys, flatten, is_under
from eartune.training import loops
from eartune.training.module import SpeechModule

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ResumeSettings:
    """Decides whether a run may go on from a checkpoint.

    `facts` are what the config's keys led to, such as a corpus's fingerprint.
    """

    folder: RunFolder
    config: Config
    facts: Mapping[str, Any]

    def state_dict(self) -> dict[str, Any]:
        return {
            "fixed": {**settings_of(self.config, Role.FIXED), **self.facts},
            "stopping": settings_of(self.config, Role.ADJUSTABLE, Role.FORKING, Role.STOPPING),
        }

    def check_against(self, checkpoint: Mapping[str, Any]) -> None:
        """Refuse a change that the checkpoint would undo, or that would make it meaningless."""
        changes, flat = self._changes(checkpoint), flatten(self.config)
        for key, (old, new) in changes.items():
            if key in self.facts or role_of(key, flat) is Role.FIXED:
                old, new = ("unset" if value is None else value for value in (old, new))
                way_on = self._way_on() if key in self.facts and key.startswith("data.") else ""
                raise EartuneError(
                    f"{self.folder.path} can't be resumed, because {key} has changed from {old} to "
                    f"{new}. Change it back, or train in a new folder (hydra.run.dir=, or "
                    f"folder= in Python).{way_on}"
                )

    def _way_on(self) -> str:
        """For a corpus that a new release reads otherwise, which the user can't change back."""
        best = self.folder.adapters_path / "best"
        if not best.is_dir():
            return ""
        key = "adapter.start_from" if is_adapter(best) else "model.name"
        kept = [o for o in self.folder.read_overrides() if not o.startswith(("hydra", "sweep="))]
        command = train_command([*kept, path_override(key, short_path(best))])
        return f" To go on from its best weights, with the corpus as it is read now:\n  {command}"

    def keeps_stop_of(self, checkpoint: Mapping[str, Any]) -> bool:
        """A stopped run stays stopped until a callback or a limit changes."""
        changes = self._changes(checkpoint)
        unchanged = not any(is_under(key, ["callbacks", "trainer"]) for key in changes)
        return bool(checkpoint["stopped"]) and unchanged

    def save(self, trainer: Trainer, folder: RunFolder) -> None:
        """Write a checkpoint that holds these settings."""
        checkpoint = loops.dump_checkpoint(trainer)
        checkpoint["position"] = asdict(loops.position(trainer))
        checkpoint["settings"] = self.state_dict()
        checkpoint["stopped"] = trainer.should_stop
        if trainer.is_global_zero:
            write_checkpoint(folder.checkpoint_path, checkpoint)

    def _changes(self, checkpoint: Mapping[str, Any]) -> dict[str, Any]:
        # Only the folder's config shows that a key has been added: a checkpoint holds a selection.
        then = {**flatten(self.folder.read_config() or self.config), **self.facts}
        then |= checkpoint["settings"]["fixed"] | checkpoint["settings"]["stopping"]
        now = {**flatten(self.config), **self.facts}
        return {key: (then.get(key), now.get(key)) for key in differing_keys([then, now])}


class ResumeCheckpoint(loops.LoopCallback):
    """Saves into `folder` at each epoch's end, `every_minutes`, and when a signal has come.

    It must be the last callback, so that it saves the others' state once they have acted.
    """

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
        self.settings.check_against(checkpoint)
        check_trainable_weights(module, checkpoint["state_dict"])
        self._stays_stopped = self.settings.keeps_stop_of(checkpoint)
        loops.resume_at(trainer, loops.Position(**checkpoint["position"]))
        return str(path)

    def save(self, trainer: Trainer) -> None:
        self.settings.save(trainer, self.folder)
        self._saved_at = time.monotonic()

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint.update(migrate_checkpoint(checkpoint))  # Lightning has read the file itself
        # Lightning's EarlyStopping would restore its old patience over the configured one.
        for stopper in trainer.early_stopping_callbacks:
            if "patience" in (state := checkpoint["callbacks"].get(stopper.state_key, {})):
                state["patience"] = stopper.patience

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop |= self._stays_stopped
        if trainer.ckpt_path:
            log.info(f"Resuming at step {trainer.global_step}.")

    def save_first(self, trainer: Trainer) -> None:
        """Save a new run before its first step, so that its base model is never scored twice."""
        if not trainer.ckpt_path:
            self._save_if_due(trainer, must_save=True)

    def on_step_settled(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not loops.epoch_is_complete(trainer):
            self._save_if_due(trainer, must_save=False)

    def on_epoch_settled(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save_if_due(trainer, must_save=True)

    on_train_settled = on_epoch_settled

    def on_validation_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if is_training_validation(trainer):
            signal_number, _save_is_due = self._agree(trainer)
            if signal_number:
                self.save(trainer)  # with this validation still owed
                raise RunInterrupted(signal_number)

    def on_scoring_progress(self, trainer: Trainer, title: str, done: int, total: int) -> None:
        signal_number, _save_is_due = self._agree(trainer)
        if signal_number:
            raise RunInterrupted(signal_number)  # scoring starts from a saved state

    def _save_if_due(self, trainer: Trainer, *, must_save: bool) -> None:
        signal_number, save_is_due = self._agree(trainer)
        if must_save or save_is_due or signal_number:
            self.save(trainer)
        if signal_number:
            raise RunInterrupted(signal_number)

    def _agree(self, trainer: Trainer) -> tuple[int, bool]:
        """Any rank's signal, and whether any rank's clock says to save: all must act together."""
        save_is_due = time.monotonic() - self._saved_at >= 60 * self.every_minutes
        signal_number, any_is_due = largest_of_all_ranks(
            trainer, self.signals.received, save_is_due
        )
        return signal_number, bool(any_is_due)
