"""`eartune split`, and the table of splits that it shares with `check`."""

import json
import tarfile
from itertools import combinations

import pyarrow
import pyarrow.parquet
import pytest

import eartune as package
from eartune.corpora import check_corpus, load_clip


def write(make, speakers=20, each=5, text=lambda s, n: f"word{s} other{n}", **columns):
    rows = []
    for speaker in range(speakers):
        for number in range(each):
            name = f"{speaker}_{number}.wav"
            make.audio(name, 0.1 + (speaker * each + number) / 1000)
            row = {"audio": name, "text": text(speaker, number), "speaker": f"s{speaker}"}
            rows.append(row | {key: value(speaker, number) for key, value in columns.items()})
    make.jsonl("all.jsonl", rows)
    return rows


@pytest.fixture
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("made") / "corpus"


def assert_apart(corpus, value):
    for one, other in combinations(corpus.splits, 2):
        assert not set(map(value, one.utterances)) & set(map(value, other.utterances))


def test_no_speaker_is_in_two_splits_and_the_shares_are_of_duration(make, out, eartune):
    write(make)
    printed = eartune("split", make.root, out, "--val", 0.2, "--test", 0.1, "--json").out
    corpus = check_corpus(out)
    assert_apart(corpus, lambda clip: clip.speaker)
    seconds = [sum(clip.duration for clip in split.utterances) for split in corpus.splits]
    assert [each / sum(seconds) for each in seconds] == pytest.approx([0.7, 0.2, 0.1], abs=0.03)
    assert sum(len(split.utterances) for split in corpus.splits) == 100
    assert {path.suffix for path in out.iterdir()} == {".jsonl"}
    checked = eartune("check", out, "--model", "none", "--json").out
    assert json.loads(printed)["splits"] == json.loads(checked)["splits"]


def test_subtitles_in_several_languages_are_chosen_by_the_flag_that_the_error_names(
    make, out, eartune
):
    for number in range(10):
        make.audio(f"talk{number}.wav", 1 + number / 100)
        for tag, word in (("en", "wind"), ("fi", "tuuli")):
            cue = ["1", "00:00:00,000 --> 00:00:01,000", f"{word} {number}"]
            make.text(f"talk{number}.{tag}.srt", *cue)
    with pytest.raises(package.EartuneError, match="--language"):
        package.split(make.root, out)
    eartune("split", make.root, out, "--language", "fi")
    texts = [clip.text for split in check_corpus(out).splits for clip in split.utterances]
    assert sorted(texts) == [f"tuuli {number}" for number in range(10)]


def test_a_shared_recording_or_a_copy_keeps_its_speakers_together(make, out):
    rows = write(make, speakers=12, each=2)
    for pair in range(6):  # each odd speaker's first clip is a copy of the last one's
        source, copy = (make.root / f"{2 * pair + n}_0.wav" for n in (0, 1))
        copy.write_bytes(source.read_bytes())
    made = package.split(make.root, out, val=0.2, test=0.2)
    assert sum(len(split.utterances) for split in made.corpus.splits) == len(rows)
    assert_apart(made.corpus, lambda clip: int(clip.speaker[1:]) // 2)


def test_a_sentence_that_everyone_reads_stays_only_in_test(make, out):
    write(make, text=lambda s, n: f"word{s} other{n}" if n else "Hello, all" + "!" * (s % 2))
    made = package.split(make.root, out)
    assert_apart(made.corpus, lambda clip: clip.text.rstrip("!"))
    assert_apart(made.corpus, lambda clip: clip.speaker)
    others = {c.speaker for split in made.corpus.splits[:2] for c in split.utterances}
    assert len((out / "unused.jsonl").read_text().splitlines()) == len(others) == len(made.left_out)


def test_a_corpus_of_a_few_sentences_keeps_every_clip_and_says_so(make, out, eartune):
    write(make, text=lambda _, number: f"command{number}")
    printed = eartune("split", make.root, out).out
    assert "repeats a few sentences" in printed
    assert sum(len(split.utterances) for split in check_corpus(out).splits) == 100


def test_by_a_column_and_an_ignored_column_stays_ignored(make, out):
    write(make, site=lambda speaker, _: f"site{speaker // 2}", start=lambda *_: 99)
    package.split(make.root, out, by="Site", columns={"start": "none"})
    corpus = check_corpus(out)
    assert_apart(corpus, lambda clip: dict(clip.columns)["site"])
    assert sum(len(split.utterances) for split in corpus.splits) == 100


@pytest.mark.parametrize("kind", ["parquet", "tar"])
def test_audio_inside_a_shard_is_referred_to_in_place(make, out, kind):
    files = [make.audio(f"{n}.wav", 0.2 + n / 100) for n in range(10)]
    if kind == "parquet":
        table = {"audio": [f.read_bytes() for f in files], "text": [f"n{f.stem}" for f in files]}
        pyarrow.parquet.write_table(pyarrow.table(table), make.path("data.parquet"), 3)
    with tarfile.open(make.path("data.tar"), "w") as archive:
        for file in [*files, *(make.text(f"{f.stem}.txt", f"n{f.stem}") for f in files)]:
            archive.add(file, file.name)
            file.unlink()
    package.split(make.root / f"data.{kind}", out)
    clips = [clip for split in check_corpus(out).splits for clip in split.utterances]
    lengths = {clip.text: len(load_clip(clip)) for clip in clips}
    assert lengths == {f"n{n}": pytest.approx(3200 + 160 * n, abs=1) for n in range(10)}


@pytest.mark.parametrize(
    ("speakers", "options", "message"),
    [
        (2, [], "this corpus has 2"),
        (4, ["--by", "accent"], "Give one of recording, speaker"),
        (4, ["--val", "0.6", "--test", "0.4"], "leave some to train on"),
    ],
)
def test_what_can_not_be_split_is_refused(make, out, eartune, speakers, options, message):
    write(make, speakers=speakers, each=2)
    assert message in eartune("split", make.root, out, *options, exit_code=2).err
    assert not out.exists()


def test_only_an_earlier_result_is_replaced_and_only_if_asked(make, out, eartune):
    write(make, speakers=4, each=1)
    eartune("split", make.root, out)
    first = (out / "test.jsonl").read_text()
    assert "--overwrite" in eartune("split", make.root, out, exit_code=2).err
    eartune("split", make.root, out, "--overwrite")
    assert (out / "test.jsonl").read_text() == first
    assert "a part of" in eartune("split", make.root, make.root / "new", exit_code=2).err


def test_check_gives_unseen_words_shared_sentences_and_the_top_speakers_share(make, eartune):
    said = {"train": ["a b", "c d"], "test": ["A, b!", "a x"]}
    for split, texts in said.items():
        rows = [
            {"audio": make.audio(f"{split}{n}.wav", n + len(split) / 4).name, "text": text}
            | {"speaker": f"{split}{n}"}
            for n, text in enumerate(texts)
        ]
        make.jsonl(f"{split}.jsonl", rows)
    test = json.loads(eartune("check", make.root, "--model", "none", "--json").out)["splits"][
        "test"
    ]
    shares = [test[f"{name}_share"] for name in ("unseen_word", "shared_sentence", "top_speaker")]
    assert shares == pytest.approx([1 / 4, 1 / 2, 2 / 3])
    assert "66.7%         25.0%       50.0%" in eartune("check", make.root, "--model", "none").out
