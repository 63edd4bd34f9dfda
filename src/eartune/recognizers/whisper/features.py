"""From samples to what Whisper's encoder layers take, at a window of any length."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.devices import upload
from eartune.errors import EartuneError
from eartune.recognizers.protocol import Waveform

SAMPLES_PER_POSITION = 320  # a 10 ms hop, then a convolution of stride 2
DYNAMIC_RANGE_DECADES = 8.0


@dataclass(frozen=True)
class WindowLengths:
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
        bucketed = round_up(wanted, math.ceil(self.bucket_seconds * SAMPLE_RATE_HZ))
        return min(round_up(bucketed, SAMPLES_PER_POSITION), self.max_samples)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def log_mel(
    waveforms: Sequence[Waveform], window_samples: int, extractor: Any, device: torch.device
) -> Tensor:
    """The stock feature extractor's output, batched on the device and only as long as asked."""
    padded = np.zeros((len(waveforms), window_samples), np.float32)
    for row, waveform in zip(padded, waveforms, strict=True):
        row[: len(waveform)] = waveform
    # Half precision flushes quiet bands to zero before the logarithm.
    with torch.autocast(device.type, enabled=False):
        spectrum = torch.stft(
            upload(padded, device),
            extractor.n_fft,
            extractor.hop_length,
            window=torch.hann_window(extractor.n_fft, device=device),
            return_complex=True,
        )[..., :-1]
        filters = upload(extractor.mel_filters.astype(np.float32), device)
        power = spectrum.real.square().addcmul_(spectrum.imag, spectrum.imag)
        decades = (filters.T @ power).clamp_(min=1e-10).log10_()
        floor = decades.amax(dim=(1, 2), keepdim=True) - DYNAMIC_RANGE_DECADES
        return (torch.maximum(decades, floor) + 4.0) / 4.0


def embed_audio(encoder: Any, features: Tensor, first: int | None = None, last: int = 0) -> Tensor:
    """The encoder's convolutions and positions, where the stock encoder insists on 30 s.

    Args:
        encoder: transformers' own.
        features: By clip, mel bin and frame.
        first: How many positions to keep from the start. By default, all.
        last: How many to keep from the end too. They are placed at the end of the full window.
    """

    def kept(rows: Tensor) -> Tensor:
        start = rows[..., : first or hidden.shape[-1], :]
        return torch.cat([start, rows[..., -last:, :]], dim=-2) if last else start

    hidden = functional.gelu(encoder.conv1(features.to(encoder.layer_norm.weight.dtype)))
    hidden = functional.gelu(encoder.conv2(hidden))
    embedded = kept(hidden.mT).contiguous() + kept(encoder.embed_positions.weight)
    return functional.dropout(embedded, encoder.dropout, encoder.training)
