"""Keep the run folder true: the baseline, the summary as it stands, and the final score."""

import contextlib
import logging
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from eartune.callbacks.adapter_checkpoint import AdapterCheckpoint
from eartune.callbacks.forgetting_guard import guards_of
from eartune.callbacks.monitoring import is_training_validation
from eartune.corpora import Problem
from eartune.evaluation import Evaluation, gather_from_ranks
from eartune.fit.final_scores import FinalScorer
from eartune.fit.reporting import Tracking
from eartune.fit.standings import Standings, recounted
from eartune.fit.stopwatch import Stopwatch
from eartune.fit.verdict import add_verdict, why_training_ended
from eartune.runs import RunFolder, Summary
from eartune.runs.summary import Status
from eartune.training.loops import LoopCallback, position

log = logging.getLogger(__name__)


class RunRecorder(LoopCallback):
    """Scores the base model before training and the best adapter after it, and keeps the summary.

    It must come after `best_checkpoint`, whose choice it records.
    """

    def __init__(
        self,
        folder: RunFolder,
        summary: Summary,
        best_checkpoint: AdapterCheckpoint,
        scorer: FinalScorer,
        tracking: Tracking,
        stopwatch: Stopwatch,
    ) -> None:
        self.folder = folder
        self.summary = summary
        self.stopwatch = stopwatch
        self._standings = Standings(folder, best_checkpoint, scorer.module)
        self._scorer = scorer
        self._tracking = tracking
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
        self._writes = trainer.is_global_zero
        stopper = trainer.early_stopping_callback
        self.summary.schedule = {
            "validation_interval": trainer.check_val_every_n_epoch,
            "patience": stopper.patience if stopper else None,
        }
        if self._writes:
            self.folder.cut_metrics(self._metrics_bytes)
            self.folder.write_problems(map(asdict, self._problems))
            self._write_progress(trainer)
            if not self.summary.shared:  # a shared run's loggers get its history when it ends
                self._tracking.start(self.summary, self.stopwatch)
        self._score_base_model()
        if trainer.enable_validation and not self._standings.base:
            self._validate_base_model()
        self._scorer.prepare_replay()
        self._standings.start(trainer, self._scorer.untrained_weights)
        self._publish_best()
        self._write_progress(trainer)
        self.stopwatch.enter("train")

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if is_training_validation(trainer):
            self.stopwatch.enter("validation")

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not is_training_validation(trainer):
            return
        self.stopwatch.enter("train")
        if self._standings.observe_validation(trainer):
            self._publish_best()
        self._write_progress(trainer)

    def on_epoch_settled(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._write_progress(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.stopwatch.enter(None)
        summary, module = self.summary, self._scorer.module
        name, step, weights = self._standings.choose(trainer)
        self._publish_best()
        summary.adapter = f"adapters/{name}"
        summary.forgetting = next((guard.report(step) for guard in guards_of(trainer)), None)
        title = f"the {name} adapter (step {step})"
        if weights:
            summary.final, final = self._score(title, step, weights, keep_as="final")
            if module.recognizer.fits_window:
                summary.final_at_fitted_window, _ = self._score(title, step, weights, keep_as=None)
        else:
            summary.final, final = summary.baseline, self._baseline
            self._keep("final", final)
        summary.drift = self._scorer.drift(title, step, weights)
        self._write_progress(trainer)
        if self._writes:
            add_verdict(summary, self._baseline.predictions, final.predictions, module)
            summary.warnings += self._scorer.data.warnings
        self.close(*why_training_ended(trainer))

    def record_unfinished(self, status: Status, reason: str) -> None:
        """Close a run that was interrupted or has failed, without hiding that error by another."""
        if self._writes and not self.summary.is_at_rest:
            self._note_position(self._scorer.module.trainer)
            with contextlib.suppress(OSError):
                self.close(status, reason)

    def set_aside(self, reason: str, branch: str | None = None) -> None:
        """Close a run that its sweep may go on with, together with the others of its `branch`."""
        self._note_position(self._scorer.module.trainer)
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
        try:
            if status not in ("interrupted", "waiting"):
                self._tracking.start(summary)
            self._tracking.finish(summary)
        except Exception as error:  # the result is in the folder whatever a logger does
            log.warning(f"A logger failed to record the result: {error}")

    def _score_base_model(self) -> None:
        """On the final split. A resumed run counts its stored transcripts again instead."""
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

    def _validate_base_model(self) -> None:
        with self.stopwatch.paused():
            scored = self._scorer.validate_base_model()
        self.stopwatch.add(total=scored.seconds)
        self._standings.enter_base(scored.evaluation.predictions)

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
        """What is kept is scored at the stock window, since that is what other tools run."""
        split, stock = self._scorer.data.final_split, keep_as is not None
        own_window = "cached" if self._scorer.module.caches_padding else "fitted"
        title = f"{subject} on {split}"
        if self._scorer.module.recognizer.fits_window:
            title += f", {'stock' if stock else own_window} window"
        with self.stopwatch.paused():  # the pass may be another run's, remembered
            scored = self._scorer.score(title, step, weights, stock_window=stock)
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

    def _note_position(self, trainer: Trainer) -> None:
        here = position(trainer)
        self.summary.steps, self.summary.epochs = here.step, here.epochs_begun
        self.summary.seconds = self.stopwatch.seconds()

    def _write_progress(self, trainer: Trainer) -> None:
        if not self._writes:
            return
        self._note_position(trainer)
        self.folder.write_summary(self.summary)
        known = {problem.where for problem in self._problems if not problem.usable}
        if new := [p for p in self._scorer.module.problems if p.where not in known]:
            for problem in new:
                log.warning(f"{problem.where}: {problem.problem}")
            self._problems.update(dict.fromkeys(new))
            self.folder.write_problems(map(asdict, self._problems))
