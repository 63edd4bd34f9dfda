"""Several models on the same clips: which is the most accurate, and at what speed and size."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from eartune.inference.corpus_scoring import CorpusScore
from eartune.scoring import Normalizer, paired_difference
from eartune.scoring.totals import Difference
from eartune.scoring.writing import error_rate_for
from eartune.training.language_detection import UNDETERMINED_LANGUAGE


@dataclass(frozen=True)
class Candidate:
    model: str
    score: CorpusScore
    speed: float  # seconds of audio scored in a second, with its reading
    parameters: int | None  # None for an export that another tool runs
    difference: Difference | None = None  # from the best one, on the same clips

    def to_json(self) -> dict[str, Any]:
        own = {"speed": round(self.speed, 2), "parameters": self.parameters}
        difference = self.difference and self.difference.to_json()
        return {"model": self.model, **self.score.to_json(), **own, "difference": difference}


@dataclass(frozen=True)
class ModelChoice:
    """The models by their error rate, the best first."""

    metric: Literal["wer", "cer"]
    models: Sequence[Candidate]
    failed: Mapping[str, str]  # why, by the model's name

    def to_json(self) -> dict[str, Any]:
        models = [candidate.to_json() for candidate in self.models]
        return {"metric": self.metric, "models": models, "failed": dict(self.failed)}


def rank_models(
    candidates: Sequence[Candidate], failed: Mapping[str, str], normalizer: Normalizer
) -> ModelChoice:
    first = candidates[0].score
    metric = error_rate_for(clip.reference for clip in first.predictions)
    if not first.figures["words"]:
        by_words = sorted(candidates, key=lambda each: each.score.figures["words_heard"])
        return ModelChoice(metric, by_words, failed)
    # A model that takes no language has had its texts normalised as being in none.
    languages = [
        next((clip.language for clip in clips if clip.language != UNDETERMINED_LANGUAGE), None)
        for clips in zip(*(each.score.predictions for each in candidates), strict=True)
    ]
    alike = (replace(c, score=c.score.counted_in(languages, normalizer)) for c in candidates)
    best, *others = sorted(alike, key=lambda each: each.score.figures[metric])

    def behind_the_best(other: Candidate) -> Candidate:
        difference = paired_difference(best.score.predictions, other.score.predictions, metric)
        return replace(other, difference=difference)

    return ModelChoice(metric, [best, *map(behind_the_best, others)], failed)
