"""Encoding clips at Whisper's cached window, or at its full one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.devices import waits_for_launches
from eartune.recognizers.protocol import FeatureAugmentation, Waveform
from eartune.recognizers.whisper.features import (
    SAMPLES_PER_POSITION,
    WindowLengths,
    embed_audio,
    log_mel,
)
from eartune.recognizers.whisper.padding import Padding, PaddingStore, probe
from eartune.recognizers.whisper.passes import WhisperPasses

# More audio at once takes memory and saves no time.
CPU_DECODING_SAMPLES = 60 * SAMPLE_RATE_HZ


@dataclass(frozen=True)
class WindowGroup:
    """Encoded clips of one width, which is at least that of each one's own window."""

    rows: list[int]  # the clips' places in their batch
    positions: list[int]  # of each clip's own window
    encoder_states: Tensor
    padding: Padding | None  # at the cached window

    def of_clip(self, slot: int) -> tuple[Tensor, Padding | None]:
        own = slice(slot, slot + 1)
        return self.encoder_states[own], self.padding and self.padding.of_clips(own)


class WindowEncoder:
    """Groups a batch's clips by the length of their windows, and encodes them.

    Args:
        model: transformers' Whisper.
        extractor: Its feature extractor.
        passes: Computes its layers.
        lengths: Gives each clip its window.
    """

    def __init__(
        self, model: Any, extractor: Any, passes: WhisperPasses, lengths: WindowLengths
    ) -> None:
        self._model, self._extractor, self._passes = model, extractor, passes
        self._lengths = lengths
        self._full_width = lengths.max_samples // SAMPLES_PER_POSITION

    def features(self, clips: Sequence[Waveform], window_samples: int) -> Tensor:
        return log_mel(clips, window_samples, self._extractor, self._model.device)

    def encode(
        self,
        waveforms: Sequence[Waveform],
        *,
        full_window: bool,
        store: PaddingStore | None = None,
        augment: FeatureAugmentation | None = None,
    ) -> list[WindowGroup]:
        """With a `store`, the clips attend to its summary of the rest of the full window."""
        full = self._lengths.max_samples
        samples = [full if full_window else self._lengths.samples(len(w)) for w in waveforms]
        groups: list[WindowGroup] = []
        for together in self._passes_over(samples, is_cached=store is not None):
            positions = [[samples[row] // SAMPLES_PER_POSITION for row in own] for own in together]
            encoded = self._passes.encode(
                self._embed([waveforms[row] for row in rows], rows, own, store, augment)
                for rows, own in zip(together, positions, strict=True)
            )
            groups += map(WindowGroup, together, positions, *zip(*encoded, strict=True))
        return groups

    @torch.no_grad()
    def record_padding(self, end_positions: int) -> PaddingStore:
        """Run the probe through the full window, with the present weights and no dropout."""
        lengths, model = self._lengths, self._model
        features = self.features([probe()[: lengths.min_samples]], lengths.max_samples)
        start = torch.full((1, 1), model.config.decoder_start_token_id, device=model.device)
        with evaluating(model):
            recording = self._passes.record(embed_audio(model.model.encoder, features), start)
        keys = torch.cat([layer.keys for layer in recording])
        values = torch.cat([layer.values for layer in recording])
        first_position = lengths.min_samples // SAMPLES_PER_POSITION
        return PaddingStore.of(keys, values, first_position, end_positions)

    def _passes_over(self, samples: Sequence[int], is_cached: bool) -> Iterator[list[list[int]]]:
        """For each pass, the rows of each of its groups."""
        rows_by_window = defaultdict(list)
        for row, window in enumerate(samples):
            rows_by_window[window].append(row)
        groups = list(rows_by_window.values())
        if not groups:
            return
        if waits_for_launches(self._model.device):
            yield [[row for rows in groups for row in rows]] if is_cached else groups
        elif torch.is_grad_enabled():
            yield groups
        else:
            for window, rows in rows_by_window.items():
                size = max(CPU_DECODING_SAMPLES // window, 1)
                yield from ([rows[start : start + size]] for start in range(0, len(rows), size))

    def _embed(
        self,
        clips: Sequence[Waveform],
        rows: list[int],
        positions: list[int],
        store: PaddingStore | None,
        augment: FeatureAugmentation | None,
    ) -> tuple[Tensor, Padding | None]:
        """One group as the encoder's layers take it: its clips, and then the window's end."""
        device, width, end, margin = self._model.device, max(positions), 0, 0
        if store:
            if waits_for_launches(device):
                width = self._passes.padded_width(width, device)
            # So that the convolutions meet silence after the clip, and again before the end.
            end, margin = store.end_positions, 2 if store.end_positions else 1
            if width + margin + end > self._full_width:
                width, end, margin = self._full_width, 0, 0
        features = self.features(clips, (width + margin + end) * SAMPLES_PER_POSITION)
        if augment:
            audio_frames = [len(clip) // self._extractor.hop_length for clip in clips]
            features = augment(features, audio_frames, rows)
        window = embed_audio(self._model.model.encoder, features, width, end)
        return window, store.after(positions, width, end) if store else None


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Turn dropout off for a while, and then on again just where it was."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        vars(module)["training"] = False  # a module's own way of setting it is slow
    try:
        yield
    finally:
        for module in training:
            vars(module)["training"] = True
