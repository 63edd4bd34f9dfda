"""Halting a run between two epochs, so that its sweep can decide whether it goes on.

A pause is no setting of the run: unlike `max_epochs`, it shortens no schedule and validates
nothing extra, so the run goes on exactly as if it had not halted.
"""

from lightning.pytorch import LightningModule, Trainer

from eartune.training.loops import LoopCallback, has_steps_left, position

PAUSE_REASON = "It waits for its sweep to decide whether it goes on."


class RunPaused(BaseException):
    """Ends `trainer.fit` at a pause. It is no failure, so nothing that handles those catches it."""


def is_pause_due(trainer: Trainer, after_epochs: int | None) -> bool:
    here = position(trainer)
    is_reached = after_epochs is not None and here.epoch >= after_epochs and here.batch == 0
    return is_reached and has_steps_left(trainer)


class Pause(LoopCallback):
    """Pauses a single run. It must come after the callback that saves the checkpoint."""

    def __init__(self, after_epochs: int) -> None:
        self._after_epochs = after_epochs

    def on_epoch_settled(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if is_pause_due(trainer, self._after_epochs):
            raise RunPaused

    on_train_ready = on_epoch_settled  # it may have been killed just as it was about to pause
