"""How much audio Whisper's encoder sees for a clip."""

import math
from dataclasses import dataclass

from eartune.audio import SAMPLE_RATE_HZ
from eartune.errors import EartuneError

SAMPLES_PER_POSITION = 320  # a 10 ms hop, then a convolution of stride 2


@dataclass(frozen=True)
class FittedWindow:
    """The clip plus a tail of silence, rounded up to a bucket: a function of that clip alone."""

    tail_seconds: float
    bucket_seconds: float
    max_samples: int
    min_samples: int = 1

    def __post_init__(self) -> None:
        if self.tail_seconds < 0 or self.bucket_seconds <= 0:
            raise EartuneError(
                f"model.tail_seconds={self.tail_seconds} must be 0 or more, and "
                f"model.bucket_seconds={self.bucket_seconds} must be above 0."
            )

    def samples(self, clip_samples: int) -> int:
        wanted = max(clip_samples + round(self.tail_seconds * SAMPLE_RATE_HZ), self.min_samples)
        bucketed = _round_up(wanted, math.ceil(self.bucket_seconds * SAMPLE_RATE_HZ))
        return min(_round_up(bucketed, SAMPLES_PER_POSITION), self.max_samples)


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
