"""Decoding and counting, batch by batch, with weights that are kept apart from training's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields, replace
from functools import partial
from typing import Any, cast

import torch
from torch import nn

from eartune.adapters.half_precision import MergedWeights
from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.audio.pauses import pieces_of
from eartune.batching.buckets import BatchSize, evaluation_batches
from eartune.batching.clip_set import Clip, ClipSet
from eartune.batching.loading import AudioBatch, BatchPlan, PlannedBatches
from eartune.console import ShowProgress
from eartune.corpora import Problem, Utterance
from eartune.recognizers import BaseRecognizer
from eartune.recognizers.base import BaseListener
from eartune.recognizers.fallback import Decode, decode_with_fallback, mend_loops
from eartune.recognizers.protocol import Transcript
from eartune.scoring import Normalizer, Score, ScoredClip, figures_of, score_clip
from eartune.scoring.metrics import Metric

# What a score or a validation holds already, so that no metric of the user's may be called.
BUILT_IN_FIGURES = {field.name for field in fields(Score)} | {
    *("runaways", "unnormalized_wer", "wer_low", "wer_high", "loss", "token_accuracy"),
    *("blank", "forgetting", "step", "split"),
}
PIECES_AT_A_TIME = 16


@dataclass(frozen=True)
class Prediction(ScoredClip):
    audio: str
    start: float
    duration: float
    columns: dict[str, str] = field(default_factory=dict)  # the manifest's others, to analyse by

    @classmethod
    def of(
        cls, utterance: Utterance, heard: Transcript, normalizer: Normalizer, language: str
    ) -> "Prediction":
        """`language` is that of the texts."""
        texts = utterance.text, heard.text
        scored = score_clip(utterance.id, utterance.speaker, *texts, normalizer, language)
        return cls(
            **asdict(replace(scored, runaway=heard.runaway)),
            audio=utterance.audio,
            start=utterance.start,
            duration=utterance.duration,
            columns=dict(utterance.columns)
            | ({"language": utterance.language} if utterance.language else {}),
        )


@dataclass
class Evaluation:
    predictions: list[Prediction] = field(default_factory=list)
    loss_total: float = 0.0
    tokens: int = 0
    correct_tokens: int = 0
    problems: list[Problem] = field(default_factory=list)  # clips that could not be read

    def add(self, other: "Evaluation") -> None:
        self.predictions += other.predictions
        self.loss_total += other.loss_total
        self.tokens += other.tokens
        self.correct_tokens += other.correct_tokens
        self.problems += other.problems

    def over_all_ranks(self) -> "Evaluation":
        whole = Evaluation()
        for part in gather_from_ranks(self):
            whole.add(part)
        whole.predictions.sort(key=lambda prediction: prediction.id)
        return whole

    def score(self, normalizer: Normalizer, metrics: Sequence[Metric] = ()) -> dict[str, Any]:
        """The error rates with their counts, and the user's own metrics."""
        score = figures_of(self.predictions, normalizer)
        return score | {metric.name: metric(self.predictions, normalizer) for metric in metrics}

    def to_log(self, normalizer: Normalizer, metrics: Sequence[Metric] = ()) -> dict[str, float]:
        """The score's numbers and the teacher-forced ones, as they are logged."""
        score = self.score(normalizer, metrics)
        score["wer_low"], score["wer_high"] = score.pop("wer_interval") or (None, None)
        for constant in ("normalizer", "utterances"):
            del score[constant]
        if self.tokens:
            score["loss"] = self.loss_total / self.tokens
            score["token_accuracy"] = self.correct_tokens / self.tokens
        return {name: value for name, value in score.items() if value is not None}


class ScoringWeights:
    """A snapshot of the model's present weights, with the adapter merged.

    What the recogniser derives from them stays with them, so scoring leaves nothing in training.
    """

    def __init__(
        self, recognizer: BaseRecognizer[Any], model: nn.Module, half_type: torch.dtype | None
    ) -> None:
        self._recognizer = recognizer
        self._merged = MergedWeights(model, half_type or torch.float32)
        self._derived = None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        trainings_own = self._recognizer.swap_derived(self._derived)
        try:
            with self._merged.in_use():
                yield
        finally:
            self._derived = self._recognizer.swap_derived(trainings_own)


