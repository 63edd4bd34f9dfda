"""Whisper's pass from samples to the decoder's states, at a window of any length.

It reads in the order of the pass: the window, the features, the encoder, the decoder, and the
attention that both use. A GPU's steps can replay the two passes as graphs. A graph serves one
shape, so those steps pad their batch up to one of a few.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface, AttentionMaskInterface

from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.devices import upload
from eartune.errors import EartuneError
from eartune.recognizers.cpu_speed import is_bf16_step
from eartune.recognizers.graphs import GraphedPass
from eartune.recognizers.protocol import Waveform
from eartune.recognizers.whisper.padding import Padding, PaddingStore

SAMPLES_PER_POSITION = 320  # a 10 ms hop, then a convolution of stride 2

DYNAMIC_RANGE_DECADES = 8.0
FRAMES_PER_POSITION = 2

GRAPHED_POSITIONS = (128, 256, 384, 512, 768, 1024, 1280)  # and the full window
GRAPHED_TOKENS = (32, 64, 128, 256)  # and the longest label
MARGIN_FRAMES = FRAMES_PER_POSITION  # the cached window's convolutions read past its end

ATTENTION_NAME = "eartune_sdpa"
MAX_SCORES = 16_000_000  # a layer's; beyond this, torch's fused kernel spares the memory
MAX_KEPT_POSITIONS = 500  # 10 s; a longer window's scores are computed again, not kept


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
        bucketed = _round_up(wanted, math.ceil(self.bucket_seconds * SAMPLE_RATE_HZ))
        return min(_round_up(bucketed, SAMPLES_PER_POSITION), self.max_samples)


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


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

    Only the first `positions` go past the convolutions. `attention` reaches `_attend`.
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


class WhisperPasses:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._encoder = GraphedPass(model.model.encoder, _encode)
        self._decoder = GraphedPass(model.model.decoder, _decode)

    def encode(
        self, features: Tensor, positions: Sequence[int], store: PaddingStore | None
    ) -> tuple[Tensor, Tensor | None, Padding | None]:
        """The states of windows of these lengths, and what the decoder needs to attend to them."""
        width, full_width = max(positions), self._model.config.max_source_positions
        if self._encoder.is_on:
            width = _graphed_width(width, GRAPHED_POSITIONS, full_width)
            frames = FRAMES_PER_POSITION * width + MARGIN_FRAMES
            features = functional.pad(features, (0, frames - features.shape[-1]))
        padding = store.after(positions, width) if store else None
        mask = None if padding else mask_of(positions, features.device, width)
        states = self._encoder.replay(features, mask, *_tensors_of(padding))
        if states is None:
            states = run_encoder(self._model.model.encoder, features, mask, width, padding=padding)
        return states, mask, padding

    def decode(
        self, token_ids: Tensor, states: Tensor, mask: Tensor | None, padding: Padding | None
    ) -> Tensor:
        """The decoder's state after each token, and maybe after some more that pad the rows."""
        decoder, output = self._model.model.decoder, None
        if self._decoder.is_on and not decoder.layerdrop:  # a graph would always skip the same
            width = _graphed_width(token_ids.shape[1], GRAPHED_TOKENS, decoder.max_target_positions)
            padded = functional.pad(token_ids, (0, width - token_ids.shape[1]))
            output = self._decoder.replay(padded, states, mask, *_tensors_of(padding))
        if output is None:
            output = run_decoder(decoder, token_ids, states, audio_mask=mask, padding=padding)
        return output


def run_decoder(
    decoder: Any, token_ids: Tensor, encoder_states: Tensor, **attention: Any
) -> Tensor:
    """The stock decoder's state after each token. `attention` reaches `_attend`."""
    output = decoder(token_ids, None, encoder_states, use_cache=False, **attention)
    states: Tensor = output.last_hidden_state
    return states


