"""What `eartune evaluate` does with each of its models."""

import gc
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from eartune.batching.conditions import Condition
from eartune.console import ShowProgress
from eartune.corpora import Split
from eartune.errors import EartuneError
from eartune.inference.corpus_scoring import CorpusScore, label_split, only_language, score_split
from eartune.inference.fusion import LanguageModelRequest, fuse_language_model
from eartune.inference.model_choice import Candidate, ModelChoice, rank_models
from eartune.inference.opening import ModelSource
from eartune.inference.run_corpus import EvaluationSet
from eartune.recognizers import BaseRecognizer
from eartune.scoring import Normalizer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluator:
    """Scores models alike. `eartune.evaluate` explains the fields."""

    clips: EvaluationSet
    read_validation: Callable[[], EvaluationSet]
    normalizer: Normalizer
    conditions: Sequence[Condition]
    terms: Sequence[str]
    language_model: LanguageModelRequest | None
    beams: int
    device: str
    precision: str | None
    window: str
    batch_size: int
    fallback: bool
    progress: ShowProgress

    def rank(self, sources: Mapping[str, ModelSource]) -> ModelChoice:
        """A model that can't be scored is named and left out, so that the others aren't lost."""
        candidates, failed = [], {}
        for name, source in sources.items():
            log.info(f"Scoring {name}.")
            try:
                candidates.append(self.score(name, source, base=None))
            except EartuneError as error:
                failed[name] = str(error)
                log.error(f"{name} is left out: {error}")
            gc.collect()  # or two models would be in memory at once
        if not candidates:
            raise EartuneError(f"No model could be scored. {failed[name]}")
        return rank_models(candidates, failed, self.normalizer)

    def score(self, name: str, source: ModelSource, base: str | None) -> Candidate:
        split, forced = self.clips.split, self.clips.forced_language
        precision = source.choose_precision(self.precision)
        spoken = forced or only_language([split])
        listener = source.listen(
            base, self.beams, self.device, precision, self.window, self.terms, spoken
        )
        parameters = None
        if isinstance(listener, BaseRecognizer):
            listener.choose_window(listener.model.device)  # before the clock starts
            parameters = listener.model.num_parameters()
        unstated = listener.language if self.clips.is_own else None
        clips, added = label_split(split, listener, forced, unstated), dict(self.clips.counts)
        if request := self.language_model:
            others = split.utterances, self._corpus_validation
            fusion = fuse_language_model(listener, source, request, forced, self.progress, *others)
            added["lm"] = fusion.to_json()

        def score_under(condition: Condition | None) -> CorpusScore:
            settings = self.normalizer, self.batch_size, precision, self.progress, self.fallback
            return score_split(listener, replace(clips, condition=condition), *settings)

        started = time.perf_counter()
        clean = score_under(None)
        speed = float(clips.durations_seconds.sum()) / (time.perf_counter() - started)
        under = {condition.name: score_under(condition) for condition in self.conditions}
        conditions = {"clean": clean, **under} if under else {}
        score = CorpusScore(clean.predictions, {**clean.figures, **added}, conditions)
        return Candidate(name, score, speed, parameters)

    def _corpus_validation(self) -> Split | None:
        with suppress(EartuneError):  # it has none
            return self.read_validation().split
        return None
