"""Reusing a step's memory on a CPU, without letting it pile up. Nothing here changes a result."""

import ctypes
import functools
import os
import platform
from collections import deque

# From glibc's malloc.h, with the values that keep every tensor of a step on the heap.
MALLOC_TRIM_THRESHOLD, MALLOC_MMAP_MAX = (-1, 2**30), (-4, 0)
KERNEL_CACHE_ENTRIES = 64  # more than the shapes of one step
REMEMBERED_BATCHES = 32  # so about one step in 32 pays for fresh pages


def keep_freed_memory() -> None:
    """Left alone, glibc returns each large tensor to the system, and faults it in again."""
    if glibc := _glibc():
        for setting in (MALLOC_TRIM_THRESHOLD, MALLOC_MMAP_MAX):
            glibc.mallopt(*setting)


def release_freed_memory() -> None:
    """Before work with larger tensors, which would pass the free gaps by and add to them."""
    if glibc := _glibc():
        glibc.malloc_trim(0)


class LargeBatchWatch:
    """Releases freed memory before a batch that is larger than all the recent ones."""

    def __init__(self) -> None:
        self._recent_seconds: deque[float] = deque(maxlen=REMEMBERED_BATCHES)

    def expect(self, audio_seconds: float) -> None:
        if audio_seconds > max(self._recent_seconds, default=0):
            release_freed_memory()
        self._recent_seconds.append(audio_seconds)


def limit_kernel_caches() -> None:
    """oneDNN keeps a kernel for each of 1,024 shapes, and fitted windows keep bringing new ones."""
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, str(KERNEL_CACHE_ENTRIES))


@functools.cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
