"""Keeping a base model as it was loaded, so that a sweep's next cell needn't load it again."""

import copy
import os
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

MAX_SHARE_OF_MEMORY = 1 / 8

_latest: dict[Hashable, Any] | None = None  # holds at most one; None keeps nothing


@contextmanager
def kept() -> Iterator[None]:
    global _latest
    _latest = {}
    try:
        yield
    finally:
        _latest = None


def copy_of(key: Hashable) -> Any | None:
    """A copy, since training changes a model in place."""
    return copy.deepcopy((_latest or {}).get(key))


def offer(key: Hashable, model: Any) -> Any:
    """Return the model to work with: a copy, if this one is now kept."""
    if _latest is None:
        return model
    _latest.clear()
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if sum(weight.nbytes for weight in model.parameters()) > MAX_SHARE_OF_MEMORY * memory_bytes:
        return model
    _latest[key] = model
    return copy_of(key)
