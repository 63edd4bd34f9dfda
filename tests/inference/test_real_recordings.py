"""Finding speech, decoding it in batches, mending loops, cutting cues, and `--channels`."""

import json
import subprocess
import sys

import numpy as np
import pytest
import soundfile

import eartune as library
from eartune.audio.decoding import load_audio
from eartune.audio.pauses import Piece, cut_into_pieces
from eartune.audio.vad import find_speech
from eartune.corpora import check_corpus
from eartune.general_speech import REPLAYED_FOLDER
from eartune.inference.subtitles import cut_into_cues
from eartune.recognizers import WhisperRecognizer
from eartune.recognizers.fallback import decode_with_fallback
from eartune.recognizers.protocol import Transcript, Word
from tests.support import tiny

RATE = 16_000


def hiss(seconds, level=0.03):
    return level * np.random.default_rng(0).standard_normal(int(seconds * RATE)).astype("f")


def speech(language):
    return load_audio(REPLAYED_FOLDER / language / "00.ogg")


@pytest.mark.parametrize("level", [1, 0.01])
def test_speech_is_told_from_a_noise_as_loud_at_any_level_and_across_passages(tmp_path, level):
    sentences, parts, spans = [speech(code) for code in ("en", "zh", "ru", "tr") * 3], [], []
    for sentence in sentences:
        parts += [hiss(3, sentence.std()), sentence]
        end = sum(map(len, parts)) / RATE
        spans.append((end - len(sentence) / RATE, end))
    assert end > 60
    soundfile.write(tmp_path / "a.wav", level * np.concatenate(parts), RATE, "FLOAT")
    pieces = list(cut_into_pieces(tmp_path / "a.wav", (0, end), 30, vad=True))
    homes = [[a - 0.6 < p.start and p.end < b + 0.6 for a, b in spans].index(True) for p in pieces]
    for index, (a, b) in enumerate(spans):
        own = [piece for piece, home in zip(pieces, homes, strict=True) if home == index]
        assert sum(piece.end - piece.start for piece in own) > 0.6 * (b - a)


@pytest.mark.parametrize("samples", [0, 1, 511, 512, 81_920, 81_921])
def test_the_detector_takes_any_length(samples):
    assert find_speech(hiss(11)[:samples]) == []


def test_the_detector_leaves_torch_its_threads():
    script = "import numpy, torch; from eartune.audio.vad import find_speech\n"
    script += "torch.set_num_threads(2); find_speech(numpy.zeros(9, 'f'))\n"
    script += "print(torch.get_num_threads())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "2"


@pytest.mark.parametrize("words", [4, 40])
def test_nothing_is_written_where_nobody_speaks(eartune, trained_model, tmp_path, words):
    tiny.write_audio(path := tmp_path / "beeps.wav", tiny.tones("a " * words))
    printed = eartune("transcribe", trained_model, path)
    assert printed.out == "\n"
    assert "No speech was found in" in printed.err
    assert eartune("transcribe", trained_model, path, "--format", "srt").out == ""
    assert "a" in eartune("transcribe", trained_model, path, "--no-vad").out


@pytest.mark.slow
def test_real_noises_are_not_taken_for_speech(corpora):
    noises = sorted((corpora / "sounds" / "noise" / "test").iterdir())
    assert sum(not find_speech(load_audio(noise)) for noise in noises) >= 18


def test_stretches_are_decoded_in_batches_at_the_cached_window(
    trained_model, tmp_path, monkeypatch
):
    tiny.write_audio(tmp_path / "long.wav", *[tiny.tones("a b"), np.zeros(3 * RATE, "f")] * 20)
    transcriber, batches = library.Transcriber(trained_model, language="en", vad=False), []

    def encode(self, clips, _languages):
        batches.append((len(clips), self.window))
        return clips

    monkeypatch.setattr(WhisperRecognizer, "encode", encode)
    monkeypatch.setattr(
        WhisperRecognizer, "transcribe", lambda _, clips: [Transcript("ab", False)] * len(clips)
    )
    assert transcriber.text(tmp_path / "long.wav") == " ".join(["ab"] * 20)
    assert batches == [(16, "cached"), (4, "cached")]


def loops_beyond(seconds):
    def decode(clips):
        looping = Transcript("so it " * 30, True, [Word(0, 0, w, 1) for w in ["so", "it"] * 30])
        steady = Transcript("fine", False, [Word(0.5, 1, "fine", 1)])
        return [looping if len(clip) > seconds * RATE else steady for clip in clips]

    return decode


def test_a_clip_that_loops_is_decoded_again_in_two_at_its_pause():
    clip = np.concatenate([tiny.tones("a " * 10), np.zeros(RATE, "f"), tiny.tones("b " * 5)])
    mended, untouched = decode_with_fallback(loops_beyond(4), [clip, clip[:RATE]])
    assert (mended.text, mended.runaway, untouched.text) == ("fine fine", False, "fine")
    assert [word.start for word in mended.words] == pytest.approx([0.5, 4.0], abs=0.03)


