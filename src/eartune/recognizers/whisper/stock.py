"""transformers' own layers, for a model that the lean pass doesn't cover, at any window."""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

from eartune.recognizers.whisper.lean import Memory
from eartune.recognizers.whisper.padding import Padding

ATTENTION_NAME = "eartune_sdpa"


def install_attention(model: Any) -> None:
    """Let the encoder's layers and the decoder take two more arguments.

    `padding` hides what pads a batch, and adds the cached window's keys. `recording` is a list that
    gains what each layer attends to in the audio.
    """
    layers = [layer.self_attn for layer in model.model.encoder.layers]
    layers += [layer.encoder_attn for layer in model.model.decoder.layers]
    for index, layer in enumerate(layers):
        layer.padding_index = index
    AttentionInterface.register(ATTENTION_NAME, _attend)
    AttentionMaskInterface.register(ATTENTION_NAME, AttentionMaskInterface()["sdpa"])
    model.set_attn_implementation(ATTENTION_NAME)


def encode(encoder: Any, hidden: Tensor, **attention: Any) -> Tensor:
    """The states of a group of embedded windows."""
    for layer in encoder.layers:
        hidden = layer(hidden, None, **attention)
    states: Tensor = encoder.layer_norm(hidden)
    return states


def decode(decoder: Any, token_ids: Tensor, encoder_states: Tensor, **attention: Any) -> Tensor:
    """The state after each token."""
    states: Tensor = decoder(token_ids, None, encoder_states, use_cache=False, **attention)[0]
    return states


class CachedDecoder:
    """Decodes one group, a prompt first and then a token at a time."""

    def __init__(self, decoder: Any, encoder_states: Tensor, padding: Padding | None) -> None:
        self._decoder, self._states, self._padding = decoder, encoder_states, padding
        self._cache: Any = None

    def __call__(self, token_ids: Tensor) -> Tensor:
        # By position: transformers renamed the cache argument within the versions we admit.
        states, self._cache = self._decoder(
            token_ids, None, self._states, self._cache, use_cache=True, padding=self._padding
        )[:2]
        last: Tensor = states[:, -1]
        return last

    def keep(self, slots: Tensor) -> None:
        self._cache.batch_select_indices(slots)
        self._states = self._states[slots]
        self._padding = self._padding and self._padding.of_clips(slots)


def _attend(
    layer: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    padding: Padding | None = None,
    recording: list[Memory] | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if recording is not None and not layer.is_causal:
        recording.append(Memory(key, value))
    if padding and not layer.is_causal:
        index = layer.padding_index
        key, value = (
            torch.cat([stored[index].to(own.dtype).expand(len(own), -1, -1, -1), own], dim=2)
            for stored, own in ((padding.keys, key), (padding.values, value))
        )
        mask = padding.bias[index].to(query.dtype)
    attended: tuple[Tensor, None] = AttentionInterface()["sdpa"](
        layer, query, key, value, mask, **options
    )
    return attended
