"""The clock and the count of arithmetic, which are the same for both contenders."""

import json
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

# Multiplying and adding are two operations. A frozen weight is met going forward and once going
# back; attention's two products each have two gradients.
FLOP_PER_WEIGHT = 2 * 2
FLOP_PER_ATTENTION_PAIR = 2 * 2 * 3


class Meter:
    """Each lap runs from the end of the one before, so that loading and saving count too.

    The arithmetic is that of Whisper's layers and output projection, without the adapter's.
    """

    def __init__(self, model: Any) -> None:
        self._config = model.config
        self._laps: list[dict[str, float]] = []
        self._flop = 0
        self._frames = 0  # of the encoder's states that the decoder attends to
        self._in_half = False
        self._lap_start = time.perf_counter()
        model.proj_out.register_forward_pre_hook(self._count_logits)

    def watch_stock_passes(self, model: Any) -> None:
        encoder, decoder = model.model.encoder, model.model.decoder
        encoder.register_forward_hook(lambda _, __, output: self._count_encoder(output[0]))
        decoder.register_forward_hook(lambda _, __, output: self._count_decoder(output[0]))

    def watch_passes(self, passes: Any) -> None:
        """For eartune's, where a hook would make it take transformers' slower pass."""
        encode, decode = passes.encode, passes.decode

        def counted_encode(*inputs: Any) -> Any:
            for states, _ in (groups := encode(*inputs)):
                self._count_encoder(states)
            return groups

        def counted_decode(token_ids: Any, audio: list[Tensor], paddings: Any) -> Any:
            groups = decode(token_ids, audio, paddings)
            for states, heard in zip(groups, audio, strict=True):
                self._frames = heard.shape[1]
                self._count_decoder(states)
            return groups

        passes.encode, passes.decode = counted_encode, counted_decode

    def start(self) -> None:
        self._lap()
        self._laps.clear()

    def step_ended(self) -> None:
        self._lap(flop=self._flop, half=self._in_half)

    def validation_ended(self, wer: float) -> None:
        self._lap(wer=wer)

    def write(self, path: Path) -> None:
        gpu_bytes = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else None
        path.write_text(json.dumps({"laps": self._laps, "gpu_bytes": gpu_bytes}))

    def _lap(self, **facts: float) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        now = time.perf_counter()
        self._laps.append({"seconds": now - self._lap_start, **facts})
        self._lap_start, self._flop = now, 0

    def _count_encoder(self, states: Tensor) -> None:
        (clips, frames, width), layers = states.shape, self._config.encoder_layers
        self._frames = frames
        weights = width * (4 * width + 2 * self._config.encoder_ffn_dim)
        self._count(layers * clips * frames * weights, layers * clips * frames * frames * width)

    def _count_decoder(self, states: Tensor) -> None:
        (clips, tokens, width), layers = states.shape, self._config.decoder_layers
        per_token = width * (6 * width + 2 * self._config.decoder_ffn_dim)
        self._count(
            layers * clips * (tokens * per_token + self._frames * 2 * width * width),
            layers * clips * tokens * (tokens + self._frames) * width,
        )

    def _count_logits(self, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self._in_half = torch.is_autocast_enabled(inputs[0].device.type)
        self._count(inputs[0].numel() * self._config.vocab_size, 0)

    def _count(self, weights: int, attention_pairs: int) -> None:
        if torch.is_grad_enabled():  # recording the cached window's padding is no step
            self._flop += FLOP_PER_WEIGHT * weights + FLOP_PER_ATTENTION_PAIR * attention_pairs
