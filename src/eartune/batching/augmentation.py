"""Training-time changes to audio and features."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np
import soxr
import torch
from torch import Tensor

from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.recognizers.protocol import Waveform

MASKS_PER_AXIS = 2
FREQUENCY_MASK_SHARE = 1 / 3  # of the mel bins, at most, per mask, at strength 1
TIME_MASK_SHARE = 0.1  # of the clip, likewise


@dataclass(frozen=True)
class SpecAugment:
    """Blanks random bands and spans (Park et al., 2019); `strength` scales their widths.

    It runs in the training step, not in loader workers, so an annealed strength applies at once.
    """

    strength: float
    spared_rows: Container[int] = ()  # of the batch

    def __call__(
        self, features: Tensor, audio_frames: Sequence[int], rows: Sequence[int] | None = None
    ) -> Tensor:
        masked = features.clone()
        # By index: the views that iterating gives can't be written to if they need a gradient.
        for slot, frames in enumerate(audio_frames):
            if rows and rows[slot] in self.spared_rows:
                continue
            audio = masked[slot, :, :frames]  # the silent tail stays as it is, to mark the end
            fill = audio.mean()
            for _ in range(MASKS_PER_AXIS):
                audio[self._span(audio.shape[0], FREQUENCY_MASK_SHARE), :] = fill
                audio[:, self._span(audio.shape[1], TIME_MASK_SHARE)] = fill
        return masked

    def _span(self, length: int, max_share: float) -> slice:
        width_draw, start_draw = torch.rand(2).tolist()
        width = min(round(width_draw * max_share * self.strength * length), length)
        start = round(start_draw * (length - width))
        return slice(start, start + width)


def change_speed(waveform: Waveform, speed: float) -> Waveform:
    """Plays the clip `speed` times as fast, shifting its pitch as a tape would."""
    if speed == 1:
        return waveform
    return np.asarray(soxr.resample(waveform, SAMPLE_RATE_HZ * speed, SAMPLE_RATE_HZ), np.float32)
