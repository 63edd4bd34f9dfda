"""`align`, `check --listen`, `transcribe --corpus` and `--words`, on spoken tones."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

from eartune.corpora import check_corpus
from eartune.recognizers import WhisperRecognizer
from eartune.recognizers.protocol import Transcript, Word
from tests.support import tiny

SENTENCES = ["a b c d", "f e d", "c a f b", "e b a", "d f c a", "b d e"]

pytestmark = pytest.mark.usefixtures("tones_are_speech")


@pytest.fixture
def recording(tmp_path):
    """Sentence n begins at 3 n + 1 seconds."""
    audio = 0.003 * np.random.default_rng(0).standard_normal(16_000 * 19)
    for index, text in enumerate(SENTENCES):
        tones = tiny.tones(text)
        audio[16_000 * (3 * index + 1) :][: len(tones)] += tones
    (tmp_path / "long").mkdir()
    soundfile.write(path := tmp_path / "long" / "talk.wav", audio, 16_000)
    return path


@pytest.fixture
def hears_exactly(monkeypatch):
    """The tiny model is too poor a listener to test what is done with its words."""

    def transcribe_words(_self, clips, language):
        heard = ([word_at(frame) for frame in frames_of(clip)] for clip in clips)
        return [Transcript(" ".join(w.text for w in words), False, words) for words in heard]

    def frames_of(clip):
        first = int(np.argmax(np.abs(clip) > 0.1))
        starts = range(first, len(clip) - 4_000, 4_800)
        return [(s, clip[s : s + 4_000]) for s in starts if clip[s + 400 : s + 4_000].std() > 0.1]

    def word_at(frame):
        start, samples = frame
        pitch_hz = 4 * np.abs(np.fft.rfft(samples)).argmax()
        letter = tiny.WORDS[round(np.log(pitch_hz / 300) / np.log(1.6))]
        confidence = 0.1 if letter == "f" else 0.99
        return Word(start / 16_000, start / 16_000 + 0.3, letter * 4, confidence)

    monkeypatch.setattr(WhisperRecognizer, "transcribe_words", transcribe_words)


def spelled(text):
    return " ".join(letter * 4 for letter in text.split())


@pytest.mark.usefixtures("hears_exactly")
def test_align_writes_a_corpus_and_says_what_it_left_out(
    eartune, trained_model, recording, tmp_path
):
    lines = [f"IDA: {spelled(text).capitalize()}." for text in SENTENCES]
    lines[2] = "Nobody spoke this line."
    recording.with_suffix(".txt").write_text("\n".join(lines))
    shown = eartune(
        "align", trained_model, recording.parent, tmp_path / "out", "--language", "en"
    ).out

    (split,) = check_corpus(tmp_path / "out").splits
    kept = [0, 1, 3, 4, 5]
    assert [f"{c.speaker}: {c.text}" for c in split.utterances] == [lines[i] for i in kept]
    assert [c.start for c in split.utterances] == pytest.approx(
        [3 * i + 0.7 for i in kept], abs=0.05
    )
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"train.jsonl", "left_out.jsonl"}
    (gap,) = tiny.read_manifest(tmp_path / "out" / "left_out.jsonl")
    assert (gap["typed"], gap["heard"], gap["where"][-2:]) == (
        lines[2],
        spelled(SENTENCES[2]),
        ":3",
    )
    assert "17 of 21 words" in shown
    assert (
        "not empty"
        in eartune("align", trained_model, recording.parent, tmp_path / "out", exit_code=2).err
    )


@pytest.mark.parametrize("model", ["trained_model", "tiny_ctc_model"])
def test_a_transcript_of_something_else_writes_nothing(
    eartune, model, request, recording, tmp_path
):
    recording.with_suffix(".txt").write_text("Lorry tyres rust in spring.\n")
    arguments = request.getfixturevalue(model), recording.parent, tmp_path / "out"
    assert "no part of a transcript matched" in eartune("align", *arguments, exit_code=2).err
    assert not (tmp_path / "out").exists()


@pytest.mark.usefixtures("hears_exactly")
def test_model_labels_are_confident_and_only_ever_train(
    eartune, trained_model, recording, train, refusal, tmp_path
):
    out = tmp_path / "labelled"
    eartune(
        "transcribe",
        trained_model,
        recording,
        "--corpus",
        out,
        "--min-confidence",
        0.9,
        "--language",
        "en",
    )
    clips = check_corpus(out).train.utterances
    assert [clip.text for clip in clips] == [spelled(s) for s in SENTENCES if "f" not in s]

    run = train(f"+data.extra.more.root={out}", "trainer.max_steps=2")
    sizes = run.read_provenance()["data"]
    assert (sizes["train"]["more"]["clips"], list(sizes["val"])) == (3, ["tones"])
    for misuse in (f"data.root={out}", f"data.val={out}", f"data.test={out}"):
        assert "model-labelled" in refusal(misuse, name="refused")
    assert "model-labelled" in eartune("evaluate", trained_model, out, exit_code=2).err


@pytest.mark.parametrize("model", ["trained_model", "tiny_ctc_model"])
def test_words_spell_their_segment_and_lie_in_it_in_order(eartune, model, request, recording):
    arguments = "transcribe", request.getfixturevalue(model), recording, "--language", "en"
    segments = json.loads(eartune(*arguments, "--words").out)["segments"]
    plain = json.loads(eartune(*arguments, "--format", "json").out)["segments"]
    assert plain
    for segment, without in zip(segments, plain, strict=True):
        words = segment.pop("words")
        assert (segment, " ".join(word["text"] for word in words)) == (without, without["text"])
        times = [
            segment["start"],
            *(w[edge] for w in words for edge in ("start", "end")),
            segment["end"],
        ]
        assert times == sorted(times)
        assert all(0 <= word["confidence"] <= 1 for word in words)


def test_wrong_transcripts_rank_first_and_can_be_excluded(eartune, trained_model, train, tmp_path):
    corpus = tiny.write_corpus(tmp_path / "tones")
    clips = tiny.read_manifest(corpus / "train.jsonl")
    longest = sorted(clips, key=lambda clip: -clip["duration"])[:2]
    longest[0]["text"], longest[1]["text"] = longest[1]["text"][0], "x < y & z"
    tiny.write_manifest(corpus / "train.jsonl", clips)
    page = tmp_path / "page.html"
    printed = eartune(
        "check", corpus / "train.jsonl", "--listen", trained_model, "--json", "--html", page
    )
    suspects = json.loads(printed.out)["suspects"]
    wrong = {Path(clip["audio_filepath"]).stem for clip in longest}
    assert wrong <= {suspect["id"] for suspect in suspects[:4]}
    assert "x &lt; y &amp; z" in page.read_text()

    (tmp_path / "ids.txt").write_text("\n".join(["# by ear", *wrong, "test0"]))
    run = train(
        f"data.root={corpus}", f"data.exclude={tmp_path / 'ids.txt'}", "trainer.max_steps=1"
    )
    summary = run.read_summary()
    assert (
        run.read_provenance()["data"]["train"]["tones"]["clips"],
        summary.final["utterances"],
    ) == (14, 4)
    assert "left out 1 test clips" in " ".join(summary.warnings)
    assert "left out 1 test clips" in eartune("compare", run.path).out
    assert json.loads(eartune("evaluate", run.path, corpus, "--json").out)["utterances"] == 4
