from pathlib import Path

import numpy as np
import pytest

from eartune.audio.decoding import AudioError
from eartune.batching.loading import AudioCache
from eartune.corpora import load_clip
from eartune.errors import EartuneError
from scripts.splits import prepare_corpus
from tests.support import tiny


def test_clips_within_the_budget_are_decoded_once_and_the_others_each_time(tmp_path):
    clips = prepare_corpus(tiny.write_corpus(tmp_path / "tones")).train.utterances[:3]
    expected = [load_clip(clip) for clip in clips]
    cache = AudioCache((expected[0].nbytes + expected[1].nbytes + 8) / 1e6)
    for clip in clips:
        cache.load(clip)[:] = 0  # what a caller does to its copy stays there
        Path(clip.audio).unlink()
    for index in (0, 1, 0):
        waveform = cache.load(clips[index])
        np.testing.assert_array_equal(waveform, expected[index])
        waveform[:] = 0
    with pytest.raises(AudioError, match="no such audio file"):
        cache.load(clips[2])


def test_an_impossible_budget_is_refused_by_name():
    with pytest.raises(EartuneError, match=r"data\.cache_megabytes=1e\+20"):
        AudioCache(1e20)
