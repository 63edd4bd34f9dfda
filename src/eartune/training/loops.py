"""The only module that reaches into Lightning's fit loop.

Lightning has no hook for the moment when a step or an epoch is wholly done: validation and the
plateau scheduler come after the last one. It never validates trailing steps, and it guesses from
counters where a checkpoint was taken. Two thin subclasses of its loops add those moments and an
explicit position, and hand the epochs to a recipe. The order of work in a step stays Lightning's.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.loops.fetchers import _DataFetcher
from lightning.pytorch.loops.fit_loop import _FitLoop
from lightning.pytorch.loops.training_epoch_loop import _TrainingEpochLoop
from lightning.pytorch.trainer import call

from eartune.errors import EartuneError

Epochs = Iterator[None]


@dataclass(frozen=True)
class Position:
    """A place between two optimiser steps."""

    step: int = 0
    epoch: int = 0  # whole epochs done
    batch: int = 0  # batches done in the next one
    total_batches: int = 0
    validated_step: int = 0
    validation_owed: bool = False  # due at this step, and not finished

    @property
    def epochs_begun(self) -> int:
        return self.epoch + (self.batch > 0)


class LoopCallback(Callback):
    """A Lightning callback with a few more hooks. It works with any trainer and module."""

    validates_last_step = False

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        _extended(trainer)

    def on_train_ready(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Every `on_train_start` has run, so the trainer's settings are those in effect."""

    def on_step_settled(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """An optimiser step is done, and so is any validation due at it."""

    def on_epoch_settled(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """A whole epoch is done, its schedulers included."""

    def on_train_settled(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """The last step is done and validated; `on_train_end` is next."""

    def on_scoring_progress(self, trainer: Trainer, title: str, done: int, total: int) -> None:
        """So many batches of the scoring before or after training are done."""


def fit(
    trainer: Trainer,
    module: LightningModule,
    data: LightningDataModule,
    checkpoint_path: str | None,
    recipe: Callable[[Epochs], None],
) -> None:
    """`trainer.fit`, which calls `recipe` once the model is on its device and restored.

    The recipe trains by going through its argument, which stops before the first epoch and after
    each whole one. Before and after that, it can score the model on all ranks.
    """
    _extended(trainer)
    cast(_TrainingLoop, trainer.fit_loop).recipe = recipe
    trainer.fit(module, datamodule=data, ckpt_path=checkpoint_path, weights_only=True)


def call_hook(trainer: Trainer, name: str, *arguments: Any) -> None:
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, LoopCallback):
            getattr(callback, name)(trainer, *(arguments or [trainer.lightning_module]))


def position(trainer: Trainer) -> Position:
    return _extended(trainer).position


def epoch_number(trainer: Trainer) -> int:
    """The epoch that the latest step belongs to, counted from 1."""
    return trainer.fit_loop.epoch_progress.total.ready


def is_mid_step(trainer: Trainer) -> bool:
    """Whether gradients have been accumulated that no optimiser step has used yet."""
    automatic = trainer.lightning_module.automatic_optimization
    return automatic and trainer.fit_loop._should_accumulate()


def epoch_is_complete(trainer: Trainer) -> bool:
    """Lightning also ends an epoch, hooks and all, when training stops in the middle of it."""
    return trainer.fit_loop.epoch_loop._num_ready_batches_reached()


def is_last_step(trainer: Trainer) -> bool:
    out_of_epochs = epoch_is_complete(trainer) and trainer.current_epoch + 1 == trainer.max_epochs
    stopping = trainer.should_stop and trainer.fit_loop._can_stop_early
    return out_of_epochs or stopping or 0 < trainer.max_steps <= trainer.global_step


def has_steps_left(trainer: Trainer) -> bool:
    """Between two steps: whether training would go on."""
    out_of_epochs = 0 <= (trainer.max_epochs or 0) <= position(trainer).epoch
    out_of_steps = 0 <= trainer.max_steps <= trainer.global_step
    return not (trainer.should_stop or out_of_epochs or out_of_steps)


def just_logged(trainer: Trainer) -> dict[str, float]:
    """What this training step or this validation logged; `callback_metrics` keeps older values."""
    metrics = trainer._logger_connector.metrics["callback"]
    return {name: float(value) for name, value in metrics.items() if name != "step"}


def resume_at(trainer: Trainer, start: Position) -> None:
    """Call before `fit`, with a checkpoint that holds no loop state of Lightning's."""
    loop = _extended(trainer)
    loop.position, loop.resuming = start, True
    trainer.fit_loop.epoch_progress.increment_by(start.epoch)
    loop.batch_progress.total.increment_by(start.total_batches)
    loop.automatic_optimization.optim_progress.optimizer.step.total.increment_by(start.step)
    loop._batches_that_stepped = start.step - start.validation_owed


def dump_checkpoint(trainer: Trainer) -> dict[str, Any]:
    checkpoint = trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
    del checkpoint["loops"]
    # Of the trainer as given: a sweep's cell sees the real one with callbacks of its own.
    checkpoint["callbacks"] = {
        callback.state_key: state
        for callback in trainer.callbacks  # type: ignore[attr-defined]
        if (state := callback.state_dict())
    }
    return checkpoint


def leave_signals_alone(trainer: Trainer) -> None:
    """Lightning's SIGTERM handler exits unsaved, and under DDP broadcasts from the handler."""
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]


class _EpochLoop(_TrainingEpochLoop):
    position = Position()
    resuming = False
    validation_deferred = False  # due inside a step, where the weights are still the last step's

    def on_run_start(self, data_fetcher: _DataFetcher) -> None:
        if self.resuming:
            self.resuming = False
            self.batch_progress.current.increment_by(self.position.batch)
            self.batch_progress.is_last_batch = self._num_ready_batches_reached()
        super().on_run_start(data_fetcher)
        if self.position.validation_owed:
            self.on_advance_end(data_fetcher)

    def on_advance_end(self, data_fetcher: _DataFetcher) -> None:
        if is_mid_step(self.trainer):
            super().on_advance_end(data_fetcher)
            return
        self.position = replace(
            self.position,
            step=self.global_step,
            epoch=self.trainer.current_epoch,
            batch=self.batch_progress.current.completed,
            total_batches=self.batch_progress.total.completed,
        )
        super().on_advance_end(data_fetcher)
        if self.position.validation_owed:
            self.mark_validated()
        call_hook(self.trainer, "on_step_settled")

    def _should_check_val_fx(self, data_fetcher: _DataFetcher) -> bool:
        due = super()._should_check_val_fx(data_fetcher)
        if self.restarting:
            return due
        if is_mid_step(self.trainer):
            self.validation_deferred |= due
            return False
        due, self.validation_deferred = due or self.validation_deferred, False
        due = due or (is_last_step(self.trainer) and self.owes_last_validation)
        self.position = replace(self.position, validation_owed=due or self.position.validation_owed)
        return self.position.validation_owed

    @property
    def owes_last_validation(self) -> bool:
        callbacks = self.trainer.callbacks
        return (
            self.trainer.enable_validation
            and self.position.validated_step != self.position.step
            and any(getattr(callback, "validates_last_step", False) for callback in callbacks)
        )

    def mark_validated(self) -> None:
        step = self.position.step
        self.position = replace(self.position, validated_step=step, validation_owed=False)


class _TrainingLoop(_FitLoop):
    epoch_loop: _EpochLoop
    recipe: Callable[[Epochs], None] | None = None

    def run(self) -> None:
        if self.recipe is None:  # eartune's callbacks, in somebody else's training
            super().run()
            return
        self.setup_data()
        self.reset()
        self.on_run_start()
        self.recipe(self._epochs())
        # After the recipe's last score, since a module may take its model apart here.
        call._call_lightning_module_hook(self.trainer, "on_train_end")
        call._call_strategy_hook(self.trainer, "on_train_end")

    def _epochs(self) -> Epochs:
        yield
        while not self.done:
            try:
                self.on_advance_start()
                self.advance()
                self.on_advance_end()
            except StopIteration:
                break
            finally:
                self.on_iteration_done()
            if epoch_is_complete(self.trainer):
                yield
        self._restarting = False
        self._settle()
        call._call_callback_hooks(self.trainer, "on_train_end")

    @property
    def done(self) -> bool:
        return not self.epoch_loop.position.validation_owed and super().done

    def on_run_start(self) -> None:
        if not self.epoch_loop.resuming:
            self.epoch_loop.position = Position()
        super().on_run_start()
        if self.trainer.enable_validation and self.trainer.val_dataloaders is None:
            # Lightning waits for the first validation, but the base model's needs its batch counts.
            self.trainer.validating = True
            self.epoch_loop.val_loop.setup_data()
            self.trainer.training = True
        call_hook(self.trainer, "on_train_ready")

    def on_advance_end(self) -> None:
        super().on_advance_end()
        if epoch_is_complete(self.trainer):
            loop = self.epoch_loop
            loop.position = replace(loop.position, epoch=self.trainer.current_epoch, batch=0)
            call_hook(self.trainer, "on_epoch_settled")

    def on_run_end(self) -> None:
        self._settle()
        super().on_run_end()

    def _settle(self) -> None:
        # Only a stop asked for after the step's chance to validate gets here unvalidated.
        if self.epoch_loop.owes_last_validation:
            self.trainer.validating = True
            self.epoch_loop.val_loop.run()
            self.trainer.training = True
            self.epoch_loop.mark_validated()
        call_hook(self.trainer, "on_train_settled")


def _extended(trainer: Trainer) -> _EpochLoop:
    fit_loop = trainer.fit_loop
    for loop in (fit_loop, fit_loop.epoch_loop):
        if type(loop) not in (_FitLoop, _TrainingEpochLoop, _TrainingLoop, _EpochLoop):
            raise EartuneError(
                f"The trainer has a loop of its own, {type(loop).__name__}, which eartune's would "
                "replace. Move its changes into a callback or into the module."
            )
    # The loops already hold the trainer's limits and data, so they change class in place.
    fit_loop.__class__, fit_loop.epoch_loop.__class__ = _TrainingLoop, _EpochLoop
    return cast(_EpochLoop, fit_loop.epoch_loop)