def _encode(encoder: Any, features: Tensor, mask: Tensor | None, *padding: Tensor) -> Tensor:
    width = (features.shape[-1] - MARGIN_FRAMES) // FRAMES_PER_POSITION
    return run_encoder(
        encoder, features, mask, width, padding=Padding(*padding) if padding else None
    )


def _decode(
    decoder: Any, token_ids: Tensor, states: Tensor, mask: Tensor | None, *padding: Tensor
) -> Tensor:
    """The stock decoder's pass, without its reading of the positions, which no graph can hold."""
    hidden = decoder.embed_tokens(token_ids) + decoder.embed_positions(token_ids)
    hidden = functional.dropout(hidden, decoder.dropout, decoder.training)
    own = Padding(*padding) if padding else None
    for layer in decoder.layers:
        hidden = layer(hidden, None, states, use_cache=False, audio_mask=mask, padding=own)
    output: Tensor = decoder.layer_norm(hidden)
    return output


def _tensors_of(padding: Padding | None) -> tuple[Tensor, ...]:
    return (padding.keys, padding.values, padding.bias) if padding else ()


def _graphed_width(length: int, steps: Sequence[int], limit: int) -> int:
    return min(next((step for step in steps if step >= length), limit), limit)


def install_attention(model: Any) -> None:
    """Let the encoder's layers and the decoder take three more arguments.

    `audio_mask` hides what pads a batch. `padding` does so too, and adds the cached window's keys.
    `recording` is a list that each layer which attends to audio adds its keys and values to.
    """
    layers = [layer.self_attn for layer in model.model.encoder.layers]
    layers += [layer.encoder_attn for layer in model.model.decoder.layers]
    for index, layer in enumerate(layers):
        layer.padding_index = index
    AttentionInterface.register(ATTENTION_NAME, _attend)
    AttentionMaskInterface.register(ATTENTION_NAME, AttentionMaskInterface()["sdpa"])
    model.set_attn_implementation(ATTENTION_NAME)


def pad_windows(encoder_states: Sequence[Tensor]) -> tuple[Tensor, Tensor | None]:
    """Each clip's states as one batch, and its `audio_mask` if their lengths differ."""
    padded = pad_sequence(list(encoder_states), batch_first=True)
    return padded, mask_of(
        [len(states) for states in encoder_states], padded.device, padded.shape[1]
    )


def mask_of(positions: Sequence[int], device: torch.device, width: int) -> Tensor | None:
    """The `audio_mask` for windows of these lengths, or None if they all fill the batch's width."""
    if set(positions) == {width}:
        return None
    is_audio = torch.arange(width) < torch.tensor(positions)[:, None]
    return upload(is_audio[:, None, None], device)


def _attend(
    layer: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    audio_mask: Tensor | None = None,
    padding: Padding | None = None,
    recording: list[tuple[Tensor, Tensor]] | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if not layer.is_causal:
        if recording is not None:
            recording.append((key[0], value[0]))
        if padding:
            key, value = padding.appended_to(layer.padding_index, key, value)
            mask = padding.bias[layer.padding_index].to(query.dtype)
        elif audio_mask is not None:
            mask = audio_mask
    is_plain = not (layer.is_causal or options["dropout"]) and (padding or mask is None)
    is_small = query.shape[:-1].numel() * key.shape[-2] <= MAX_SCORES
    if is_plain and is_small and is_bf16_step(query):
        if query.shape[-2] <= MAX_KEPT_POSITIONS:
            return _attend_unfused(query, key, value, mask), None
        return checkpoint(_attend_unfused, query, key, value, mask, use_reentrant=False), None
    stock = AttentionInterface()["sdpa"]
    attended: tuple[Tensor, None] = stock(layer, query, key, value, mask, **options)
    return attended


def _attend_unfused(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """The fused kernel gains nothing from bfloat16. Whisper has scaled the query already."""
    scores = query @ key.mT
    if bias is not None:
        scores += bias
    return (scores.softmax(dim=-1) @ value).transpose(1, 2)
