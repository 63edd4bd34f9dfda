"""Train, resume or merely report one run."""

from contextlib import nullcontext

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar

from eartune.callbacks import TerminalProgress
from eartune.commands.assembly import build_callbacks, build_trajectory
from eartune.commands.fitting import fit
from eartune.commands.messages import logging_to_file
from eartune.commands.run_parts import RunParts
from eartune.config import RunRequest
from eartune.errors import EartuneError
from eartune.runs import RunFolder, Summary
from eartune.training.interruption import SignalWatch


def train_run(
    request: RunRequest, trainer: Trainer, signals: SignalWatch, started_at: float
) -> Summary:
    folder, writes = request.folder, trainer.is_global_zero
    build_callbacks(request.config)  # to refuse a bad entry before the slow part
    with folder.locked() if writes else nullcontext():
        _check_nothing_is_overwritten(folder)
        with logging_to_file(folder.path / "train.log") if writes else nullcontext():
            request.report_kept()
            trajectory = build_trajectory(request.config, trainer)
            run = RunParts(request, trajectory, signals, started_at)
            checkpoint_path = run.resume.prepare(trainer, trajectory.module)
            if finished := folder.finished_with(request.config):
                return finished
            if writes:
                run.write_origins()
            add_callbacks(trainer, [*run.callbacks, run.recorder, run.resume])
            trainer.loggers = [*run.loggers, run.metrics_file]
            fit(trajectory, checkpoint_path, [run.recorder], signals)
            return run.recorder.summary


def add_callbacks(trainer: Trainer, callbacks: list[Callback]) -> None:
    """The display goes first, so that a validation's line comes before the decisions on it."""
    displays = [callback for callback in callbacks if isinstance(callback, ProgressBar)]
    others = [callback for callback in callbacks if callback not in displays]
    lightnings_own = trainer.callbacks  # type: ignore[attr-defined]
    trainer.callbacks = [*(displays or [TerminalProgress()]), *lightnings_own, *others]  # type: ignore[attr-defined]


def _check_nothing_is_overwritten(folder: RunFolder) -> None:
    summary = folder.read_summary()
    if summary and summary.steps and not summary.shared and not folder.checkpoint_path.exists():
        raise EartuneError(
            f"{folder.path} holds a run of {summary.steps} steps but no resume.ckpt, so training "
            "would start over and replace its adapters. Set hydra.run.dir to a new folder."
        )
