"""No training clip shares audio with a held-out one, and what is held out can be scored."""

import shutil

import pytest
import soundfile

from eartune.corpora import ReadOptions, check_corpus
from eartune.corpora.checks import audio as audio_checks
from eartune.errors import EartuneError
from scripts.splits import prepare_corpus


def ids(split):
    return [clip.id for clip in split.utterances]


def segments(name, starts, seconds=1.0, **more):
    return [
        {"audio": name, "offset": start, "duration": seconds, "text": f"at {start}", **more}
        for start in starts
    ]


@pytest.mark.parametrize("files_opened", [20_000, 0])
@pytest.mark.parametrize("way", ["same file", "link", "copy", "flac"])
def test_a_test_clip_is_dropped_from_training_however_it_got_there(
    make, way, files_opened, monkeypatch
):
    monkeypatch.setattr(audio_checks, "MAX_HEADERS_READ", files_opened)
    monkeypatch.setattr(audio_checks, "SAMPLED_HEADERS", 1)
    test = make.rows("t", 2)
    original, twin = make.root / test[0]["audio"], make.root / "twin.wav"
    if way == "same file":
        twin = original
    elif way == "link":
        twin.symlink_to(original)
    elif way == "copy":
        shutil.copy(original, twin)
    else:
        soundfile.write(twin := twin.with_suffix(".flac"), *soundfile.read(original, dtype="int16"))
    make.jsonl("test.jsonl", test)
    make.jsonl("train.jsonl", [*make.rows("a", 4), test[0] | {"audio": str(twin)}])
    corpus = prepare_corpus(make.root, hold_out_seed=None)
    assert (ids(corpus.train), corpus.overlapping) == (["a0", "a1", "a2", "a3"], 1)


def test_an_overlapping_span_is_dropped_but_not_a_neighbour_or_the_other_channel(make):
    make.audio("call.wav", 70, channels=2)
    make.jsonl("test.jsonl", segments("call.wav", [29.5], channel="A"))
    train = segments("call.wav", [28.51, 29.0, 30.2, 30.5], channel="A")
    make.jsonl("train.jsonl", [*train, *segments("call.wav", [29.6], channel="B")])
    for corpus in (check_corpus(make.root), prepare_corpus(make.root, hold_out_seed=None)):
        assert [clip.start for clip in corpus.train.utterances] == [28.51, 30.5, 29.6]


def test_validation_loses_its_test_clips_and_the_same_set_twice_only_validates(make):
    test = make.jsonl("test.jsonl", rows := make.rows("t", 2))
    make.jsonl("train.jsonl", make.rows("a", 3))
    make.jsonl("dev.jsonl", [*make.rows("v", 1), rows[0]])
    assert ids(prepare_corpus(make.root).val) == ["v0"]
    twice = prepare_corpus(make.root, val=test)
    assert (ids(twice.val), twice.test) == (["t0", "t1"], None)


def test_a_corpus_with_nothing_left_to_train_on_is_refused(make):
    manifest = make.jsonl("m.jsonl", make.rows("a", 3))
    with pytest.raises(EartuneError, match=r"No clip is left .* data.trust_splits=true"):
        prepare_corpus(train=manifest, val=manifest)


@pytest.mark.parametrize("speakers", [4, 5, 9, 12])
def test_whole_speakers_are_held_out_if_some_come_near_a_tenth(make, speakers):
    corpus = prepare_corpus(make.jsonl("m.jsonl", make.rows("a", 36, speakers)))
    trained, held = ({clip.speaker for clip in split.utterances} for split in corpus.splits)
    assert held
    assert trained.isdisjoint(held)


@pytest.mark.parametrize("recordings", [2, 3, 8])
def test_else_whole_recordings_are(make, recordings):
    names = [make.audio(f"talk{n}.wav", 7).name for n in range(recordings)]
    rows = [row for name in names for row in segments(name, range(6), speaker="ann")]
    corpus = prepare_corpus(make.jsonl("m.jsonl", rows))
    trained, held = ({clip.audio for clip in split.utterances} for split in corpus.splits)
    assert (len(held), trained.isdisjoint(held)) == (1, True)


def test_one_recording_gives_up_some_of_its_clips(make):
    make.audio("talk.wav", 21)
    corpus = prepare_corpus(make.jsonl("m.jsonl", segments("talk.wav", range(20))))
    assert [len(split.utterances) for split in corpus.splits] == [18, 2]


def test_copies_are_named_and_held_out_together(make):
    rows = make.rows("a", 10)
    shutil.copytree(make.root / "audio", make.root / "again")
    copies = [row | {"audio": row["audio"].replace("audio", "again")} for row in rows]
    corpus = prepare_corpus(make.jsonl("m.jsonl", rows + copies))
    assert sum("is a copy of that at" in each.problem for each in corpus.train.problems) == 10
    assert (len(corpus.train.utterances), len({c.digest for c in corpus.val.utterances})) == (18, 1)


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ({"audio": "gone.wav"}, "no such audio file"),
        ({"text": ""}, "blank_is_silence"),
        ({"duration": "soon"}, "not a number of seconds"),
    ],
)
@pytest.mark.parametrize("in_one_table", [False, True])
def test_a_test_clip_that_cannot_be_scored_is_refused_or_left_out(make, row, said, in_one_table):
    train, test = make.rows("a", 20), make.rows("t", 3)
    test[1] |= row
    if in_one_table:
        rows = [r | {"split": "train"} for r in train] + [r | {"split": "test"} for r in test]
        make.jsonl("all.jsonl", rows)
    else:
        make.jsonl("train.jsonl", train)
        make.jsonl("test.jsonl", test)
    with pytest.raises(EartuneError, match=rf"(?s)1 of the 3 test clips.*{said}.*skip_unusable"):
        prepare_corpus(make.root)
    corpus = prepare_corpus(make.root, options=ReadOptions(skip_unusable=True))
    assert (ids(corpus.test), corpus.excluded) == (["t0", "t2"], {"test": 1})


def test_a_blank_is_right_beside_quiet_audio_on_request_or_in_a_set_of_noises(make):
    make.audio("quiet.wav", level=0.001)
    rows = make.rows("t", 2)
    quiet = make.jsonl("quiet.jsonl", [rows[0], {"audio": "quiet.wav", "text": ""}])
    loud = make.jsonl("loud.jsonl", [rows[0], rows[1] | {"text": ""}])
    noises = make.jsonl("noises.jsonl", [row | {"text": ""} for row in rows])
    for manifest, declared in ((quiet, False), (loud, True), (noises, False)):
        corpus = prepare_corpus(test=manifest, options=ReadOptions(blank_is_silence=declared))
        assert len(corpus.test.utterances) == 2
