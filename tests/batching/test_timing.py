import numpy as np
import pytest
import soundfile

from eartune.batching.clip_set import ClipSet
from eartune.batching.loading import BatchPlan, PlannedBatches
from eartune.batching.timing import Style, TimingShares
from eartune.corpora import Utterance
from eartune.errors import EartuneError
from eartune.recognizers import Segment, WhisperRecognizer
from tests.support import tiny


@pytest.fixture
def whisper(tiny_model):
    return WhisperRecognizer(str(tiny_model))


@pytest.fixture
def load(whisper, tmp_path):
    """Clips are (start, duration, text) in one recording."""
    audio = str(tmp_path / "recording.wav")
    soundfile.write(audio, tiny.tones("a b c d e f", seconds_per_word=2), 16_000)

    def batch(clips, planned, **plan):
        utterances = [Utterance(t, audio, t, d, s, is_segment=True) for s, d, t in clips]
        dataset = PlannedBatches([ClipSet("", utterances, {None: "en"})], whisper.limits)
        return dataset[BatchPlan(0, np.array(planned), **plan)].clips

    return batch


def test_a_timed_label_has_timestamps_and_a_prompt_that_asks_for_them(whisper, load):
    (clip,) = load([(0, 1.5, "a")], [0], style=Style.TIMED)
    tokens = whisper.tokens
    ids = tokens.timed(tokens.prompt("en")) + tokens.targets(clip.label)
    assert "".join(tokens.tokenizer.convert_ids_to_tokens(ids)) == (
        "<|startoftranscript|><|en|><|transcribe|><|0.00|>Ġa<|1.50|><|endoftext|>"
    )
    assert tokens.count(clip.label) == len(ids)


def test_joined_clips_fill_the_window_and_no_more(load):
    clips = load([(0, 1, "a"), (4, 1.5, "c"), (8, 1, "e")], [0, 1, 2], style=Style.JOINED)
    assert [(clip.seconds, clip.label) for clip in clips] == [
        (2.5, (Segment(0, 1, "a"), Segment(1, 2.5, "c"))),
        (1, (Segment(0, 1, "e"),)),
    ]


def test_joined_clips_also_come_without_timestamps(load):
    (clip,) = load([(0, 1, "a"), (4, 1.5, "c")], [0, 1], style=Style.JOINED_UNTIMED)
    assert (clip.seconds, clip.label) == (2.5, "a c")


def test_a_recordings_segments_keep_their_own_times(load):
    (clip,) = load([(0, 1, "a"), (1.5, 1, "b"), (8, 1, "e")], [0, 2], style=Style.JOINED)
    assert clip.label == (Segment(0, 1, "a"), Segment(1.5, 2.5, "b"))


@pytest.mark.parametrize(("style", "label"), [(Style.PLAIN, ""), (Style.TIMED, ())])
def test_silence_has_an_empty_transcript(load, style, label):
    spoken, silent = load([(0, 1, "a")], [0], style=style, with_silence=True)
    assert (silent.seconds, silent.label, silent.waveform.any()) == (spoken.seconds, label, False)


def test_shares_are_drawn_as_asked():
    styles, silences = zip(
        *TimingShares(0.2, 0.2, 0.3).draw(np.random.default_rng(0), 5_000), strict=True
    )
    shares = [styles.count(Style.TIMED), styles.count(Style.JOINED), sum(silences)]
    assert shares == pytest.approx([1_000, 500, 1_500], rel=0.1)
    with pytest.raises(EartuneError, match="add up"):
        TimingShares(0.6, 0.6)
