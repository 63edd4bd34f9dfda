"""Train one trajectory for several cells of a sweep."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from lightning.pytorch import Trainer

from eartune.callbacks import (
    ForgettingGuard,
    TerminalProgress,
    TrainingEvents,
    adaptive_schedule,
    early_stopping,
)
from eartune.callbacks.resume import ResumeCheckpoint
from eartune.commands.assembly import build_trajectory
from eartune.commands.fitting import fit
from eartune.commands.messages import logging_to_file
from eartune.commands.run_parts import RunParts
from eartune.commands.single_run import add_callbacks
from eartune.config import RunRequest
from eartune.runs import RunFolder
from eartune.sweeps.shared_cells import CellTrainer, SharedCells
from eartune.training.interruption import SignalWatch

# These act on the training itself, so it has one of each, whatever the number of cells.
COMMON_CALLBACKS = (TerminalProgress, TrainingEvents, ForgettingGuard)


def train_shared(
    group: RunFolder,
    requests: Sequence[RunRequest],
    trainer: Trainer,
    signals: SignalWatch,
    started_at: float,
) -> None:
    # A requeued job finds some of its cells finished.
    requests = [r for r in requests if not r.folder.finished_with(r.config)]
    if not requests:
        return
    with ExitStack() as stack:
        if trainer.is_global_zero:
            for folder in (group, *(request.folder for request in requests)):
                stack.enter_context(folder.locked())
                stack.enter_context(logging_to_file(folder.path / "train.log"))
        stack.enter_context(_without_each_cells_decisions())
        trajectory = build_trajectory(requests[0].config, trainer)
        runs = [RunParts(r, trajectory, signals, started_at, shared=True) for r in requests]
        common = [c for c in runs[0].callbacks if isinstance(c, COMMON_CALLBACKS)]
        cells = [
            CellTrainer(
                trainer,
                [c for c in run.callbacks if not isinstance(c, COMMON_CALLBACKS)],
                common,
                run.recorder,
                run.resume,
                run.metrics_file,
            )
            for run in runs
        ]
        first = runs[0].resume
        resume = ResumeCheckpoint(group, first.settings, signals, first.every_minutes)
        checkpoint_path = resume.prepare(trainer, trajectory.module)
        if trainer.is_global_zero:
            for run in runs:
                run.write_origins()
        shared = SharedCells(cells, resume)
        add_callbacks(trainer, [*common, shared, resume])
        trainer.loggers = [shared.logger]
        fit(trajectory, checkpoint_path, [run.recorder for run in runs], signals)


@contextmanager
def _without_each_cells_decisions() -> Iterator[None]:
    """They would be a line per cell at each validation; the plan and each stop say it all."""
    loggers = (early_stopping.log, adaptive_schedule.log)
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        for logger in loggers:
            logger.setLevel(logging.NOTSET)
