"""One training, watched by several runs' own callbacks."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers.logger import DummyLogger

from eartune.callbacks import (
    ForgettingGuard,
    TerminalProgress,
    TrainingEvents,
    adaptive_schedule,
    early_stopping,
)
from eartune.callbacks.monitoring import is_training_validation
from eartune.fit.resume import ResumeCheckpoint
from eartune.fit.run_parts import RunParts
from eartune.messages import at_level
from eartune.training.loops import LoopCallback, is_last_step
from eartune.training.tracking import WandbRunLogger

log = logging.getLogger(__name__)

# These act on the training itself, so it has one of each, whatever the number of cells.
COMMON_CALLBACKS = (TerminalProgress, TrainingEvents, ForgettingGuard)


class CellTrainer:
    """The trainer as one cell's callbacks see it: what they may change is the cell's own."""

    def __init__(self, trainer: Trainer, run: RunParts, common: Sequence[Callback]) -> None:
        self._trainer = trainer
        self.name = run.request.folder.path.name
        self.recorder = run.recorder
        self.resume = run.resume
        self.metrics_file = run.metrics_file
        own = [c for c in run.callbacks if not isinstance(c, COMMON_CALLBACKS)]
        self.own_callbacks = [*own, run.recorder]
        self.callbacks = [*common, *self.own_callbacks]
        self.early_stopping_callbacks = [c for c in own if isinstance(c, EarlyStopping)]
        self.early_stopping_callback = next(iter(self.early_stopping_callbacks), None)
        self.default_root_dir = str(run.request.folder.path)
        self.should_stop = False
        self.check_val_every_n_epoch = trainer.check_val_every_n_epoch or 1
        self.log_every_n_steps = trainer.log_every_n_steps  # type: ignore[attr-defined]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._trainer, name)

    @property
    def validates_this_epoch(self) -> bool:
        return (self._trainer.current_epoch + 1) % self.check_val_every_n_epoch == 0


class SharedCells(LoopCallback):
    """Validates when any live cell would, and shows each cell only its own validations."""

    validates_last_step = True

    def __init__(
        self, trainer: Trainer, runs: Sequence[RunParts], resume: ResumeCheckpoint
    ) -> None:
        self.logger = _CellLogger(self)
        self.common_callbacks = [c for c in runs[0].callbacks if isinstance(c, COMMON_CALLBACKS)]
        self._live = [CellTrainer(trainer, run, self.common_callbacks) for run in runs]
        wandb_loggers = [x for run in runs for x in run.loggers if isinstance(x, WandbRunLogger)]
        for logger in wandb_loggers:
            logger.siblings = wandb_loggers
        self._resume = resume
        self._validating: list[CellTrainer] | None = None

    @property
    def watching(self) -> list[CellTrainer]:
        """The cells in whose own runs the present moment would have happened."""
        return self._live if self._validating is None else self._validating

    @contextmanager
    def speaking_less(self) -> Iterator[None]:
        """Hide each cell's line at each validation: the plan and each stop say it all."""
        with (
            at_level(early_stopping.__name__, logging.WARNING),
            at_level(adaptive_schedule.__name__, logging.WARNING),
        ):
            yield

    def state_dict(self) -> dict[str, Any]:
        return {
            cell.name: {
                callback.state_key: callback.state_dict() for callback in cell.own_callbacks
            }
            for cell in self._live
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for cell in self._live:
            for callback in cell.own_callbacks:
                if state := state_dict[cell.name].get(callback.state_key):
                    callback.load_state_dict(state)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        self._forward("setup", pl_module, stage)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._forward("on_fit_start", pl_module)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._forward("on_train_start", pl_module)
        trainer.log_every_n_steps = self._live[0].log_every_n_steps  # type: ignore[attr-defined]

    def on_train_ready(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._forward("on_train_ready", pl_module)
        self._finish_stopped_cells(trainer, pl_module)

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
            self._forward("on_validation_end", pl_module)
            self._validating = None
            self._run_clocks_of(self._live)

    def on_step_settled(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._forward("on_step_settled", pl_module)

    def on_epoch_settled(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._forward("on_epoch_settled", pl_module)
        if any(cell.should_stop for cell in self._live):
            self._resume.save(trainer)  # scoring takes a while, and may be interrupted
            self._finish_stopped_cells(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for cell in list(self._live):
            self._finish(cell, pl_module)

    def _finish_stopped_cells(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for cell in [cell for cell in self._live if cell.should_stop]:
            self._finish(cell, pl_module)
        trainer.should_stop |= not self._live

    def _finish(self, cell: Any, pl_module: LightningModule) -> None:
        with self._clock_of(cell):
            cell.resume.save(cell)  # from here on it is an ordinary run, which can go on alone
            for callback in cell.own_callbacks:
                callback.on_train_end(cell, pl_module)
        self._live.remove(cell)
        summary = cell.recorder.summary
        log.info(f"{cell.name} stopped after {summary.steps} steps. {summary.reason}")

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


class _CellLogger(DummyLogger):
    def __init__(self, cells: SharedCells) -> None:
        super().__init__()
        self._cells = cells

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        for cell in self._cells.watching:
            cell.metrics_file.log_metrics(dict(metrics), step)
