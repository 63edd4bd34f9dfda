"""Layouts in which a transcript only names its recording, or lies in a file apart from the list."""

import pytest

from eartune.corpora import check_corpus
from eartune.corpora.audio_paths import find_recordings
from eartune.errors import EartuneError
from tests.support.clips import problems, spans, texts


def test_each_splits_transcripts_find_its_audio_and_speakers(make):
    for split, speaker in (("train", 41), ("test", 52)):
        make.audio(f"{split}/audio/{speaker}/7/{speaker}_7_0.flac")
        make.text(f"{split}/transcripts.txt", f"{speaker}_7_0\tsaid in {split}")
        make.text(f"{split}/segments.txt", f"{speaker}_7_0\tbook.mp3\t0\t1.0")
    corpus = check_corpus(make.root)
    assert texts(corpus) == {"train": ["said in train"], "test": ["said in test"]}
    assert corpus.test.utterances[0].speaker == "52"


def test_one_transcript_file_takes_its_splits_from_the_paths(make):
    make.audio("wav/train/S1/BS1W1.wav"), make.audio("wav/dev/S2/BS2W1.wav")
    path = make.text("transcript/all_v1.txt", "BS1W1 风 来 了", "BS2W1 收 帆", "BS3W1 没 有")
    for corpus in (check_corpus(make.root), check_corpus(path)):
        assert texts(corpus) == {"train": ["风 来 了"], "val": ["收 帆"]}
        assert "no such audio file" in problems(corpus.train)


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("asr.tsv", ["id\tnormalized_text\tspeaker_id", "x1\thi\tNone", "gone\tho\t3"]),
        ("asr.jsonl", ['{"id": "x1", "text": "hi"}', '{"id": "gone", "text": "ho"}']),
        ("asr.csv", ["file,text", "x1.ogg,hi", "gone.ogg,ho"]),
        ("texts/x1.txt", ["hi"]),
    ],
)
def test_a_name_is_found_in_any_folder(make, read, name, lines):
    make.audio("2031/may/x1.ogg")
    make.text(name, *lines)
    assert (spans(read()), len(read().problems)) == ([("hi", 0, 1)], len(lines) > 1)
    assert read().utterances[0].speaker is None


def test_a_namesake_is_never_taken_for_the_recording(make, read):
    for name in ("ida/1.wav", "ole/1.wav", "ole/2.wav"):
        make.audio(name)
    make.text("ida/metadata.csv", "file,text", "1.wav,one", "2.wav,two")
    assert spans(read()) == [("one", 0, 1)]
    make.text("all.csv", "id,text", "1,one", "2,two")
    assert spans(read("all.csv")) == [("two", 0, 1)]
    assert "'1' may be" in problems(read("all.csv"))


def test_a_list_of_speakers_is_no_transcript(make, read):
    make.audio("a/x1.wav")
    make.text("who.txt", "x1 ida")
    with pytest.raises(EartuneError, match="no transcripts"):
        read()


def test_a_manifest_may_be_named_like_its_recording(make):
    for split in ("train", "test"):
        make.jsonl(f"{split}.jsonl", [{"audio": make.audio(f"{split}.wav").name, "text": split}])
    assert texts(check_corpus(make.root)) == {"train": ["train"], "test": ["test"]}


def test_wenets_list_gives_way_to_the_kaldi_files_that_it_was_made_from(make, read):
    make.jsonl("data.list", [{"key": "a", "wav": make.audio("a.wav").name, "txt": "listed"}])
    assert spans(read()) == [("listed", 0, 1)]
    make.text("wav.scp", "a a.wav"), make.text("text", "a corrected")
    assert spans(read()) == [("corrected", 0, 1)]


def test_fairseqs_files_are_paired_line_by_line(make, read):
    make.audio("audio/a.wav"), make.audio("audio/b.wav", 2)
    make.text("train.tsv", "/another/machine", "a.wav\t16000", "b.wav\t32000")
    with pytest.raises(EartuneError, match=r"train\.wrd"):
        read()
    make.text("train.ltr", "G O | O N |", "N O |")
    assert (spans(read()), problems(read())) == ([("GO ON", 0, 1), ("NO", 0, 2)], "")
    make.text("train.wrd", "go on")
    with pytest.raises(EartuneError, match=r"train.wrd has fewer lines"):
        read()


@pytest.mark.parametrize("count", ["1.6E+04", "", "16,000"])
def test_fairseqs_counts_never_pass_for_transcripts(make, read, count):
    make.audio("a.wav"), make.audio("b.wav", 2)
    make.text("train.tsv", ".", f"a.wav\t{count}", "b.wav\t32000")
    make.text("train.wrd", "go on", "no")
    assert spans(read()) == [("no", 0, 2)]
    assert "a count of samples" in problems(read())


def test_a_recording_that_is_given_twice_comes_once(make):
    path = make.audio("takes/a.wav")
    make.path("link.wav").symlink_to(path)
    assert list(find_recordings([path.parent, path, make.root / "link.wav"])) == [path]