def is_mostly_blank(clips: Sequence[ScoredClip]) -> bool:
    """Whether the hypotheses are under half as long as the references, as a new CTC head's are."""
    return 2 * sum(len(c.hypothesis) for c in clips) < sum(len(c.reference) for c in clips)


@torch.no_grad()
def evaluate_batch(
    recognizer: BaseListener[Any],
    batch: AudioBatch,
    normalizer: Normalizer,
    *,
    with_loss: bool = False,
    fallback: bool = False,
) -> Evaluation:
    """Decode and score a batch. A clip that is longer than the window is cut at its pauses.

    With `fallback`, a clip on which the model loops is decoded again, as `transcribe` does.
    """
    encode = recognizer.encode_at_full_window if batch.full_window else recognizer.encode
    max_samples = recognizer.limits.max_seconds * SAMPLE_RATE_HZ
    whole = [clip for clip in batch.clips if 0 < len(clip.waveform) <= max_samples]
    encoded = encode([clip.waveform for clip in whole], [clip.language for clip in whole])
    heard = dict(zip(map(id, whole), recognizer.transcribe(encoded), strict=True))

    evaluation = Evaluation(problems=list(batch.problems))
    for clip in batch.clips:
        again = partial(
            recognizer.transcribe_clips, language=clip.language, full_window=batch.full_window
        )
        if not (transcript := heard.get(id(clip))):
            in_pieces = partial(decode_with_fallback, again) if fallback else again
            transcript = _transcribe_in_pieces(in_pieces, clip, recognizer.limits.max_seconds)
        elif fallback:
            transcript = mend_loops(again, clip.waveform, transcript)
        language = recognizer.translates_into or clip.language
        evaluation.predictions.append(
            Prediction.of(clip.utterance, transcript, normalizer, language)
        )
    if with_loss and whole:
        loss = cast(BaseRecognizer[Any], recognizer).loss(encoded, [clip.label for clip in whole])
        evaluation.add(Evaluation([], float(loss.total), loss.tokens, int(loss.correct_tokens)))
    return evaluation


def decode_clips(
    listener: BaseListener[Any],
    clips: ClipSet,
    normalizer: Normalizer,
    batch_size: int,
    progress: ShowProgress = lambda *_: None,
    title: str = "scoring",
    fallback: bool = False,
) -> Evaluation:
    """Every clip's prediction, at the listener's own window, in order of their ids."""
    dataset, evaluation = PlannedBatches([clips]), Evaluation()
    for indices in evaluation_batches(clips.durations_seconds, BatchSize(batch_size)):
        batch = dataset[BatchPlan(corpus=0, clips=indices)]
        evaluation.add(evaluate_batch(listener, batch, normalizer, fallback=fallback))
        progress(title, len(evaluation.predictions), len(clips))
    evaluation.predictions.sort(key=lambda prediction: prediction.id)
    return evaluation


def _transcribe_in_pieces(decode: Decode, clip: Clip, max_seconds: float) -> Transcript:
    audio = clip.waveform
    spans = pieces_of(audio, max_seconds) if len(audio) else []
    pieces = [audio[round(a * SAMPLE_RATE_HZ) : round(b * SAMPLE_RATE_HZ)] for a, b in spans]
    heard: list[Transcript] = []
    for first in range(0, len(pieces), PIECES_AT_A_TIME):
        heard += decode(pieces[first : first + PIECES_AT_A_TIME])
    text = " ".join(transcript.text for transcript in heard if transcript.text)
    return Transcript(text, runaway=any(transcript.runaway for transcript in heard))


def gather_from_ranks(value: Any) -> Sequence[Any]:
    if not torch.distributed.is_initialized():
        return [value]
    values: list[Any] = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value)
    return values
