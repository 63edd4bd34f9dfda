"""Scoring any model on one split of a corpus, as a run scores its own."""

import logging
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from eartune.batching.buckets import BatchSize, evaluation_batches
from eartune.batching.clip_set import ClipSet
from eartune.batching.loading import BatchPlan, PlannedBatches
from eartune.corpora import Split
from eartune.errors import EartuneError
from eartune.recognizers import Listener
from eartune.scoring import Normalizer, total_score
from eartune.training.corpus_source import detect_language
from eartune.training.evaluation import Evaluation, evaluate_batch

log = logging.getLogger(__name__)


def settle_languages(
    split: Split, listener: Listener[Any], forced: str | None, trained: str | None
) -> ClipSet:
    """`forced` beats each clip's own language, which beats the one the model was `trained` on."""

    def code_for(stated: str | None) -> str:
        if forced:
            return listener.resolve_language(forced)
        if stated is None:
            return trained or detect_language("The corpus", split, listener)
        try:
            return listener.resolve_language(stated)
        except EartuneError:
            if trained is None:
                raise
            return trained  # a token borrowed for a language that the model lacks

    stated = {utterance.language for utterance in split.utterances}
    return ClipSet(split.name, split.utterances, {each: code_for(each) for each in stated})


def score_clips(
    listener: Listener[Any],
    clips: ClipSet,
    normalizer: Normalizer,
    batch_size: int,
    progress: Callable[[int], None],
) -> Evaluation:
    """`progress` is told how many clips are done."""
    dataset, evaluation = PlannedBatches([clips]), Evaluation()
    for indices in evaluation_batches(clips.durations_seconds, BatchSize(batch_size)):
        batch = dataset[BatchPlan(corpus=0, clips=indices)]
        for problem in batch.problems:
            log.warning(f"{problem.where}: {problem.problem}. Its words count as deleted.")
        evaluation.add(evaluate_batch(listener, batch, normalizer, stock_window=True))
        progress(len(evaluation.predictions))
    evaluation.predictions.sort(key=lambda prediction: prediction.id)
    return evaluation


def scores_by_speaker(evaluation: Evaluation, normalizer_name: str) -> dict[str, dict[str, Any]]:
    by_speaker = defaultdict(list)
    for prediction in evaluation.predictions:
        if prediction.speaker is not None:
            by_speaker[prediction.speaker].append(prediction)
    return {
        speaker: total_score(by_speaker[speaker], normalizer_name).to_json()
        for speaker in sorted(by_speaker)
    }
