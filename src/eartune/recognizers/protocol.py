"""What passes between eartune and a speech model: audio, labels, losses and transcripts."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

Waveform = NDArray[np.float32]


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
    channel: int | None = field(default=None, kw_only=True)  # from 0, if they are heard apart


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
    words: Sequence[Word] = ()  # if they were asked for, with times from the clip's start

    def moved(self, seconds: float) -> "Transcript":
        """With its words so much later."""
        words = [
            replace(word, start=round(word.start + seconds, 3), end=round(word.end + seconds, 3))
            for word in self.words
        ]
        return replace(self, words=words)

    def word_places(self) -> list[int]:
        """Where in the text each word begins."""
        places, read = [], 0
        for word in self.words:
            found = self.text.find(word.text, read)
            places.append(read if found < 0 else found)
            read = read if found < 0 else found + len(word.text)
        return places


@dataclass(frozen=True)
class Taught:
    """What a model's training labels ask of whatever decodes with it."""

    # Those that its base model's decoding bans. None is all, where the labels are not known.
    allowed_tokens: tuple[int, ...] | None = ()
    longest_label_tokens: int = 0

    def allows(self, token_id: int) -> bool:
        return self.allowed_tokens is None or token_id in self.allowed_tokens
