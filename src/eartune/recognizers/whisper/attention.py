"""Torch's attention, for windows shorter than the stock one and for a CPU's bfloat16 steps."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface, AttentionMaskInterface

from eartune.gpu import upload
from eartune.recognizers.cpu_speed import is_bf16_step
from eartune.recognizers.whisper.padding import Padding

NAME = "eartune_sdpa"
MAX_SCORES = 16_000_000  # a layer's; beyond this, torch's fused kernel spares the memory
MAX_KEPT_POSITIONS = 500  # 10 s; a longer window's scores are computed again, not kept


def install_attention(model: Any) -> None:
    """Let the encoder's layers and the decoder take three more arguments.

    `audio_mask` hides what pads a batch. `padding` does so too, and adds the cached window's keys.
    `recording` is a list that each layer which attends to audio adds its keys and values to.
    """
    layers = [layer.self_attn for layer in model.model.encoder.layers]
    layers += [layer.encoder_attn for layer in model.model.decoder.layers]
    for index, layer in enumerate(layers):
        layer.padding_index = index
    AttentionInterface.register(NAME, _attend)
    AttentionMaskInterface.register(NAME, AttentionMaskInterface()["sdpa"])
    model.set_attn_implementation(NAME)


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
