"""A run from top to bottom: lock, build, check the checkpoint, order the callbacks, fit.

A single run and the cells of a shared sweep take the same path. Inside `trainer.fit`, each run's
`RunRecorder` scores the base model, `training/module.py` takes the steps, and the recorder scores
the best adapter.
"""

import logging
from collections.abc import Sequence
from contextlib import ExitStack

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar

from eartune import cpu, messages
from eartune.callbacks import TerminalProgress
from eartune.config import RunRequest, Training
from eartune.errors import EartuneError
from eartune.fit.build import build_callbacks, build_loggers, build_trajectory, try_out_optimizer
from eartune.fit.cells import SharedCells, cells_in_checkpoint
from eartune.fit.devices import build_trainer, check_devices
from eartune.fit.failures import Failure, FailureRecord
from eartune.fit.interruption import SignalWatch
from eartune.fit.pause import PAUSE_REASON, Pause, RunPaused
from eartune.fit.ranks import RankWatch
from eartune.fit.resume import ResumeCheckpoint
from eartune.fit.run_parts import RunParts
from eartune.runs import Summary
from eartune.runs.continuation import refuse_shorter_run
from eartune.setting_checks import check_settings

log = logging.getLogger(__name__)


def run(training: Training, callbacks: Sequence[Callback] = ()) -> list[Summary]:
    """Train, or go on training, and return the summary of each run that was served.

    Args:
        training: The runs to make, which pass through the same weights.
        callbacks: Objects to add after the config's own callbacks.
    """
    signals, failures = SignalWatch(), FailureRecord(training.runs)
    ranks = RankWatch(training.config, failures.write)
    with ranks, ExitStack() as held, failures.recording(ranks):
        check_settings({"trainer": training.config["trainer"]})
        trainer = build_trainer(training.config, training.folder.path)
        ranks.join(trainer)
        check_devices(trainer)
        held.enter_context(cpu.reusing_memory(on_cpu=trainer.strategy.root_device.type == "cpu"))

        # Lock. Only the first rank writes or speaks.
        open_logs = []
        if trainer.is_global_zero:
            for folder in training.folders:
                held.enter_context(folder.locked())
                logging_to = messages.logging_to_file(folder.log_path, held_back=folder.has_begun())
                open_logs.append(held.enter_context(logging_to))
        else:
            held.enter_context(messages.at_level("eartune", logging.ERROR))

        # Build: what is quick to refuse first, then the model, the data and each run's own parts.
        failures.runs = requests = _runs_to_serve(training, trainer)
        if not requests:
            return []
        trajectory = build_trajectory(requests[0], trainer)
        runs = [RunParts(request, trajectory, training, signals) for request in requests]

        # Check the checkpoint. Up to here a refusal has changed nothing in the folders.
        resume = runs[0].resume
        if training.is_shared:
            resume = ResumeCheckpoint(
                training.folder, resume.settings, signals, resume.every_minutes
            )
        checkpoint_path = resume.prepare(trainer, trajectory.module)
        if lost := training.folder.lost_results():
            log.info(f"Rebuilding {', '.join(path.name for path in lost)} from the checkpoint.")
        elif summary := training.folder.finished_with(training.config):
            return [summary]
        failures.recorders = [run.recorder for run in runs]
        for open_log in open_logs:
            open_log()
        if trainer.is_global_zero:
            for run in runs:
                run.write_origins()

        # Order the callbacks. The checkpoint comes last, to save the others once they have acted.
        if training.is_shared:
            cells = SharedCells(trainer, runs, resume, training.pause_after_epochs)
            held.enter_context(cells.speaking_less())
            _set_callbacks(trainer, [ranks, *cells.common_callbacks, *callbacks, cells, resume])
            trainer.loggers = [cells.logger]
        else:
            (run,) = runs
            pause = [Pause(epochs)] if (epochs := training.pause_after_epochs) else []
            _set_callbacks(
                trainer, [ranks, *run.callbacks, *callbacks, run.recorder, resume, *pause]
            )
            trainer.loggers = [*run.loggers, run.metrics_file]

        # Fit.
        ranks.start_others()
        with signals.installed():
            try:
                trainer.fit(
                    trajectory.module,
                    datamodule=trajectory.data,
                    ckpt_path=checkpoint_path,
                    weights_only=True,
                )
            except RunPaused:
                runs[0].recorder.set_aside(PAUSE_REASON)
        return [run.recorder.summary for run in runs]


def _runs_to_serve(training: Training, trainer: Trainer) -> list[RunRequest]:
    """A single run is served or refused. A shared cell that is refused fails alone."""
    has_checkpoint = training.folder.checkpoint_path.exists()
    if not training.is_shared:
        training.runs[0].report_kept()
        _check_can_start(training.runs[0], has_checkpoint)
        return list(training.runs)
    requests = []
    in_checkpoint = cells_in_checkpoint(training.folder) if has_checkpoint else []
    for request in training.runs:
        # A requeued job finds some of its cells finished, some forked off, and some never joined.
        is_member = request.folder.path.name in in_checkpoint and request.folder.has_begun()
        if (has_checkpoint and not is_member) or request.folder.finished_with(request.config):
            continue
        try:
            _check_can_start(request, has_checkpoint)
        except EartuneError as error:
            if trainer.is_global_zero:
                log.error(f"{request.folder.path.name}: {error}")
                FailureRecord([request]).write(Failure.of(error))
        else:
            requests.append(request)
    return requests


def _check_can_start(request: RunRequest, has_checkpoint: bool) -> None:
    check_settings(request.config)
    refuse_shorter_run(request.folder, request.config)
    build_callbacks(request.config)
    try_out_optimizer(request.config)
    build_loggers(request, run_id="")
    summary = request.folder.read_summary()
    if summary and summary.steps and not has_checkpoint:
        where = " Its sweep's command goes on with it." if summary.shared else ""
        raise EartuneError(
            f"{request.folder.path} holds a run of {summary.steps} steps but no resume.ckpt, so "
            f"training would start over and replace its adapters.{where} To start over, delete the "
            "folder or set hydra.run.dir to a new one."
        )


def _set_callbacks(trainer: Trainer, callbacks: Sequence[Callback]) -> None:
    """Put the display first, so that a validation's line comes before the decisions on it."""
    displays = [callback for callback in callbacks if isinstance(callback, ProgressBar)]
    others = [callback for callback in callbacks if callback not in displays]
    lightnings_own = trainer.callbacks  # type: ignore[attr-defined]
    trainer.callbacks = [*(displays or [TerminalProgress()]), *lightnings_own, *others]  # type: ignore[attr-defined]
