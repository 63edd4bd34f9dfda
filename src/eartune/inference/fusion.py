"""`--lm`: giving a model the domain's language model, at a weight chosen on validation clips."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from eartune.batching.buckets import BatchSize, evaluation_batches
from eartune.batching.clip_set import ClipSet
from eartune.batching.loading import BatchPlan, PlannedBatches
from eartune.console import ShowProgress
from eartune.corpora import Split, Utterance, spread_evenly
from eartune.corpora.shared_audio import AudioIndex
from eartune.errors import EartuneError
from eartune.inference.corpus_scoring import label_split
from eartune.inference.opening import ModelSource
from eartune.inference.run_corpus import validation_split
from eartune.language_model import LanguageModel
from eartune.language_model.reading import LanguageFile
from eartune.recognizers.base import BaseListener
from eartune.recognizers.preference import TextPreference
from eartune.scoring import Normalizer, make_normalizer, total_score
from eartune.scoring.writing import error_rate_for
from eartune.training.evaluation import Prediction

log = logging.getLogger(__name__)

WEIGHTS = (0.0, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0)
MAX_WEIGHT = 10
VALIDATION_CLIPS = 160
BATCH_CLIPS = 16


@dataclass(frozen=True)
class LanguageModelRequest:
    file: LanguageFile
    weight: float | None  # None asks for it to be chosen

    @classmethod
    def of(
        cls, lm: str | os.PathLike[str] | None, weight: float | None, encoding: str | None = None
    ) -> "LanguageModelRequest | None":
        """Read `--lm` and check `--lm-weight`, before a model is loaded."""
        if lm is None:
            if weight is not None:
                raise EartuneError("--lm-weight needs --lm FILE.")
            return None
        if weight is not None and not 0 <= weight <= MAX_WEIGHT:
            raise EartuneError(f"--lm-weight {weight} must be from 0 to {MAX_WEIGHT}.")
        if not (path := Path(lm).expanduser()).is_file():
            raise EartuneError(f"--lm {lm} is no file. Give plain text, or an ARPA file.")
        return cls(LanguageFile(path, encoding), weight)


@dataclass(frozen=True)
class Fusion:
    weight: float
    validation_clips: int  # on which that was chosen; 0 if it wasn't
    sentences_left_out: int  # the scored clips whose text the file held

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def fuse_language_model(
    listener: BaseListener[Any],
    source: ModelSource,
    request: LanguageModelRequest,
    language: str | None,
    progress: ShowProgress,
    scored: Sequence[Utterance] = (),
    corpus_validation: Callable[[], Split | None] = lambda: None,
) -> Fusion:
    """From now on, the listener decodes with the language model.

    Args:
        listener: The model.
        source: Where it came from. The weight is chosen on the validation clips of its run.
        request: The user's file and, perhaps, weight.
        language: The one that the user gave.
        progress: Is told how far the choice is.
        scored: Clips that will be scored, and so must neither choose the weight nor be in the text.
        corpus_validation: Gives other validation clips, for a model whose own are not at hand.
    """
    if not listener.takes_preference:
        raise EartuneError(f"{listener.name} can't use --lm. Drop it, or give the model's run.")
    terms, references = listener.preference or TextPreference(), [clip.text for clip in scored]
    file, weight, clips = request.file, request.weight, None
    if weight is None:
        clips = _validation_clips(listener, source, language, scored, corpus_validation)
    if clips:
        held_out = [*references, *(clip.text for clip in clips.utterances)]
        try:
            model, _ = file.model_without(held_out)
        except EartuneError:  # it knows the validation clips, or the scored ones, as below
            clips = None
        else:
            weight = _best_weight(listener, terms, model, clips, progress)
            del model
    model, left_out = file.model_without(references)
    if file.may_hide(references):
        log.warning(
            f"Its n-grams or the clips' sentences are too short to tell whether {file.path} was "
            "made from them. Make sure that it wasn't, or give its text, which is checked."
        )
    if weight is None:
        weight = listener.usual_lm_weight
        log.warning(
            "There are no validation clips that are neither scored nor known to the language "
            f"model, so its weight is the usual {weight:g}. --lm-weight sets another."
        )
    if left_out:
        log.warning(
            f"{file.path} holds text of {left_out:,} of the {len(scored):,} clips that are "
            "scored. That text is left out."
        )
    listener.preference = terms.with_language_model(model, weight) or None
    return Fusion(weight, len(clips or ()), left_out)


def _validation_clips(
    listener: BaseListener[Any],
    source: ModelSource,
    language: str | None,
    scored: Sequence[Utterance],
    corpus_validation: Callable[[], Split | None],
) -> ClipSet | None:
    try:
        split = source.run and validation_split(source.run)
    except EartuneError as error:
        log.info(error)
        split = None
    unstated = listener.language if split else None
    if not (split := split or corpus_validation()):
        return None
    index, max_seconds = AudioIndex(scored), listener.limits.max_seconds
    free = [c for c in split.utterances if c.duration <= max_seconds and not index.twin_of(c)]
    if not any(clip.text for clip in free):
        return None
    split = replace(split, utterances=spread_evenly(free, VALIDATION_CLIPS))
    return label_split(split, listener, language, unstated)


@torch.no_grad()
def _best_weight(
    listener: BaseListener[Any],
    terms: TextPreference,
    model: LanguageModel,
    clips: ClipSet,
    progress: ShowProgress,
) -> float:
    """Of equally good weights, the lowest. Each clip is encoded once, and decoded with each."""
    dataset, normalizer = PlannedBatches([clips]), make_normalizer()
    predictions: dict[float, list[Prediction]] = {weight: [] for weight in WEIGHTS}
    for indices in evaluation_batches(clips.durations_seconds, BatchSize(BATCH_CLIPS)):
        batch = dataset[BatchPlan(corpus=0, clips=indices)].clips
        encoded = listener.encode([c.waveform for c in batch], [c.language for c in batch])
        for weight, own in predictions.items():
            listener.preference = terms.with_language_model(model, weight) or None
            for clip, heard in zip(batch, listener.transcribe(encoded), strict=True):
                written_in = clips.text_language(clip.utterance)
                own.append(Prediction.of(clip.utterance, heard, normalizer, written_in))
        progress("weighing the language model", len(own), len(clips))
    return _lowest_error_rate(predictions, normalizer)


def _lowest_error_rate(predictions: dict[float, list[Prediction]], normalizer: Normalizer) -> float:
    name = error_rate_for(clip.reference for clip in predictions[0])
    rates = {w: getattr(total_score(own, normalizer.name), name) for w, own in predictions.items()}
    best = min(rates, key=rates.__getitem__)
    log.info(
        f"The language model's weight is {best:g}: on {len(predictions[0]):,} validation clips, "
        f"{name.upper()} is {rates[best]:.1%} with it and {rates[0]:.1%} without. "
        f"--lm-weight {best:g} skips this search."
    )
    return best
