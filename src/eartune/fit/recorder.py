"""One run's part of a training: its own callbacks, its scores, and its folder kept true."""

import contextlib
import logging
import secrets
import time
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from eartune.callbacks.adapter_checkpoint import AdapterCheckpoint
from eartune.callbacks.forgetting_guard import guards_of
from eartune.callbacks.monitoring import is_training_validation
from eartune.corpora import Problem
from eartune.fit.build import build_callbacks
from eartune.fit.loggers import MetricsFile, Tracking, build_loggers
from eartune.fit.outcome import add_verdict, why_training_ended
from eartune.fit.resume import ResumeSettings
from eartune.fit.scoring import Scorer
from eartune.fit.standings import Standings, recounted
from eartune.fit.stopwatch import Stopwatch
from eartune.runs import Summary
from eartune.runs.request import Run, Training
from eartune.runs.settings import Config
from eartune.runs.summary import Status
from eartune.training.evaluation import Evaluation, gather_from_ranks
from eartune.training.loops import LoopCallback, position

log = logging.getLogger(__name__)


class RunRecorder(LoopCallback):
    """Scores the base model before training and the best adapter after it, and keeps the summary.

    As a callback it comes after the run's `callbacks`, whose choice of the best it records. Making
    it writes nothing, so a resume that is refused leaves the folder as it was.
    """

    def __init__(self, run: Run, training: Training, scorer: Scorer, facts: Config) -> None:
        folder, module = run.folder, scorer.module
        self.run, self.folder, self._scorer = run, folder, scorer
        self.run_id = (folder.read_provenance() or {}).get("id") or secrets.token_hex(6)
        self.summary = Summary(
            monitor=module.monitor.removeprefix("val/"),
            direction=module.direction_of(module.monitor),
            shared=training.is_shared,
        )
        self.callbacks = build_callbacks(run.config, module.monitor)
        self.stopwatch = Stopwatch(head_start_seconds=time.perf_counter() - training.started_at)
        self.tracking = Tracking(folder, build_loggers(run, self.run_id), run.config)
        self.metrics_file = MetricsFile(folder, module, self.stopwatch)
        self.resume_settings = ResumeSettings(folder, run.config, facts)
        self._standings = Standings(folder, self._saver_of_the_best(), module)
        self._trainer = scorer.trainer  # for a shared cell, its own view of it
        self._writes = False
        self._resumed = False
        self._metrics_bytes = 0
        self._baseline = Evaluation()
        self._problems = dict.fromkeys(scorer.data.problems)

    def state_dict(self) -> dict[str, Any]:
        return {
            "metrics_bytes": self.folder.settle_metrics() if self._writes else 0,
            "seconds": self.stopwatch.seconds(),
            **self._standings.state_dict(),
            "problems": [asdict(problem) for problem in self._problems],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._resumed = True
        self._metrics_bytes = state_dict["metrics_bytes"]
        self.stopwatch.add(**state_dict["seconds"])
        self._standings.load_state_dict(state_dict)
        self._problems.update((Problem(**problem), None) for problem in state_dict["problems"])

    def on_train_ready(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._trainer, self._writes = trainer, trainer.is_global_zero
        stopper = trainer.early_stopping_callback
        self.summary.schedule = {
            "validation_interval": trainer.check_val_every_n_epoch,
            "patience": stopper.patience if stopper else None,
        }
        if self._writes:
            self.folder.cut_metrics(self._metrics_bytes)
            self.folder.write_problems(map(asdict, self._problems))
            self._write_progress()
            if not self.summary.shared:  # a shared run's loggers get its history when it ends
                self.tracking.start(self.summary, self.stopwatch)

    def score_base_model(self) -> None:
        """Score it on the final split, and on validation, where the adapters must beat it."""
        trainer = self._trainer
        self._score_baseline()
        if trainer.enable_validation and not self._standings.base:
            with self.stopwatch.stopped():
                scored = self._scorer.validate_base_model()
            self.stopwatch.add(total=scored.seconds)
            self._standings.enter_base(scored.evaluation.predictions)
        if self._writes and (base := self._standings.base):
            self.folder.write_predictions("baseline_validation", base.lines)
        self._standings.start(trainer, self._scorer.untrained_weights)
        self._publish_best()
        self._write_progress()

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if is_training_validation(trainer):
            self.stopwatch.enter("validation")

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not is_training_validation(trainer):
            return
        self.stopwatch.enter("train")
        if self._standings.observe_validation(trainer):
            self._publish_best()
        self._write_progress()

    def on_epoch_settled(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._write_progress()

    def score_best_adapter(self) -> None:
        """Choose the adapter that the run stands for, score it, and close the run."""
        self.stopwatch.enter(None)
        trainer, summary, module = self._trainer, self.summary, self._scorer.module
        name, step, weights = self._standings.choose(trainer)
        self._publish_best()
        summary.adapter = f"adapters/{name}"
        summary.forgetting = next((guard.report(step) for guard in guards_of(trainer)), None)
        title = f"the {name} adapter (step {step})"
        shorter = Evaluation()
        if weights:
            summary.final, final = self._score(title, step, weights, keep_as="final")
            if module.recognizer.window != "full":
                figures, shorter = self._score(title, step, weights, keep_as=None)
                summary.final_at_fitted_window = figures
        else:
            summary.final, final = summary.baseline, self._baseline
            self._keep("final", final)
        summary.drift = self._scorer.drift(title, step, weights)
        self._write_progress()
        if self._writes:
            baseline = self._baseline.predictions
            add_verdict(summary, baseline, final.predictions, shorter.predictions, module)
            summary.warnings += self._scorer.data.warnings
        self.close(*why_training_ended(trainer))

    def record_unfinished(self, status: Status, reason: str) -> None:
        """Close a run that was interrupted or has failed, without hiding that error by another."""
        if self._writes and not self.summary.is_at_rest:
            self._note_position()
            with contextlib.suppress(OSError):
                self.close(status, reason)

    def set_aside(self, reason: str, branch: str | None = None) -> None:
        """Close a run that its sweep may go on with, together with the others of its `branch`."""
        self._note_position()
        self.summary.branch = branch
        self.close("waiting", reason)

    def close(self, status: Status, reason: str) -> None:
        summary = self.summary
        summary.status, summary.reason = status, reason
        summary.seconds = self.stopwatch.seconds()
        if not self._writes:
            return
        try:
            self.folder.write_summary(summary)  # first, since a logger may keep the run waiting
        except OSError:
            summary.status = "running"
            raise
        self.tracking.close(summary)

    def _saver_of_the_best(self) -> AdapterCheckpoint:
        """The callback that keeps the run's `adapters/best`; added if the config has none."""
        savers = [c for c in self.callbacks if isinstance(c, AdapterCheckpoint)]
        own_folder = self.folder.adapters_path.resolve()
        for saver in savers:
            if saver.monitor and (not saver.dirpath or saver.dirpath.resolve() == own_folder):
                return saver
        monitor, threshold = self._scorer.module.monitor, savers[0].threshold if savers else None
        saver = AdapterCheckpoint(monitor=monitor, every_epoch=False, threshold=threshold)
        self.callbacks.append(saver)
        return saver

    def _score_baseline(self) -> None:
        """A resumed run counts its stored transcripts again instead of decoding."""
        module = self._scorer.module
        has_them = self._resumed and self.folder.predictions_path("baseline").exists()
        stored = self.folder.read_prediction_lines("baseline") if has_them and self._writes else []
        if lines := gather_from_ranks(stored)[0]:
            self._baseline = Evaluation(recounted(lines, self.folder, module))
            self.summary.baseline = self._figures(self._baseline)
            self._keep("baseline", self._baseline)
        else:
            self.summary.baseline, self._baseline = self._score(
                "the base model", 0, None, keep_as="baseline"
            )

    def _publish_best(self) -> None:
        summary, standings = self.summary, self._standings
        best, runner_up = standings.best, standings.runner_up
        summary.baseline_validation = standings.base.score if standings.base else None
        summary.best = best.to_json() if best else None
        summary.best_trained = runner_up.to_json() if runner_up else None
        for name, contender in (("best_validation", best), ("best_trained", runner_up)):
            if self._writes and contender:
                self.folder.write_predictions(name, contender.lines)
            elif self._writes:
                self.folder.predictions_path(name).unlink(missing_ok=True)

    def _score(
        self, subject: str, step: int, weights: Mapping[str, Tensor] | None, keep_as: str | None
    ) -> tuple[dict[str, Any], Evaluation]:
        """What is kept is scored at the full window, since that is what other tools run."""
        is_kept, window = keep_as is not None, self._scorer.module.recognizer.window
        title = f"{subject} on {self._scorer.data.final_split}"
        if window != "full":
            title += f", {'full' if is_kept else window} window"
        with self.stopwatch.stopped():  # the pass may be another run's, remembered
            scored = self._scorer.score(title, step, weights, full_window=is_kept)
        self.stopwatch.add(total=scored.seconds)
        if keep_as:
            self._keep(keep_as, scored.evaluation)
        return self._figures(scored.evaluation), scored.evaluation

    def _figures(self, evaluation: Evaluation) -> dict[str, Any]:
        module, split = self._scorer.module, self._scorer.data.final_split
        return evaluation.score(module.normalizer, module.metrics) | {"split": split}

    def _keep(self, name: str, evaluation: Evaluation) -> None:
        if self._writes:
            self.folder.write_predictions(name, map(asdict, evaluation.predictions))

    def _note_position(self) -> None:
        here = position(self._trainer)
        self.summary.steps, self.summary.epochs = here.step, here.epochs_begun
        self.summary.seconds = self.stopwatch.seconds()

    def _write_progress(self) -> None:
        if not self._writes:
            return
        self._note_position()
        self.folder.write_summary(self.summary)
        known = {problem.where for problem in self._problems if not problem.usable}
        if new := [p for p in self._scorer.module.problems if p.where not in known]:
            for problem in new:
                log.warning(f"{problem.where}: {problem.problem}")
            self._problems.update(dict.fromkeys(new))
            self.folder.write_problems(map(asdict, self._problems))
