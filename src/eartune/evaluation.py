"""Decoding and counting, batch by batch. Only texts and counts are kept."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, cast

import torch

from eartune.audio import SAMPLE_RATE_HZ
from eartune.batching.loading import AudioBatch
from eartune.corpora import Utterance
from eartune.recognizers import Listener, Recognizer
from eartune.recognizers.protocol import translates_into
from eartune.scoring import (
    Normalizer,
    Score,
    ScoredClip,
    for_language,
    has_case_or_punctuation,
    score_clip,
    total_score,
    unnormalized_wer,
)
from eartune.scoring.metrics import Metric

# What a score or a validation holds already, so that no metric of the user's may be called.
BUILT_IN_FIGURES = {field.name for field in fields(Score)} | {
    *("runaways", "unnormalized_wer", "wer_low", "wer_high", "loss", "token_accuracy"),
    *("blank", "forgetting", "step", "split"),
}


@dataclass(frozen=True)
class Prediction(ScoredClip):
    runaway: bool
    audio: str
    start: float
    duration: float
    columns: dict[str, str] = field(default_factory=dict)  # the manifest's others, to analyse by

    @classmethod
    def of(
        cls, utterance: Utterance, text: str, runaway: bool, normalizer: Normalizer
    ) -> "Prediction":
        return cls(
            **asdict(score_clip(utterance.id, utterance.speaker, utterance.text, text, normalizer)),
            runaway=runaway,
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

    def add(self, other: "Evaluation") -> None:
        self.predictions += other.predictions
        self.loss_total += other.loss_total
        self.tokens += other.tokens
        self.correct_tokens += other.correct_tokens

    def over_all_ranks(self) -> "Evaluation":
        whole = Evaluation()
        for part in gather_from_ranks(self):
            whole.add(part)
        whole.predictions.sort(key=lambda prediction: prediction.id)
        return whole

    def score(self, normalizer: Normalizer, metrics: Sequence[Metric] = ()) -> dict[str, Any]:
        """The error rates with their counts, and the user's own metrics."""
        score = total_score(self.predictions, normalizer.name).to_json()
        score["runaways"] = sum(prediction.runaway for prediction in self.predictions)
        if has_case_or_punctuation(prediction.reference for prediction in self.predictions):
            score["unnormalized_wer"] = unnormalized_wer(self.predictions)
        return score | {metric.name: metric(self.predictions, normalizer) for metric in metrics}

    def to_log(self, normalizer: Normalizer, metrics: Sequence[Metric] = ()) -> dict[str, float]:
        """The score's numbers and the teacher-forced ones, as they are logged."""
        score = self.score(normalizer, metrics)
        score["wer_low"], score["wer_high"] = score.pop("wer_interval")
        for constant in ("normalizer", "utterances"):
            del score[constant]
        if self.tokens:
            score["loss"] = self.loss_total / self.tokens
            score["token_accuracy"] = self.correct_tokens / self.tokens
        return score


def is_mostly_blank(clips: Sequence[ScoredClip]) -> bool:
    """Whether the hypotheses are under half as long as the references, as a new CTC head's are."""
    return 2 * sum(len(c.hypothesis) for c in clips) < sum(len(c.reference) for c in clips)


@torch.no_grad()
def evaluate_batch(
    recognizer: Listener[Any],
    batch: AudioBatch,
    normalizer: Normalizer,
    *,
    stock_window: bool = False,
    with_loss: bool = False,
) -> Evaluation:
    """Decode and score a batch. A long clip is decoded in pieces; an unreadable one is silence."""
    piece_samples = int(recognizer.limits.max_seconds * SAMPLE_RATE_HZ)
    pieces = [
        (clip, clip.waveform[start : start + piece_samples])
        for clip in batch.clips
        for start in range(0, len(clip.waveform), piece_samples)
    ]
    encoded = recognizer.encode(
        [waveform for _, waveform in pieces],
        [clip.language for clip, _ in pieces],
        stock_window=stock_window,
    )
    transcripts = list(zip(pieces, recognizer.transcribe(encoded), strict=True))

    evaluation = Evaluation()
    for clip in batch.clips:
        own = [transcript for (owner, _), transcript in transcripts if owner is clip]
        text = " ".join(transcript.text for transcript in own)
        runaway = any(transcript.runaway for transcript in own)
        normalize = for_language(normalizer, translates_into(recognizer) or clip.language)
        evaluation.predictions.append(Prediction.of(clip.utterance, text, runaway, normalize))
    if with_loss and pieces:
        labels = [c.label if len(piece) == len(c.waveform) else None for c, piece in pieces]
        loss = cast(Recognizer[Any], recognizer).loss(encoded, labels)
        evaluation.add(Evaluation([], float(loss.total), loss.tokens, int(loss.correct_tokens)))
    return evaluation


def gather_from_ranks(value: Any) -> Sequence[Any]:
    if not torch.distributed.is_initialized():
        return [value]
    values: list[Any] = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value)
    return values
