"""Scoring the base model and finished adapters: on the test split, and on general speech."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from lightning.pytorch import Trainer
from torch import Tensor

from eartune.adapters.storage import borrowed_weights, trainable_weights
from eartune.fit.baseline_cache import BaselineCache
from eartune.fit.general_speech import GeneralSpeech
from eartune.scoring.drift import Heard, measure_drift
from eartune.training.datamodule import SpeechDataModule
from eartune.training.evaluation import Evaluation, gather_from_ranks
from eartune.training.module import SpeechModule
from eartune.training.scoring_pass import as_base_model, score_batches

log = logging.getLogger(__name__)


MIN_SECONDS_WORTH_KEEPING = 10


@dataclass(frozen=True)
class ScoringPass:
    evaluation: Evaluation
    seconds: float


class Scorer:
    """Remembers each pass, so that runs which share a training score given weights once."""

    def __init__(
        self,
        module: SpeechModule,
        data: SpeechDataModule,
        general: GeneralSpeech,
        trainer: Trainer,
        baselines: BaselineCache | None,
    ) -> None:
        self._baselines = baselines
        self.module, self.data, self.general, self.trainer = module, data, general, trainer
        self._heard: dict[int, list[Heard]] = {}  # on held-out general speech, by step
        self._passes: dict[tuple[int, bool], ScoringPass] = {}
        self._base_validation: ScoringPass | None = None
        self.untrained_weights = trainable_weights(module)  # no checkpoint is loaded yet
        self._as_base_model = partial(as_base_model, module, self.untrained_weights)

    def score(
        self, title: str, step: int, weights: Mapping[str, Tensor] | None, *, full_window: bool
    ) -> ScoringPass:
        """`weights` are those of `step`, or None for the base model."""
        if (step, full_window) not in self._passes:
            started = time.perf_counter()
            with borrowed_weights(self.module, weights) if weights else self._as_base_model():
                if self._baselines and step == 0 and full_window:
                    evaluation = self._recall_or_decode(self._baselines, title)
                else:
                    evaluation = self._decode(title, full_window)
            seconds = time.perf_counter() - started
            self._passes[step, full_window] = ScoringPass(evaluation, seconds)
        return self._passes[step, full_window]

    def validate_base_model(self) -> ScoringPass:
        """Before the first step: what an adapter's validation has to beat to be a gain."""
        if self._base_validation is None:
            started, clips = time.perf_counter(), self.data.monitored_set
            # As many as validation takes, which limit_val_batches may lower.
            count = int(self.trainer.num_val_batches[self.data.val_sets.index(clips)])
            # The fitted window would add errors of its own, above all to the base model's.
            window = self.module.recognizer.window
            clips = replace(clips, full_window=window == "fitted")
            batches = islice(self.data.validation_loader(clips), count)
            title = "step 0 on val" + ", cached window" * (window == "cached")
            with self._as_base_model():
                evaluation = score_batches(self.module, batches, count, title)
            self._base_validation = ScoringPass(evaluation, time.perf_counter() - started)
        return self._base_validation

    def prepare_replay(self) -> None:
        """Before the first step of each start."""
        if (replay := self.module.replay) and not replay.clips:
            with self._as_base_model():
                self.general.prepare_replay(replay)

    def drift(
        self, title: str, step: int, weights: Mapping[str, Tensor] | None
    ) -> dict[str, Any] | None:
        """What the weights of `step` change on general speech. None are the base model's."""
        if 0 not in self._heard:
            with self._as_base_model():
                self._heard[0] = self.general.hear_held_out("the base model")
        if weights and step not in self._heard:
            with borrowed_weights(self.module, weights):
                self._heard[step] = self.general.hear_held_out(title)
        drift = measure_drift(self._heard[0], self._heard[step if weights else 0])
        source = "builtin" if self.general.clips.is_builtin else "replay.root"
        return drift and {"source": source, **drift}

    def _decode(self, title: str, full_window: bool) -> Evaluation:
        loader = self.data.evaluation_loader(replace(self.data.final_set, full_window=full_window))
        return score_batches(self.module, loader, len(loader), title)

    def _recall_or_decode(self, baselines: BaselineCache, title: str) -> Evaluation:
        # The first rank's, since ranks that disagreed would wait for each other for ever.
        recalled: Evaluation | None = gather_from_ranks(baselines.read(self.module.normalizer))[0]
        if recalled:
            log.info("An earlier run decoded these clips with the base model: reusing that.")
            return recalled
        started = time.perf_counter()
        evaluation = self._decode(title, full_window=True)
        was_slow = time.perf_counter() - started >= MIN_SECONDS_WORTH_KEEPING
        if was_slow and self.trainer.is_global_zero and not evaluation.problems:
            baselines.write(evaluation)
        return evaluation
