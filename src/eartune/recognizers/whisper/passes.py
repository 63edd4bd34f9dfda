"""The encoder's and the decoder's pass over a batch, which a GPU's steps can replay as graphs.

A graph serves one shape, so those steps pad their batch up to one of a few.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.nn import functional

from eartune.recognizers.graphs import GraphedPass
from eartune.recognizers.whisper.attention import mask_of
from eartune.recognizers.whisper.encoder import FRAMES_PER_POSITION, run_encoder
from eartune.recognizers.whisper.padding import Padding, PaddingStore

GRAPHED_POSITIONS = (128, 256, 384, 512, 768, 1024, 1280)  # and the stock window
GRAPHED_TOKENS = (32, 64, 128, 256)  # and the longest label
MARGIN_FRAMES = FRAMES_PER_POSITION  # the cached window's convolutions read past its end


class WhisperPasses:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._encoder = GraphedPass(model.model.encoder, _encode)
        self._decoder = GraphedPass(model.model.decoder, _decode)

    def encode(
        self, features: Tensor, positions: Sequence[int], store: PaddingStore | None
    ) -> tuple[Tensor, Tensor | None, Padding | None]:
        """The states of windows of these lengths, and what the decoder needs to attend to them."""
        width, stock_width = max(positions), self._model.config.max_source_positions
        if self._encoder.is_on:
            width = _round_up(width, GRAPHED_POSITIONS, stock_width)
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
            width = _round_up(token_ids.shape[1], GRAPHED_TOKENS, decoder.max_target_positions)
            padded = functional.pad(token_ids, (0, width - token_ids.shape[1]))
            output = self._decoder.replay(padded, states, mask, *_tensors_of(padding))
        if output is None:
            output = run_decoder(decoder, token_ids, states, audio_mask=mask, padding=padding)
        return output


def run_decoder(
    decoder: Any, token_ids: Tensor, encoder_states: Tensor, **attention: Any
) -> Tensor:
    """The stock decoder's state after each token. `attention` reaches `attention.py`."""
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


def _round_up(length: int, steps: Sequence[int], limit: int) -> int:
    return min(next((step for step in steps if step >= length), limit), limit)
