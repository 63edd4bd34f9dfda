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
        self._in_half = False
        self._lap_start = time.perf_counter()
        for layer in model.model.encoder.layers:
            layer.register_forward_pre_hook(self._count_encoder_layer)
        for layer in model.model.decoder.layers:
            layer.register_forward_pre_hook(self._count_decoder_layer, with_kwargs=True)
        model.proj_out.register_forward_pre_hook(self._count_logits)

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

    def _count_encoder_layer(self, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        clips, frames, width = inputs[0].shape
        weights = width * (4 * width + 2 * self._config.encoder_ffn_dim)
        self._count(clips * frames * weights, clips * frames * frames * width)

    def _count_decoder_layer(
        self, _: nn.Module, inputs: tuple[Tensor, ...], named: dict[str, Any]
    ) -> None:
        clips, tokens, width = inputs[0].shape
        frames = (inputs[2] if len(inputs) > 2 else named["encoder_hidden_states"]).shape[1]
        per_token = width * (6 * width + 2 * self._config.decoder_ffn_dim)
        self._count(
            clips * (tokens * per_token + frames * 2 * width * width),
            clips * tokens * (tokens + frames) * width,
        )

    def _count_logits(self, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self._in_half = torch.is_autocast_enabled(inputs[0].device.type)
        self._count(inputs[0].numel() * self._config.vocab_size, 0)

    def _count(self, weights: int, attention_pairs: int) -> None:
        if (
            torch.is_grad_enabled()
        ):  # recording the cached window's padding takes time, but is no step
            self._flop += FLOP_PER_WEIGHT * weights + FLOP_PER_ATTENTION_PAIR * attention_pairs
