"""Decoded training audio, kept from one epoch to the next within a budget."""

import mmap

import numpy as np

from eartune.corpora import Utterance, load_clip
from eartune.errors import EartuneError
from eartune.recognizers.protocol import Waveform

BYTES_PER_MEGABYTE = 1_000_000


class AudioCache:
    """The first clips to come stay: every epoch reads each once, so evicting would gain nothing."""

    def __init__(self, megabytes: float = 0) -> None:
        samples = int(megabytes * BYTES_PER_MEGABYTE) // np.float32().itemsize
        try:
            # Off the heap, where lasting clips would split the space that a step's tensors reuse.
            memory = mmap.mmap(-1, samples * np.float32().itemsize) if samples else b""
        except (OSError, OverflowError) as error:
            raise EartuneError(
                f"data.cache_megabytes={megabytes} is more than this machine has. Lower it."
            ) from error
        self._free: Waveform = np.frombuffer(memory, np.float32)
        self._kept: dict[Utterance, Waveform] = {}

    def load(self, utterance: Utterance) -> Waveform:
        if utterance in self._kept:
            return self._kept[utterance].copy()
        waveform = load_clip(utterance)
        if len(waveform) <= len(self._free):
            self._kept[utterance], self._free = np.split(self._free, [len(waveform)])
            self._kept[utterance][:] = waveform
        return waveform