def test_a_loop_that_will_not_go_is_cut_to_one_turn_and_still_counts():
    (heard,) = decode_with_fallback(loops_beyond(0), [hiss(1)])
    assert (heard.text, heard.runaway, len(heard.words)) == ("so it", True, 2)


@pytest.mark.parametrize(
    ("text", "kept"),
    [("สวัสดี" + "ครับ" * 30 + " ค", "สวัสดีครับ"), ("Well, go" + " no go" * 20, "Well, go no")],
)
def test_the_first_turn_of_a_loop_is_kept_in_whole_words(text, kept):
    (heard,) = decode_with_fallback(lambda _: [Transcript(text, True)], [hiss(1)])
    assert heard.text == kept


@pytest.mark.parametrize(
    ("text", "is_loop"),
    [
        ("zero zero zero zero zero one", False),
        ("അവൻ അവിടെ പോയി എന്ന് അവൾ പറഞ്ഞു " * 2, False),
        ("Thank you for watching. " * 5, True),
        ("我们走吧" * 15, True),
    ],
)
def test_only_a_long_run_of_repeats_is_a_loop(text, is_loop):
    calls = []

    def decode(clips):
        calls.append(clips)
        return [Transcript(text, False)] * len(clips)

    decode_with_fallback(decode, [hiss(3)])
    assert (len(calls) > 1) == is_loop


def test_evaluate_falls_back_only_if_asked(tiny_model, tiny_corpus, monkeypatch):
    monkeypatch.setattr(WhisperRecognizer, "encode", lambda _, clips, _languages: clips)
    monkeypatch.setattr(WhisperRecognizer, "transcribe", lambda _, clips: loops_beyond(0.8)(clips))
    monkeypatch.setattr("eartune.recognizers.fallback.MIN_HALVED_SECONDS", 0.5)
    plain, mended = (library.evaluate(tiny_model, tiny_corpus, fallback=f) for f in (False, True))
    assert plain.figures["runaways"] > mended.figures["runaways"] == 0
    assert plain.wer > mended.wer


def test_cues_end_at_pauses_and_long_ones_at_a_mark_and_keep_their_spacing():
    texts = ["我", "用", "iPhone", "one", "two,", *["more"] * 4]
    starts = [0, 0.5, 1, 3, 5, 7, 8, 9, 10]
    words = [Word(start, start + 0.5, text, 1) for start, text in zip(starts, texts, strict=True)]
    heard = Transcript("我用 iPhone one two, more more more more", False, words)
    cues = cut_into_cues(Piece(0, 11, hiss(0), 0, [(1.6, 2.9), (8.6, 8.8)]), heard)
    assert [(cue.start, cue.end, cue.text) for cue in cues] == [
        *[(0, 1.5, "我用 iPhone"), (3, 5.5, "one two,"), (7, 10.5, "more more more more")]
    ]


@pytest.fixture
def call(tmp_path, monkeypatch, tones_are_speech):
    """The sides take turns, and then overlap. A turn is heard as its length in words."""
    audio = np.zeros((12 * RATE, 2), "f")
    for channel, start, text in [(0, 1, "a"), (1, 3, "b b"), (0, 6, "c c c"), (1, 6.5, "d d d d")]:
        audio[int(start * RATE) :, channel][: len(tones)] = (tones := tiny.tones(text))
    soundfile.write(tmp_path / "call.wav", audio, RATE)

    def transcribe_words(_self, clips, language):
        texts = [f"{round(len(clip) / 4_800) - 2}-words" for clip in clips]
        return [Transcript(text, False, [Word(0.3, 0.6, text, 1.0)]) for text in texts]

    monkeypatch.setattr(WhisperRecognizer, "transcribe_words", transcribe_words)
    return tmp_path / "call.wav"


def test_channels_are_heard_apart_and_merged_by_time(eartune, trained_model, call, tmp_path):
    arguments = "transcribe", trained_model, call, "--channels", "--language", "en"
    lines = [f"[channel {index % 2}] {index + 1}-words" for index in range(4)]
    assert eartune(*arguments).out.splitlines() == lines
    assert eartune(*arguments, "--format", "srt").out.splitlines()[2::4] == lines
    segments = json.loads(eartune(*arguments, "--format", "json").out)["segments"]
    assert [(s["channel"], s["start"]) for s in segments] == [(0, 1), (1, 3), (0, 6), (1, 6.5)]

    eartune(*arguments, "--corpus", tmp_path / "out")
    clips = check_corpus(tmp_path / "out").train.utterances
    assert sorted((clip.text[0], clip.channel) for clip in clips) == [
        *[("1", 0), ("2", 1), ("3", 0), ("4", 1)]
    ]


def test_mono_saved_as_stereo_is_not_said_twice(trained_model, call, tmp_path):
    soundfile.write(call, soundfile.read(call)[0][:, [0, 0]], RATE)
    heard = library.Transcriber(trained_model, language="en", channels=True).text(call)
    assert heard == "[channel 0] 1-words 3-words"
    assert library.label(trained_model, call, tmp_path / "out", channels=True).clips == 2
