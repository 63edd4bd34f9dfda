"""Keep the run folder true: the baseline, the summary as it stands, and the final score."""

import contextlib
import logging
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from eartune.adapters import trainable_weights, weights_left_unsaved
from eartune.callbacks.adapter_checkpoint import AdapterCheckpoint
from eartune.callbacks.forgetting_guard import guards_of
from eartune.callbacks.monitoring import is_training_validation
from eartune.corpora import Problem
from eartune.corpora.exclusion import exclusion_warning
from eartune.evaluation import Evaluation
from eartune.fit.final_scores import FinalScorer
from eartune.fit.reporting import Tracking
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
        self._best_checkpoint = best_checkpoint
        self._scorer = scorer
        self._tracking = tracking
        self._writes = False
        self._resumed = False
        self._metrics_bytes = 0
        self._best_predictions: list[dict[str, Any]] = []
        self._problems = dict.fromkeys(scorer.data.problems)
        # Taken now, before the checkpoint is loaded, if the baseline has to be decoded again.
        has_lost_baseline = folder.has_begun() and not folder.predictions_path("baseline").exists()
        self._untrained_weights = trainable_weights(scorer.module) if has_lost_baseline else None

    def state_dict(self) -> dict[str, Any]:
        return {
            "metrics_bytes": self.folder.settle_metrics() if self._writes else 0,
            "seconds": self.stopwatch.seconds(),
            "baseline": self.summary.baseline,
            "baseline_validation": self.summary.baseline_validation,
            "best": self.summary.best,
            "best_predictions": self._best_predictions,
            "problems": [asdict(problem) for problem in self._problems],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._resumed = True
        self._metrics_bytes = state_dict["metrics_bytes"]
        self.stopwatch.add(**state_dict["seconds"])
        self.summary.baseline, self.summary.best = state_dict["baseline"], state_dict["best"]
        self.summary.baseline_validation = state_dict.get("baseline_validation")
        self._best_predictions = state_dict["best_predictions"]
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
            self._write_best_predictions()
            self._write_progress(trainer)
            if not self.summary.shared:  # a shared run's loggers get its history when it ends
                self._tracking.start(self.summary, self.stopwatch)
        if not self._resumed:
            self.summary.baseline, _ = self._score("the base model", 0, None, keep_as="baseline")
            if self._scorer.module.caches_padding and trainer.enable_validation:
                self.summary.baseline_validation = self._validate_base_model()
            self._write_progress(trainer)
        elif weights := self._untrained_weights:
            self.summary.baseline, _ = self._score("the base model", 0, weights, keep_as="baseline")
        self._untrained_weights = None
        self.stopwatch.enter("train")

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if is_training_validation(trainer):
            self.stopwatch.enter("validation")

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not is_training_validation(trainer):
            return
        self.stopwatch.enter("train")
        if self._best_checkpoint.best and self._best_checkpoint.best.step == trainer.global_step:
            module = self._scorer.module
            score = module.last_validation.score(module.normalizer, module.metrics)
            self.summary.best = {"step": trainer.global_step, **score}
            self._best_predictions = list(map(asdict, module.last_validation.predictions))
            self._write_best_predictions()
        self._write_progress(trainer)

    def on_epoch_settled(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._write_progress(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.stopwatch.enter(None)
        summary, best = self.summary, self._best_checkpoint.best
        name = "best" if best else "last"
        step = best.step if best else trainer.global_step
        if best:
            weights = best.weights
        else:
            with self._scorer.module.averaged():
                weights = trainable_weights(pl_module)
                self._best_checkpoint.save(trainer, name, step)
        summary.adapter = f"adapters/{name}"
        summary.forgetting = next((guard.report(step) for guard in guards_of(trainer)), None)
        title = f"the {name} adapter (step {step})"
        summary.final, final = self._score(title, step, weights, keep_as="final")
        if self._scorer.module.recognizer.fits_window:
            summary.final_at_fitted_window, _ = self._score(title, step, weights, keep_as=None)
        self._write_progress(trainer)
        if self._writes:
            add_verdict(summary, self.folder.read_predictions("baseline"), final.predictions)
            if warning := exclusion_warning(self._scorer.data.excluded):
                summary.warnings.append(warning)
            if unsaved := weights_left_unsaved(self._scorer.module.model):
                summary.warnings.append(
                    f"The adapter folder lacks {len(unsaved)} weights that were trained and "
                    f"scored, such as {unsaved[0]}. Unfreeze them with +adapter.modules_to_save."
                )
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
        if keep_as and self._writes:
            self.folder.write_predictions(keep_as, map(asdict, scored.evaluation.predictions))
        module = self._scorer.module
        score = scored.evaluation.score(module.normalizer, module.metrics)
        return {**score, "split": split}, scored.evaluation

    def _validate_base_model(self) -> dict[str, Any]:
        with self.stopwatch.paused():
            scored, module = self._scorer.validate_base_model(), self._scorer.module
        self.stopwatch.add(total=scored.seconds)
        return scored.evaluation.score(module.normalizer, module.metrics)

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

    def _write_best_predictions(self) -> None:
        if self._writes and self._best_predictions:
            self.folder.write_predictions("best_validation", self._best_predictions)
