"""Reusing a step's memory on a CPU, and pausing the collector. Nothing here changes a result."""

import ctypes
import functools
import gc
import os
import platform
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h
KEEP_FREED_MEMORY = {M_TRIM_THRESHOLD: 2**30, M_MMAP_MAX: 0}  # every tensor stays on the heap
GLIBC_DEFAULTS = {M_TRIM_THRESHOLD: 128 * 1024, M_MMAP_MAX: 65_536}
KERNEL_CACHE_VARIABLES = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY")
KERNEL_CACHE_ENTRIES = 64  # more than the shapes of one step
REMEMBERED_BATCHES = 32  # so about one step in 32 pays for fresh pages


@contextmanager
def reusing_memory(on_cpu: bool = True) -> Iterator[None]:
    """Tune the whole process for a CPU's steps, and put glibc's defaults back afterwards.

    Left alone, glibc returns each large tensor to the system and faults it in again, and oneDNN
    keeps a kernel for each of 1,024 shapes, of which fitted windows keep bringing new ones.
    """
    if not on_cpu:
        yield
        return
    unset = [variable for variable in KERNEL_CACHE_VARIABLES if variable not in os.environ]
    os.environ.update(dict.fromkeys(unset, str(KERNEL_CACHE_ENTRIES)))
    _set_allocator(KEEP_FREED_MEMORY)
    try:
        yield
    finally:
        _set_allocator(GLIBC_DEFAULTS)
        release_freed_memory()
        for variable in unset:
            os.environ.pop(variable, None)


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


def _set_allocator(settings: Mapping[int, int]) -> None:
    if glibc := _glibc():
        for setting, value in settings.items():
            glibc.mallopt(setting, value)


@functools.cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@contextmanager
def collector_paused() -> Iterator[None]:
    """For making millions of objects that all stay alive, which the collector would only walk."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
