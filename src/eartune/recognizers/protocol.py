"""What the training loop needs from a speech model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel

from eartune.corpora import ModelLimits

Waveform = NDArray[np.float32]
# Takes (clips, mel bins, frames) and each clip's frames of real audio; returns the same shape.
FeatureAugmentation = Callable[[Tensor, Sequence[int]], Tensor]
Encoded = TypeVar("Encoded")


@dataclass(frozen=True)
class TokenLoss:
    """Sums rather than means, so that batches and ranks add up with each token weighing one."""

    total: Tensor
    tokens: int
    correct_tokens: Tensor


@dataclass(frozen=True)
class Transcript:
    text: str
    runaway: bool  # decoding was cut off because it did not end


class Recognizer(Protocol[Encoded]):
    """No clip's result may depend on which other clips share its batch."""

    model: PreTrainedModel
    name: str
    revision: str | None
    projections: Sequence[str]  # attention and feed-forward layers, the default adapter targets
    prefers_sentence_case: bool

    @property
    def limits(self) -> ModelLimits: ...

    @property
    def bucket_seconds(self) -> float:
        """Clips whose lengths round up to the same multiple of this cost the same."""

    @property
    def fits_window(self) -> bool:
        """Whether `stock_window` makes a difference."""

    def resolve_language(self, language: str) -> str:
        """The model's own code for a language, or an error that says what to use."""

    def detect_language(self, waveforms: Sequence[Waveform]) -> str: ...

    def encode(
        self,
        waveforms: Sequence[Waveform],
        languages: Sequence[str],
        *,
        stock_window: bool = False,
        augment: FeatureAugmentation | None = None,
    ) -> Encoded: ...

    def loss(
        self, encoded: Encoded, labels: Sequence[str | None], label_smoothing: float = 0.0
    ) -> TokenLoss:
        """Teacher-forced loss. A clip whose label is None or over the limit adds nothing."""

    def transcribe(self, encoded: Encoded) -> list[Transcript]: ...

    def save_processor(self, folder: Path) -> None:
        """Write what a whole saved model needs beside its weights."""
