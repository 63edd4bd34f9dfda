"""Scoring any model on one split of a corpus, as a run scores its own."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from eartune.batching.clip_set import ClipSet
from eartune.console import ShowProgress
from eartune.corpora import Split
from eartune.errors import EartuneError
from eartune.recognizers.base import BaseListener
from eartune.scoring import Normalizer, figures_of, total_score
from eartune.scoring.metrics import Metric, chrf
from eartune.scoring.totals import spelling_advice
from eartune.training.evaluation import Prediction, decode_clips
from eartune.training.language_detection import detect_language, language_beside

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CorpusScore:
    """A model's score on a split, with each clip's prediction. Rates are fractions."""

    predictions: Sequence[Prediction]
    figures: Mapping[str, Any]  # docs/reference/using-a-model.md lists them
    conditions: Mapping[str, "CorpusScore"] = field(default_factory=dict)  # by name, clean first

    @property
    def wer(self) -> float:
        """NaN, like `cer`, if the references have no words."""
        return float(self.figures["wer"]) if self.figures["words"] else math.nan

    @property
    def cer(self) -> float:
        return float(self.figures["cer"]) if self.figures["words"] else math.nan

    def counted_in(self, languages: Sequence[str | None], normalizer: Normalizer) -> "CorpusScore":
        """With each clip's texts normalised as being in these languages."""
        pairs = zip(self.predictions, languages, strict=True)
        clips = [replace(clip, language=code).recounted(normalizer) for clip, code in pairs]
        figures = {**self.figures, **figures_of(clips, normalizer)}
        figures["speakers"] = _scores_by_speaker(clips, normalizer.name)
        under = {n: own.counted_in(languages, normalizer) for n, own in self.conditions.items()}
        return CorpusScore(clips, figures, under)

    def to_json(self) -> dict[str, Any]:
        rows = [{"name": name, **score.figures} for name, score in self.conditions.items()]
        return {**self.figures, **({"conditions": rows} if rows else {})}


def label_split(
    split: Split, listener: BaseListener[Any], forced: str | None, unstated: str | None = None
) -> ClipSet:
    """Each clip's language is `forced`, else its own, else `unstated`, else by detection."""

    def language_of(stated: str | None) -> str:
        if known := forced or stated or unstated:
            return str(language_code(listener, forced, known))
        if listener.language:
            return language_beside(listener.language, split, listener)
        return detect_language("The corpus", split, listener)

    languages = {stated: language_of(stated) for stated in {u.language for u in split.utterances}}
    written_in = listener.translates_into
    return ClipSet(split.name, split.utterances, languages, written_in=written_in, is_scored=True)


def language_code(
    listener: BaseListener[Any], forced: str | None, stated: str | None
) -> str | None:
    """The model's code for `forced`, else for a clip's `stated` language; else its own language."""
    if forced:
        return listener.resolve_language(forced)
    try:
        return listener.resolve_language(stated) if stated else listener.language
    except EartuneError:
        if listener.language is None:
            raise
        return listener.language  # a token borrowed for a language that the model lacks


def only_language(splits: Iterable[Split]) -> str | None:
    """The language that the clips state, if they all state the same."""
    stated = {clip.language for split in splits for clip in split.utterances}
    return stated.pop() if len(stated) == 1 else None


def score_split(
    listener: BaseListener[Any],
    clips: ClipSet,
    normalizer: Normalizer,
    batch_size: int,
    precision: str,
    progress: ShowProgress,
    fallback: bool = False,
) -> CorpusScore:
    """Decode every clip, and score them together and by speaker."""
    title = f"scoring, {clips.condition.name}" if clips.condition else "scoring"
    evaluation = decode_clips(listener, clips, normalizer, batch_size, progress, title, fallback)
    if not clips.condition and (advice := spelling_advice(evaluation.predictions, normalizer)):
        log.warning(advice)
    metrics = [Metric("chrf", chrf, "max", normalized=False)] if listener.translates_into else []
    figures = {
        **evaluation.score(normalizer, metrics),
        "split": clips.name,
        "precision": precision,
        "window": listener.window,
        "languages": sorted(set(clips.languages.values())),
        "speakers": _scores_by_speaker(evaluation.predictions, normalizer.name),
    }
    return CorpusScore(evaluation.predictions, figures)


def _scores_by_speaker(
    predictions: Sequence[Prediction], normalizer_name: str
) -> dict[str, dict[str, Any]]:
    by_speaker = defaultdict(list)
    for prediction in predictions:
        if prediction.speaker is not None:
            by_speaker[prediction.speaker].append(prediction)
    return {
        speaker: total_score(by_speaker[speaker], normalizer_name).to_json()
        for speaker in sorted(by_speaker)
    }
