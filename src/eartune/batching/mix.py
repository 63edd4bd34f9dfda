"""The order of training batches: a function of the seed and the position, with no other state."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from eartune.batching.buckets import Indices, LengthBuckets
from eartune.batching.loading import BatchPlan
from eartune.batching.timing import TimingShares

PLAIN_BATCHES = TimingShares()


class TrainingMix:
    """Interleaves the batches of several corpora in proportion to their weights.

    An epoch is one pass over the first corpus. The others carry on from where they were, and are
    reshuffled whenever they run out.
    """

    def __init__(
        self,
        corpora: Sequence[LengthBuckets],
        weights: Sequence[float],
        seed: int,
        speeds: Sequence[float] = (1.0,),
        rank: int = 0,
        timing: TimingShares = PLAIN_BATCHES,
    ) -> None:
        self._corpora = corpora
        self._quotas = [math.ceil(len(corpora[0]) * (weight / weights[0])) for weight in weights]
        self._seed = seed
        self._speeds = speeds
        self._rank = rank
        self._timing = timing
        self._epoch = 0
        self._batches_to_skip = 0

    def __len__(self) -> int:
        return sum(self._quotas)

    def set_epoch(self, epoch: int) -> None:
        if epoch != self._epoch:
            self.start_at(epoch, 0)

    def start_at(self, epoch: int, batch: int) -> None:
        self._epoch, self._batches_to_skip = epoch, batch

    def __iter__(self) -> Iterator[BatchPlan]:
        # Spread evenly, so that any stretch of the epoch has the asked proportions.
        slots = sorted(
            ((turn + 0.5) / quota, corpus, turn)
            for corpus, quota in enumerate(self._quotas)
            for turn in range(quota)
        )
        # One speed for a whole batch keeps its clips in the same window.
        random = np.random.default_rng([self._seed, 0, self._epoch])
        speeds = random.choice(self._speeds, len(slots))
        styles = self._timing.draw(random, len(slots))
        seeds = (random.integers(2**62, size=len(slots)) + self._rank).tolist()
        passes: dict[int, tuple[int, list[Indices]]] = {}
        for index in range(self._batches_to_skip, len(slots)):
            _, corpus, turn = slots[index]
            buckets = self._corpora[corpus]
            epoch, batch = divmod(self._epoch * self._quotas[corpus] + turn, len(buckets))
            if corpus not in passes or passes[corpus][0] != epoch:
                random = np.random.default_rng([self._seed, 1 + corpus, epoch])
                passes[corpus] = epoch, buckets.shuffled(random, self._rank)
            clips = passes[corpus][1][batch]
            style, with_silence, is_noise = styles[index]
            yield BatchPlan(
                corpus,
                clips,
                float(speeds[index]),
                epoch,
                batch,
                len(buckets),
                style,
                with_silence,
                noise_seed=seeds[index] if is_noise else None,
                conditions_seed=seeds[index],
            )
