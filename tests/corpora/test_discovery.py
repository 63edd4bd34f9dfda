import pytest

from eartune.corpora import ReadOptions, Utterance, check_corpus
from eartune.corpora.layouts import READERS, Reader
from eartune.errors import EartuneError
from scripts.splits import prepare_corpus


def sizes(corpus):
    return {split.name: len(split.utterances) for split in corpus.splits}


@pytest.mark.parametrize(
    "names",
    [
        ("train.jsonl", "dev.jsonl", "test.jsonl"),
        ("an4_train_manifest.json", "an4_valid_manifest.json", "an4_eval_manifest.json"),
        ("Training/metadata.jsonl", "validation/metadata.jsonl", "test/metadata.jsonl"),
        ("manifests/train-clean.jsonl", "manifests/eval.jsonl", "manifests/test-clean.jsonl"),
        ("manifest.jsonl", "val.jsonl", "test/metadata.jsonl"),
    ],
)
def test_splits_are_found_by_name(make, names):
    for size, name in enumerate(names, 1):
        make.jsonl(name, make.rows(f"set{size}-", size))
    assert sizes(prepare_corpus(make.root)) == {"train": 1, "val": 2, "test": 3}


def test_manifests_that_overlap_a_split_are_left_and_named(make):
    rows = make.rows("a", 3)
    for name in ("train.jsonl", "train_small.jsonl", "validated.jsonl"):
        make.jsonl(name, rows)
    make.text("train_log.csv", "step,loss", "1,2.5")
    corpus = check_corpus(make.root)
    assert sizes(corpus) == {"train": 3}
    assert corpus.notes[0].startswith("Not read: train_small.jsonl, validated.jsonl.")


def test_a_split_that_makes_no_sense_is_not_quietly_missing(make):
    make.jsonl("train.jsonl", make.rows("a", 3))
    make.text("test.csv", "name,said", "a.wav,hello")
    with pytest.raises(EartuneError, match=r"test.csv:1: the header has no column"):
        prepare_corpus(make.root)


def test_two_layouts_in_one_folder_need_a_choice(make):
    make.jsonl("train.jsonl", make.rows("a", 3))
    make.text("train.csv", "path,text", "audio/a0.wav,hello")
    with pytest.raises(EartuneError, match=r"two ways: as csv or as jsonl.*data.layout"):
        check_corpus(make.root)
    assert sizes(check_corpus(make.root, ReadOptions(layout="csv"))) == {"train": 1}
    with pytest.raises(EartuneError, match=r"no layout 'nemo'.*jsonl, csv"):
        check_corpus(make.root, ReadOptions(layout="nemo"))


def test_named_splits_override_the_root(make):
    make.jsonl("train.jsonl", make.rows("a", 3))
    make.jsonl("dev.jsonl", make.rows("b", 2))
    other = make.jsonl("elsewhere/test.jsonl", make.rows("c", 1))
    assert sizes(prepare_corpus(make.root, val=other)) == {"train": 3, "val": 1}


def test_paths_are_tried_beside_the_manifest_and_then_above_it(make):
    wanted = [make.audio("lists/both.wav"), make.audio("above.wav")]
    make.audio("both.wav")
    manifest = make.text("lists/all.csv", "path,text", "both.wav,one", "above.wav,two")
    assert [clip.audio for clip in check_corpus(manifest).train.utterances] == list(
        map(str, wanted)
    )


@pytest.mark.parametrize("old_root", ["/mnt/gone/corpus/", "D:\\speech\\", "../../old/"])
def test_a_manifest_from_another_machine_is_rerooted(make, old_root):
    wanted = [make.audio(f"moved/{speaker}/1.wav") for speaker in ("ann", "bob")]
    make.audio("moved/1.wav")
    manifest = make.text("m.csv", "path,text", f"{old_root}ann/1.wav,a", f"{old_root}bob/1.wav,b")
    with pytest.raises(EartuneError, match=r"m.csv:2: .*data.audio_root"):
        prepare_corpus(manifest)
    split = check_corpus(manifest, ReadOptions(audio_root=str(make.root / "moved"))).train
    assert [clip.audio for clip in split.utterances] == list(map(str, wanted))


def test_a_folder_without_a_corpus_says_what_it_has(make):
    with pytest.raises(EartuneError, match="no corpus at"):
        check_corpus(make.root)
    make.audio("wavs/a.wav")
    (make.root / "wavs" / "loop").symlink_to(make.root)
    with pytest.raises(EartuneError, match="Found audio, but no transcripts"):
        check_corpus(make.root)


@pytest.mark.parametrize("suffix", [".mine", ".csv"])
def test_a_row_of_the_table_is_enough_to_add_a_layout(make, monkeypatch, suffix):
    def read_mine(path, options):
        name, text = path.read_text().split(" says ")
        yield Utterance(name, str(path.with_name(name)), text.strip())

    reader = Reader(read_mine, (suffix,), lambda path, _: " says " in path.read_text())
    monkeypatch.setitem(READERS, "mine", reader)
    make.text(f"train{suffix}", f"{make.audio('a.wav').name} says yes")
    make.text("test.csv", "file_name,text", f"{make.audio('b.wav').name},no")
    assert [split.layout for split in check_corpus(make.root).splits] == ["mine", "csv"]
