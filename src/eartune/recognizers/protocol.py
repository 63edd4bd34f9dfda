"""What scoring, transcribing and training need from a speech model."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel

from eartune.corpora import ModelLimits

Waveform = NDArray[np.float32]
Encoded = TypeVar("Encoded")


class FeatureAugmentation(Protocol):
    def __call__(
        self, features: Tensor, audio_frames: Sequence[int], rows: Sequence[int] | None = None
    ) -> Tensor:
        """Change features of the shape (clips, channels, frames).

        `audio_frames` are each clip's frames of real audio. `rows` are the clips' places in their
        batch, by which replayed ones are left as they are.
        """


@dataclass(frozen=True)
class Segment:
    start: float  # seconds
    end: float
    text: str


@dataclass(frozen=True)
class Word(Segment):
    confidence: float  # from 0 to 1: the geometric mean of its tokens' probabilities


@dataclass(frozen=True)
class WordedSegment(Segment):
    words: Sequence[Word]


Label = str | tuple[Segment, ...]  # the second kind teaches timestamps too


class Guide(str):
    """A label that is followed but not taught. Its clip only gives `TokenLoss.guided_logits`."""


@dataclass(frozen=True)
class TokenLoss:
    """Sums rather than means, so that batches and ranks add up with each token weighing one."""

    total: Tensor
    tokens: int
    correct_tokens: Tensor
    logits: Tensor | None = None  # a row for each token or frame, for a loss term of the user's
    guided_logits: Sequence[Tensor] = ()  # the same, for each clip whose label is a Guide


@dataclass(frozen=True)
class Transcript:
    text: str
    runaway: bool  # decoding was cut off because it did not end


@dataclass(frozen=True)
class Taught:
    """What a model's training labels ask of whatever decodes with it."""

    # Those that its base model's decoding bans. None is all, where the labels are not known.
    allowed_tokens: tuple[int, ...] | None = ()
    longest_label_tokens: int = 0

    def allows(self, token_id: int) -> bool:
        return self.allowed_tokens is None or token_id in self.allowed_tokens


class Listener(Protocol[Encoded]):
    """A model that decodes. No clip's result may depend on which other clips share its batch."""

    name: str
    language: str | None  # the one that its checkpoint was made for, if that names one
    takes_language: bool  # whether it has to be told which language is spoken
    beams: int  # 1 is greedy
    passage_seconds: float  # how much of a recording `find_segments` takes at a time

    @property
    def limits(self) -> ModelLimits: ...

    def resolve_language(self, language: str) -> str:
        """The model's own code for a language, or an error that says what to use."""

    def language_chances(self, waveforms: Sequence[Waveform]) -> list[dict[str, float]]:
        """For each clip, how likely each of the model's languages is. Empty if it takes none."""

    def detect_language(self, waveforms: Sequence[Waveform]) -> str | None:
        """None from a model that takes no language."""

    def encode(
        self,
        waveforms: Sequence[Waveform],
        languages: Sequence[str],
        *,
        stock_window: bool = False,
        augment: FeatureAugmentation | None = None,
    ) -> Encoded: ...

    def transcribe(self, encoded: Encoded) -> list[Transcript]: ...

    def find_segments(self, passage: Waveform, language: str) -> list[Segment]:
        """What is said when, in audio that may be longer than a clip."""


class WordListener(Listener[Encoded], Protocol[Encoded]):
    """A listener that also tells when each word was said, and can favour some."""

    def hear_words(self, clips: Sequence[Waveform], language: str) -> list[list[Word]]:
        """The words of clips that each fit the window. One on which decoding loops has none."""

    def find_worded_segments(self, passage: Waveform, language: str) -> list[WordedSegment]:
        """What `find_segments` finds, with the words of each."""

    def favour(self, terms: Sequence[str]) -> None:
        """From now on, prefer these words and phrases where the audio allows them."""


class Recognizer(Listener[Encoded], Protocol[Encoded]):
    """A model that can also be trained.

    Three more attributes are optional. `prefers_lower_case = True` asks for labels in lower case,
    by the rules of their language. `takes_half_weights = True` lets mixed precision hold the
    frozen weights in a half type and score with the adapter merged. `trains_on_mps = False` sends
    a run on an Apple GPU to the CPU.
    """

    model: PreTrainedModel
    revision: str | None
    fingerprint: str  # of the pretrained weights
    projections: Sequence[str]  # attention and feed-forward layers, the default adapter targets
    new_modules: Sequence[str]  # made for this corpus, so trained and saved whole
    has_blank_head: bool
    taught: Taught
    prefers_sentence_case: bool
    learns_timestamps: bool

    @property
    def bucket_seconds(self) -> float:
        """Clips whose lengths round up to the same multiple of this cost the same."""

    @property
    def fits_window(self) -> bool:
        """Whether `stock_window` makes a difference."""

    def meet_labels(self, texts: Iterable[str]) -> None:
        """Called once before training, with every label. An empty one is that of silence."""

    def as_before_training(self) -> AbstractContextManager[None]:
        """A context in which it decodes as it did before `meet_labels`."""

    def loss(
        self, encoded: Encoded, labels: Sequence[Label | None], label_smoothing: float = 0.0
    ) -> TokenLoss:
        """Teacher-forced loss. A clip whose label is None or over the limit adds nothing."""

    def save_processor(self, folder: Path) -> None:
        """Write what a whole model, or an adapter with `new_modules`, needs beside its weights."""

    def load_vocabulary(self, adapter_folder: Path) -> None:
        """Take on the vocabulary that an adapter brings, if it brings one."""


def translates_into(listener: Listener[Any]) -> str | None:
    """The language that a model writes whatever it hears; None for one that transcribes."""
    return "en" if getattr(listener, "task", None) == "translate" else None
