"""What stands around the recipe, so that no run is lost however its training ends."""

import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from lightning.pytorch import Callback

from eartune.config.checks import check_settings
from eartune.console import at_level, logging_to_file
from eartune.devices import reusing_memory
from eartune.errors import EartuneError
from eartune.fit.build import build_callbacks, try_out_optimizer
from eartune.fit.failures import Failure, explain
from eartune.fit.interruption import RunInterrupted, SignalWatch
from eartune.fit.loggers import build_loggers
from eartune.fit.provenance import record_start
from eartune.fit.ranks import RankWatch
from eartune.fit.recorder import RunRecorder
from eartune.fit.runs import RunHalted, Runs
from eartune.fit.shared import cells_in_checkpoint
from eartune.fit.trainer import build_trainer, check_devices, set_callbacks
from eartune.runs import Summary
from eartune.runs.continuation import refuse_shorter_run
from eartune.runs.folder import FolderInUseError
from eartune.runs.past import begun_cells
from eartune.runs.request import Run, Training
from eartune.training import loops
from eartune.training.loops import Epochs

log = logging.getLogger(__name__)


def guarded(
    recipe: Callable[[Training, "Guards"], list[Summary]],
) -> Callable[..., list[Summary]]:
    """Turn a recipe into a function of a training, and of callbacks to add to its config's."""

    @functools.wraps(recipe)
    def start(training: Training, callbacks: Sequence[Callback] = ()) -> list[Summary]:
        guards = Guards(training, callbacks)
        with guards.standing() as served:
            return recipe(served, guards) if served.runs else []

    return start


class Guards:
    """The locks, the signals, the ranks and the record of failures, for one start of a training."""

    def __init__(self, training: Training, callbacks: Sequence[Callback]) -> None:
        self.signals = SignalWatch()
        self._training, self._added_callbacks = training, callbacks
        self._ranks = RankWatch(training.config, self._write_failure)
        self._held = ExitStack()
        self._open_logs: list[Callable[[], None]] = []
        self._started: Sequence[RunRecorder] = ()  # until then, a refusal changes no folder

    @contextmanager
    def standing(self) -> Iterator[Training]:
        """Make the trainer and lock the folders. Gives the training, less any refused runs."""
        training = self._training
        with self._ranks, self._held, self._recording_failures():
            check_settings({"trainer": training.config["trainer"]})
            self.trainer = build_trainer(training.config, training.folder.path)
            self._ranks.join(self.trainer)
            check_devices(self.trainer)
            self._held.enter_context(reusing_memory(self.trainer.strategy.root_device.type))
            self._lock_folders()
            self._training = replace(training, runs=self._runs_to_serve())
            yield self._training

    def fit(self, runs: Runs, on_the_device: Callable[[Epochs], None]) -> list[Summary]:
        """Check the checkpoint, and let Lightning call `on_the_device` unless all is done."""
        trainer, folder, scorer = self.trainer, self._training.folder, runs.scorer
        checkpoint_path = runs.resume.prepare(trainer, scorer.module)
        if lost := folder.lost_results():
            log.info(f"Rebuilding {', '.join(path.name for path in lost)} from the checkpoint.")
        elif summary := folder.finished_with(self._training.config):
            return [summary]

        self._started = runs.recorders
        for open_log in self._open_logs:
            open_log()
        if trainer.is_global_zero:
            for recorder in runs.recorders:
                record_start(recorder.run, recorder.run_id, scorer)
        # The checkpoint comes last, to save the others once they have acted.
        set_callbacks(trainer, [self._ranks, *runs.callbacks(self._added_callbacks), runs.resume])
        trainer.loggers = runs.loggers()
        self._ranks.start_others()
        with self.signals.installed(), runs.speaking(), suppress(RunHalted):
            loops.fit(trainer, scorer.module, scorer.data, checkpoint_path, on_the_device)
        if self.signals.received:  # too late to stop this training, but not the next
            raise RunInterrupted(self.signals.received)
        return [recorder.summary for recorder in runs.recorders]

    def _lock_folders(self) -> None:
        """Only the first rank writes or speaks."""
        if not self.trainer.is_global_zero:
            self._held.enter_context(at_level("eartune", logging.ERROR))
            return
        for folder in self._training.folders:
            self._held.enter_context(folder.locked())
            logging_to = logging_to_file(folder.log_path, held_back=folder.has_begun())
            self._open_logs.append(self._held.enter_context(logging_to))

    def _runs_to_serve(self) -> list[Run]:
        """A single run is served or refused. A shared cell that is refused fails alone."""
        training, served = self._training, []
        has_checkpoint = training.folder.checkpoint_path.exists()
        if not training.is_shared:
            training.runs[0].report_kept()
            _check_can_start(training.runs[0], has_checkpoint)
            return list(training.runs)
        in_checkpoint = cells_in_checkpoint(training.folder) if has_checkpoint else []
        for run in training.runs:
            # A requeued job finds some cells finished, some forked off, and some never joined.
            is_member = run.name in in_checkpoint and run.folder.has_begun()
            if (has_checkpoint and not is_member) or run.folder.finished_with(run.config):
                continue
            try:
                _check_can_start(run, has_checkpoint)
                served.append(run)
            except EartuneError as error:
                if self.trainer.is_global_zero:
                    log.error(f"{run.name}: {error}")
                    Failure.of(error).write(run, has_started=False)
        return served

    @contextmanager
    def _recording_failures(self) -> Iterator[None]:
        """Record what ends the block, and turn it into advice where there is some."""
        try:
            yield
        except RunInterrupted as interruption:
            reason = f"It was interrupted by {interruption.signal.name}."
            for recorder in self._started:
                recorder.record_unfinished("interrupted", reason)
            raise
        except Exception as error:
            cause = self._ranks.root_cause(error)
            if self._ranks.rank == 0 and not isinstance(cause, FolderInUseError):
                self._write_failure(failure := Failure.of(cause))
                for recorder in self._started:
                    recorder.record_unfinished("failed", failure.reason)
            if (advice := explain(cause)) and advice is not error:
                raise advice from error
            raise

    def _write_failure(self, failure: Failure) -> None:
        for run in self._training.runs:
            failure.write(run, has_started=bool(self._started))


def _check_can_start(run: Run, has_checkpoint: bool) -> None:
    folder, config = run.folder, run.config
    check_settings(config)
    refuse_shorter_run(folder, config)
    build_callbacks(config)
    try_out_optimizer(config)
    build_loggers(run, run_id="")
    is_fitted = config["model"].get("window") == "fitted"
    if is_fitted and not (folder.has_begun() or any(begun_cells(folder.path.parent))):
        raise EartuneError(
            "model.window=fitted tunes another model than the one that is served, so only runs "
            "that began with it can use it. Set model.window to cached or full."
        )
    summary = folder.read_summary()
    if summary and summary.steps and not has_checkpoint:
        where = " Its sweep's command goes on with it." if summary.shared else ""
        raise EartuneError(
            f"{folder.path} holds a run of {summary.steps} steps but no resume.ckpt, so training "
            f"would start over and replace its adapters.{where} To start over, delete the folder "
            "or set hydra.run.dir to a new one."
        )
