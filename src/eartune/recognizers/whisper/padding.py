"""The cached window: a clip attends to a summary of the padding that it would have had.

Whisper attends to the silence that fills its 30 s window, so cutting that off changes the model.
But the silence hardly depends on the clip. So one short probe goes through the whole window, and
the keys and values of its padding are clustered. A clip is then encoded at its own length, and
attends to its own positions and to the clusters, each weighted by how many positions it stands for.
In some models the window's last positions do depend on the clip, so those are encoded with it.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from eartune.audio.decoding import load_audio
from eartune.devices import upload
from eartune.recognizers.protocol import Waveform

PROBE_FILE = Path(__file__).with_name("probe.flac")
PROBE_SHARE = 0.05  # of the full window: 1.5 s
CLUSTERS = 48
K_MEANS_ROUNDS = 3
HEADS_AT_A_TIME = 320  # bounds the memory that clustering takes
HIDDEN = -1e4  # an attention bias that hides a key, and still fits float16


@dataclass(frozen=True)
class Padding:
    """What the clips of one batch attend to beyond their own positions."""

    keys: Tensor  # layer, head, cluster, width
    values: Tensor
    bias: Tensor  # layer, clip, head, 1, and the clusters followed by the batch's positions

    def of_clips(self, slots: Tensor | slice) -> "Padding":
        return replace(self, bias=self.bias[:, slots])


def as_one_group(
    states: Sequence[Tensor], paddings: Sequence[Padding | None], config: Any
) -> tuple[Tensor, Padding | None]:
    """Groups of the encoder's states at the width of the widest, with what that adds hidden."""
    if len(states) == 1:
        return states[0], paddings[0]
    width = max(group.shape[1] for group in states)
    lacking = [width - group.shape[1] for group in states]
    joined = [functional.pad(s, (0, 0, 0, more)) for s, more in zip(states, lacking, strict=True)]
    if not (any(lacking) or paddings[0]):
        return torch.cat(joined), None
    whole = [p or _without_clusters(s, config) for s, p in zip(states, paddings, strict=True)]
    biases = [
        functional.pad(padding.bias, (0, more), value=HIDDEN)
        for padding, more in zip(whole, lacking, strict=True)
    ]
    return torch.cat(joined), replace(whole[0], bias=torch.cat(biases, dim=1))


def _without_clusters(states: Tensor, config: Any) -> Padding:
    layers, heads = config.encoder_layers + config.decoder_layers, config.decoder_attention_heads
    nothing = states.new_zeros(layers, heads, 0, config.d_model // heads)
    return Padding(nothing, nothing, states.new_zeros(layers, len(states), 1, 1, states.shape[1]))


@dataclass(frozen=True)
class PaddingStore:
    """The probe's padding under one set of weights, for each layer that attends to audio."""

    keys: Tensor  # layer, head, cluster, width: each cluster's mean
    values: Tensor
    clusters: Tensor  # layer, head, position: the cluster that each padding position is in
    first_position: int  # the probe lies before it, so no window may be shorter
    end_positions: int = 0  # the full window's last ones, which are encoded with each clip

    @classmethod
    def of(
        cls, keys: Tensor, values: Tensor, first_position: int, end_positions: int
    ) -> "PaddingStore":
        """Summarise the probe's keys and values, which are by layer, head, position and width."""
        stored = slice(first_position, keys.shape[2] - end_positions)
        by_head = (t[:, :, stored].flatten(0, 1).split(HEADS_AT_A_TIME) for t in (keys, values))
        with torch.autocast(keys.device.type, enabled=False):
            parts = [_k_means(k.float(), v.float()) for k, v in zip(*by_head, strict=True)]
        mean_keys, mean_values, clusters = (
            torch.cat(part).unflatten(0, keys.shape[:2]) for part in zip(*parts, strict=True)
        )
        means = mean_keys.to(keys.dtype), mean_values.to(keys.dtype)
        return cls(*means, clusters.byte(), first_position, end_positions)

    def after(self, positions: Sequence[int], first: int, last: int = 0) -> Padding:
        """The padding of windows of these lengths.

        They are encoded together as the `first` and the `last` positions of the full window.
        """
        device, (layers, heads, clusters, _) = self.keys.device, self.keys.shape
        stored_end = self.first_position + self.clusters.shape[-1]
        full = np.arange(stored_end + self.end_positions)
        is_stored = (full >= np.array(positions)[:, None, None]) & (full < stored_end)
        encoded = np.concatenate([full[:first], full[len(full) - last :]])
        own, counts = (
            upload(each.astype(np.float32), device).expand(layers, -1, heads, -1)
            for each in (
                HIDDEN * is_stored[..., encoded],
                is_stored[..., self.first_position : stored_end],
            )
        )
        members = self.clusters[:, None].long().expand(-1, len(positions), -1, -1)
        sizes = counts.new_zeros(*counts.shape[:-1], clusters).scatter_add_(-1, members, counts)
        bias = torch.cat([sizes.log_().clamp_(min=HIDDEN), own], dim=-1)
        return Padding(self.keys, self.values, bias[:, :, :, None].to(self.keys.dtype))

    def to(self, device: torch.device) -> "PaddingStore":
        if self.keys.device == device:
            return self
        keys, values, clusters = (t.to(device) for t in (self.keys, self.values, self.clusters))
        return replace(self, keys=keys, values=values, clusters=clusters)


@functools.cache
def probe() -> Waveform:
    """Speech, since the padding after a silent probe is much less like a real clip's."""
    return load_audio(PROBE_FILE)


def _k_means(keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each head: its clusters' mean keys and mean values, and each position's cluster."""
    centres = _farthest_first(keys)
    for _ in range(K_MEANS_ROUNDS):
        clusters = (2 * keys @ centres.mT - centres.square().sum(-1)[:, None]).argmax(-1)
        members = (clusters[:, None] == torch.arange(CLUSTERS, device=keys.device)[:, None]).float()
        sizes = members.sum(-1, keepdim=True)
        shares = members / sizes.clamp(min=1)
        centres = torch.where(sizes > 0, shares @ keys, centres)
    return centres, shares @ values, clusters


def _farthest_first(keys: Tensor) -> Tensor:
    """First centres that need no randomness, and that give each attention sink its own."""
    squares, centres = keys.square().sum(-1)[:, None], [keys[:, -1:]]
    distances, own_square = torch.full_like(squares, torch.inf), squares[..., -1:]
    while len(centres) < CLUSTERS:
        to_last = torch.baddbmm(squares, centres[-1], keys.mT, alpha=-2).add_(own_square)
        distances = distances.minimum(to_last)
        farthest = distances.argmax(-1, keepdim=True)
        own_square = squares.gather(-1, farthest)
        centres.append(keys.gather(1, farthest.expand(-1, 1, keys.shape[-1])))
    return torch.cat(centres, dim=1)
