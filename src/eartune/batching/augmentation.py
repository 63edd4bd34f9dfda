"""Training-time changes to audio and features."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np
import soxr
import torch
from torch import Tensor

from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.devices import upload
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
        clips, bins, frames = features.shape
        is_masked = np.zeros((clips, bins, frames), bool)
        shares = np.zeros((clips, 1, frames), np.float32)  # of each value in its clip's mean
        for slot, own in enumerate(audio_frames):
            if rows and rows[slot] in self.spared_rows:
                continue
            audio = is_masked[slot, :, :own]  # the silent tail stays as it is, to mark the end
            shares[slot, :, :own] = 1 / max(audio.size, 1)
            for _ in range(MASKS_PER_AXIS):
                audio[self._span(audio.shape[0], FREQUENCY_MASK_SHARE), :] = True
                audio[:, self._span(audio.shape[1], TIME_MASK_SHARE)] = True
        means = (features * upload(shares, features.device)).sum(dim=(1, 2), keepdim=True)
        return torch.where(upload(is_masked, features.device), means.to(features.dtype), features)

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
