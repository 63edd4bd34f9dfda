"""A few clips that stand for a whole set."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

Clip = TypeVar("Clip")


def spread_evenly(clips: Sequence[Clip], max_clips: int) -> list[Clip]:
    """Up to `max_clips` from the first to the last, since a manifest is often in speaker order."""
    places = np.linspace(0, len(clips) - 1, min(len(clips), max_clips), dtype=int)
    return [clips[place] for place in places]
