"""The cached window: a clip attends to a summary of the padding that it would have had.

Whisper attends to the silence that fills its 30 s window, so cutting that off changes the model.
But the silence hardly depends on the clip. So one short probe goes through the whole window, and
the keys and values of its padding are clustered. A clip is then encoded at its own length, and
attends to its own positions and to the clusters, each weighted by how many positions it stands for.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from eartune.audio.decoding import load_audio
from eartune.devices import upload
from eartune.recognizers.protocol import Waveform

PROBE_FILE = Path(__file__).with_name("probe.flac")
PROBE_SHARE = 0.05  # of the full window: 1.5 s
CLUSTERS = 48
K_MEANS_ROUNDS = 3
HEADS_AT_A_TIME = 256  # bounds the memory that clustering takes
HIDDEN = -1e4  # an attention bias that hides a key, and still fits float16


@dataclass(frozen=True)
class Padding:
    """What the clips of one batch attend to beyond their own positions."""

    keys: Tensor  # layer, head, cluster, width
    values: Tensor
    bias: Tensor  # layer, clip, head, 1, and the batch's positions followed by the clusters

    def appended_to(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """A layer's keys and values with the clusters after them, unless they are there already."""
        if keys.shape[-2] == self.bias.shape[-1]:
            return keys, values

        def append(own: Tensor, stored: Tensor) -> Tensor:
            return torch.cat([own, stored.to(own.dtype).expand(len(own), -1, -1, -1)], dim=-2)

        return append(keys, self.keys[layer]), append(values, self.values[layer])

    def of_clips(self, rows: Tensor) -> "Padding":
        return replace(self, bias=self.bias[:, rows])


@dataclass(frozen=True)
class PaddingStore:
    """The probe's padding under one set of weights, for each layer that attends to audio."""

    keys: Tensor  # layer, head, cluster, width: each cluster's mean
    values: Tensor
    clusters: Tensor  # layer, head, position: the cluster that each padding position is in
    first_position: int  # the probe lies before it, so no window may be shorter

    @classmethod
    def of(cls, keys: Tensor, values: Tensor, first_position: int) -> "PaddingStore":
        """Summarise the probe's keys and values, which are by layer, head, position and width."""
        by_head = (
            t[:, :, first_position:].flatten(0, 1).split(HEADS_AT_A_TIME) for t in (keys, values)
        )
        with torch.autocast(keys.device.type, enabled=False):
            parts = [_k_means(k.float(), v.float()) for k, v in zip(*by_head, strict=True)]
        mean_keys, mean_values, clusters = (
            torch.cat(part).unflatten(0, keys.shape[:2]) for part in zip(*parts, strict=True)
        )
        return cls(
            mean_keys.to(keys.dtype), mean_values.to(keys.dtype), clusters.byte(), first_position
        )

    def after(self, positions: Sequence[int], width: int | None = None) -> Padding:
        """The padding of windows of these lengths, in a batch as wide as the longest or `width`."""
        device, (layers, heads, clusters, _) = self.keys.device, self.keys.shape
        ends = upload(torch.tensor(positions), device)[:, None, None]
        every_position = torch.arange(self.first_position + self.clusters.shape[-1], device=device)
        is_padding = (every_position >= ends).float().expand(layers, -1, heads, -1)
        members = self.clusters[:, None].long().expand(-1, len(positions), -1, -1)
        sizes = torch.zeros(layers, len(positions), heads, clusters, device=device)
        sizes = sizes.scatter_add(-1, members, is_padding[..., self.first_position :])
        own = HIDDEN * is_padding[..., : width or max(positions)]
        bias = torch.cat([own, sizes.log().clamp(min=HIDDEN)], dim=-1)
        return Padding(self.keys, self.values, bias[:, :, :, None].to(self.keys.dtype))

    def to(self, device: torch.device) -> "PaddingStore":
        if self.keys.device == device:
            return self
        keys, values, clusters = (t.to(device) for t in (self.keys, self.values, self.clusters))
        return PaddingStore(keys, values, clusters, self.first_position)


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
    squares, centres = keys.square().sum(-1), [keys[:, -1:]]
    distances = torch.full_like(squares, torch.inf)
    while len(centres) < CLUSTERS:
        products = (centres[-1] @ keys.mT)[:, 0]
        distances = distances.minimum(squares - 2 * products + centres[-1].square().sum(-1))
        farthest = distances.argmax(-1)[:, None, None]
        centres.append(keys.gather(1, farthest.expand(-1, 1, keys.shape[-1])))
    return torch.cat(centres, dim=1)
