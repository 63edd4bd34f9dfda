"""Whisper's front end and encoder at any window up to the stock one."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from eartune.gpu import upload
from eartune.recognizers.protocol import Waveform

DYNAMIC_RANGE_DECADES = 8.0
FRAMES_PER_POSITION = 2


def log_mel(
    waveforms: Sequence[Waveform], window_samples: int, extractor: Any, device: torch.device
) -> Tensor:
    """The stock feature extractor's output, batched on the device and only as long as asked."""
    padded = torch.zeros(len(waveforms), window_samples)
    for row, waveform in zip(padded, waveforms, strict=True):
        row[: len(waveform)] = torch.from_numpy(waveform)
    # Half precision flushes quiet bands to zero before the logarithm.
    with torch.autocast(device.type, enabled=False):
        taper = torch.hann_window(extractor.n_fft, device=device)
        spectrum = torch.stft(
            upload(padded, device),
            extractor.n_fft,
            extractor.hop_length,
            window=taper,
            return_complex=True,
        )[..., :-1]
        filters = upload(torch.from_numpy(extractor.mel_filters).float(), device)
        power = spectrum.real.square() + spectrum.imag.square()
        decades = (filters.T @ power).clamp(min=1e-10).log10()
        floor = decades.amax(dim=(1, 2), keepdim=True) - DYNAMIC_RANGE_DECADES
        return (torch.maximum(decades, floor) + 4.0) / 4.0


def run_encoder(
    encoder: Any,
    features: Tensor,
    audio_mask: Tensor | None = None,
    positions: int | None = None,
    **attention: Any,
) -> Tensor:
    """Encode a window of any length, where the stock encoder insists on 30 s.

    Only the first `positions` go past the convolutions. `attention` reaches `attention.py`.
    """
    hidden = functional.gelu(encoder.conv1(features.to(encoder.layer_norm.weight.dtype)))
    hidden = functional.gelu(encoder.conv2(hidden))[..., :positions].transpose(1, 2).contiguous()
    hidden = hidden + encoder.embed_positions.weight[: hidden.shape[1]]
    hidden = functional.dropout(hidden, encoder.dropout, encoder.training)
    for layer in encoder.layers:
        hidden = layer(hidden, audio_mask, **attention)
    states: Tensor = encoder.layer_norm(hidden)
    return states


def cast_norm_outputs_once(model: nn.Module) -> None:
    """Under a GPU's autocast a norm gives float32, of which each projection keeps its own copy.

    In Whisper only projections read a norm's output, so one cast serves them all.
    """
    for layer in model.modules():
        if type(layer) is nn.LayerNorm:
            layer.__class__ = CastingLayerNorm


class CastingLayerNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        output = super().forward(input)
        if output.is_cpu or not torch.is_autocast_enabled(output.device.type):
            return output
        return output.to(torch.get_autocast_dtype(output.device.type))
