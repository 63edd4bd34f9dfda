"""Decoding and counting, batch by batch. Only texts and counts are kept."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, cast

import torch

from eartune.audio import SAMPLE_RATE_HZ
from eartune.batching.loading import AudioBatch
from eartune.corpora import Utterance
from eartune.pauses import pieces_of
from eartune.recognizers import Listener, Recognizer, Transcript
from eartune.recognizers.protocol import Waveform, translates_into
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
    """Decode and score a batch. A clip that is longer than the window is cut at its pauses."""
    max_samples = recognizer.limits.max_seconds * SAMPLE_RATE_HZ
    whole = [clip for clip in batch.clips if 0 < len(clip.waveform) <= max_samples]
    encoded = recognizer.encode(
        [clip.waveform for clip in whole],
        [clip.language for clip in whole],
        stock_window=stock_window,
    )
    heard = dict(zip(map(id, whole), recognizer.transcribe(encoded), strict=True))

    evaluation = Evaluation()
    for clip in batch.clips:
        transcript = heard.get(id(clip)) or _transcribe_in_pieces(
            recognizer, clip.waveform, clip.language, stock_window
        )
        language = translates_into(recognizer) or clip.language
        evaluation.predictions.append(
            Prediction.of(clip.utterance, transcript, normalizer, language)
        )
    if with_loss and whole:
        loss = cast(Recognizer[Any], recognizer).loss(encoded, [clip.label for clip in whole])
        evaluation.add(Evaluation([], float(loss.total), loss.tokens, int(loss.correct_tokens)))
    return evaluation


def _transcribe_in_pieces(
    recognizer: Listener[Any], audio: Waveform, language: str, stock_window: bool
) -> Transcript:
    spans = pieces_of(audio, recognizer.limits.max_seconds) if len(audio) else []
    pieces = [audio[round(a * SAMPLE_RATE_HZ) : round(b * SAMPLE_RATE_HZ)] for a, b in spans]
    heard: list[Transcript] = []
    for first in range(0, len(pieces), PIECES_AT_A_TIME):
        batch = pieces[first : first + PIECES_AT_A_TIME]
        encoded = recognizer.encode(batch, [language] * len(batch), stock_window=stock_window)
        heard += recognizer.transcribe(encoded)
    text = " ".join(transcript.text for transcript in heard if transcript.text)
    return Transcript(text, runaway=any(transcript.runaway for transcript in heard))


def gather_from_ranks(value: Any) -> Sequence[Any]:
    if not torch.distributed.is_initialized():
        return [value]
    values: list[Any] = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value)
    return values
