import numpy as np
import pytest
import soundfile

from eartune.batching.clip_set import ClipSet
from eartune.batching.loading import BatchPlan, PlannedBatches
from eartune.batching.noises import make_noise
from eartune.batching.timing import Style, TimingShares
from eartune.corpora import Utterance
from eartune.errors import EartuneError
from eartune.recognizers import WhisperRecognizer
from eartune.recognizers.protocol import Segment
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


def test_a_noise_has_an_empty_transcript_and_depends_on_its_seed_alone(load):
    first, again, other = (
        load([(0, 1, "a")], [0], with_silence=True, noise_seed=seed)[1] for seed in (0, 0, 1)
    )
    assert (first.seconds, first.label) == (1, "")
    assert np.array_equal(first.waveform, again.waveform)
    assert not np.array_equal(first.waveform, other.waveform)


@pytest.mark.parametrize("samples", [0, 1, 1_601, 48_000])
def test_any_noise_is_finite_and_within_full_scale(samples):
    for seed in range(50):
        noise = make_noise(samples, np.random.default_rng(seed))
        assert (noise.shape, noise.dtype) == ((samples,), np.float32)
        assert (np.abs(noise) <= 1).all()
        assert samples < 48_000 or np.abs(noise).max() > 0.009


def test_shares_are_drawn_as_asked():
    styles, silences, noises = zip(
        *TimingShares(0.2, 0.2, 0.3, 0.8).draw(np.random.default_rng(0), 5_000), strict=True
    )
    shares = [styles.count(Style.TIMED), styles.count(Style.JOINED), sum(silences), sum(noises)]
    assert shares == pytest.approx([1_000, 500, 1_500, 4_000], rel=0.1)
    with pytest.raises(EartuneError, match="add up"):
        TimingShares(0.6, 0.6)
