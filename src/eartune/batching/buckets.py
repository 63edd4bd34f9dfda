"""Cutting clips into batches of similar length."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from eartune.errors import EartuneError

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class BatchSize:
    """Per device: so many clips or, if `seconds` is given, as many as fit in that much audio."""

    clips: int = 8
    seconds: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.clips, int) or self.clips < 1:
            raise EartuneError(
                f"A batch size of {self.clips} is impossible: set data.batch_size and "
                "data.eval_batch_size to whole numbers, 1 or more."
            )
        if self.seconds is not None and self.seconds <= 0:
            raise EartuneError(f"data.batch_seconds={self.seconds} must be above 0, or null.")

    def fitting(self, longest_seconds: float) -> int:
        return self.clips if self.seconds is None else max(int(self.seconds / longest_seconds), 1)


class LengthBuckets:
    """Batches whose members change with each shuffle, while their number and sizes never do."""

    def __init__(
        self,
        durations_seconds: NDArray[np.float64],
        bucket_seconds: float,
        size: BatchSize,
        ranks: int = 1,
    ) -> None:
        self._buckets = np.maximum(np.ceil(durations_seconds / bucket_seconds), 1)
        self._ranks = ranks
        longest_first_seconds = np.sort(self._buckets)[::-1] * bucket_seconds
        self._cuts = [0]
        while (start := self._cuts[-1]) < len(self._buckets):
            self._cuts.append(start + ranks * size.fitting(longest_first_seconds[start]))
        if len(self._cuts) > 2 and len(self._buckets) - self._cuts[-2] < ranks:
            del self._cuts[-2]  # too few are left to give each rank one: join the batch before

    def __len__(self) -> int:
        return len(self._cuts) - 1

    def shuffled(self, random: np.random.Generator, rank: int = 0) -> list[Indices]:
        """This rank's share of each batch. All ranks must pass generators in the same state."""
        order = np.lexsort((random.random(len(self._buckets)), -self._buckets))
        return [
            order[self._cuts[batch] + rank : self._cuts[batch + 1] : self._ranks]
            for batch in random.permutation(len(self))
        ]


def evaluation_batches(
    durations_seconds: NDArray[np.float64],
    size: BatchSize,
    rank: int = 0,
    ranks: int = 1,
    limit: float | None = None,
) -> list[Indices]:
    """Every clip goes to one rank, once. Some batches may be empty, so that ranks keep in step.

    The batches within Lightning's `limit` come first, and hold a sample of all lengths.
    """
    order = np.argsort(-durations_seconds, kind="stable")
    stride = size.clips * ranks
    sampled = stride * limited_batches(math.ceil(len(order) / stride), limit)
    if 0 < sampled < len(order):
        places = (2 * np.arange(sampled) + 1) * len(order) // (2 * sampled)
        order = np.concatenate([order[places], np.delete(order, places)])
    return [order[start + rank : start + stride : ranks] for start in range(0, len(order), stride)]


def limited_batches(batches: int, limit: float | None) -> int:
    """As Lightning reads a limit: a whole number is a count, and a fraction a share."""
    if limit is None:
        return batches
    return min(batches, limit) if isinstance(limit, int) else int(batches * limit)
