"""Scoring any model on one split of a corpus, as a run scores its own."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from eartune.batching.buckets import BatchSize, evaluation_batches
from eartune.batching.clip_set import ClipSet
from eartune.batching.loading import BatchPlan, PlannedBatches
from eartune.corpora import Split
from eartune.errors import EartuneError
from eartune.evaluation import Evaluation, Prediction, evaluate_batch
from eartune.language_detection import detect_language
from eartune.recognizers import Listener
from eartune.recognizers.protocol import translates_into
from eartune.runs import RunFolder
from eartune.runs.settings import flatten
from eartune.scoring import (
    NORMALIZER_NAMES,
    Normalizer,
    make_normalizer,
    spelling_advice,
    total_score,
)
from eartune.scoring.metrics import Metric, chrf
from eartune.terminal import ShowProgress

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CorpusScore:
    """A model's score on a split, with each clip's prediction. Rates are fractions."""

    predictions: Sequence[Prediction]
    figures: Mapping[str, Any]  # docs/using-a-model.md lists them

    @property
    def wer(self) -> float:
        return float(self.figures["wer"])

    @property
    def cer(self) -> float:
        return float(self.figures["cer"])

    def to_json(self) -> dict[str, Any]:
        return dict(self.figures)


def choose_normalizer(
    spec: str | Callable[[str], str] | None, drop_tags: bool, run: RunFolder | None
) -> Normalizer:
    """The one that `spec` names, else the run's."""
    if spec:
        return make_normalizer(spec, drop_tags)
    settings = flatten((run and run.read_config()) or {"scoring": {"normalizer": "default"}})
    name = settings.get("scoring.normalizer")
    if name not in NORMALIZER_NAMES:  # a run folder is data, and gets no code imported
        log.warning("The run had a normaliser of its own. To use it here, give --normalizer.")
        name = "default"
    return make_normalizer(str(name), drop_tags or bool(settings.get("data.drop_tags")))


def label_split(
    split: Split, listener: Listener[Any], forced: str | None, trained: str | None
) -> ClipSet:
    """Give each clip its language: that of `language_code`, else the one that is detected."""
    languages = {
        stated: language_code(listener, forced, stated, trained)
        or detect_language("The corpus", split, listener)
        for stated in {utterance.language for utterance in split.utterances}
    }
    return ClipSet(split.name, split.utterances, languages, written_in=translates_into(listener))


def language_code(
    listener: Listener[Any], forced: str | None, stated: str | None, trained: str | None
) -> str | None:
    """The model's code for `forced`, else for a clip's `stated` language; else `trained`."""
    if forced:
        return listener.resolve_language(forced)
    try:
        return listener.resolve_language(stated) if stated else trained
    except EartuneError:
        if trained is None:
            raise
        return trained  # a token borrowed for a language that the model lacks


def decode_split(
    listener: Listener[Any],
    clips: ClipSet,
    normalizer: Normalizer,
    batch_size: int,
    progress: ShowProgress,
    title: str = "scoring",
) -> Evaluation:
    """Every clip's prediction, at the listener's own window, in order of their ids."""
    dataset, evaluation = PlannedBatches([clips]), Evaluation()
    for indices in evaluation_batches(clips.durations_seconds, BatchSize(batch_size)):
        batch = dataset[BatchPlan(corpus=0, clips=indices)]
        for problem in batch.problems:
            log.warning(f"{problem.where}: {problem.problem}. Its words count as deleted.")
        evaluation.add(evaluate_batch(listener, batch, normalizer))
        progress(title, len(evaluation.predictions), len(clips))
    evaluation.predictions.sort(key=lambda prediction: prediction.id)
    return evaluation


def score_split(
    listener: Listener[Any],
    clips: ClipSet,
    normalizer: Normalizer,
    batch_size: int,
    precision: str,
    progress: ShowProgress,
) -> CorpusScore:
    """Decode every clip, and score them together and by speaker."""
    evaluation = decode_split(listener, clips, normalizer, batch_size, progress)
    if advice := spelling_advice(evaluation.predictions, normalizer.name):
        log.warning(advice)
    metrics = [Metric("chrf", chrf, "max", normalized=False)] if translates_into(listener) else []
    figures = {
        **evaluation.score(normalizer, metrics),
        "split": clips.name,
        "precision": precision,
        "window": "cached" if getattr(listener, "caches_padding", False) else "full",
        "languages": sorted(set(clips.languages.values())),
        "speakers": _scores_by_speaker(evaluation, normalizer.name),
    }
    return CorpusScore(evaluation.predictions, figures)


def _scores_by_speaker(evaluation: Evaluation, normalizer_name: str) -> dict[str, dict[str, Any]]:
    by_speaker = defaultdict(list)
    for prediction in evaluation.predictions:
        if prediction.speaker is not None:
            by_speaker[prediction.speaker].append(prediction)
    return {
        speaker: total_score(by_speaker[speaker], normalizer_name).to_json()
        for speaker in sorted(by_speaker)
    }
