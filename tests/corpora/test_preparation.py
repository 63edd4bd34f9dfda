import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from eartune.audio.decoding import AudioError
from eartune.corpora import ModelLimits, ReadOptions, cache, check_corpus, fingerprint, load_clip
from eartune.corpora.checks import audio as audio_checks
from eartune.errors import EartuneError
from scripts.splits import prepare_corpus
from tests.support.runs import PROJECT

LIMITS = ModelLimits(max_seconds=5, max_tokens=40, count_tokens=lambda text: 5 + len(text.encode()))


def cut_in_half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.fixture
def opened(monkeypatch):
    """The audio files whose headers were read."""
    paths, probe = [], audio_checks.probe_audio
    monkeypatch.setattr(audio_checks, "probe_audio", lambda path: paths.append(path) or probe(path))
    return paths


@pytest.mark.parametrize(
    ("row", "said", "usable"),
    [
        ({"audio": "gone.wav"}, "no such audio file", False),
        ({"audio": "empty.wav"}, "the file is empty", False),
        ({"audio": "cut.wav"}, "truncated", False),
        ({"audio": "cut.flac"}, "truncated", False),
        ({"audio": "silent.wav"}, "silent", False),
        ({"audio": "long.wav"}, "over the model's limit of 5 s", False),
        ({"text": "ഉണ്ടായി ഉണ്ടായി"}, "48 label tokens", False),
        ({"text": None}, "transcript is missing", False),
        ({"id": "a0"}, "duplicate id a0", False),
        ({"duration": -1}, "not a number of seconds", False),
        ({"offset": 500, "duration": 1}, "starts at 500 s", False),
        ({"offset": 0.5, "duration": 1}, "ends at 1.5 s", False),
        ({"offset": 0, "duration": 0.01}, "too short", False),
        ({"offset": 0.5, "duration": 0}, "a duration of 0", False),
        ({"text": "[00:00:01] <i>a</i>"}, "data.literal_text=true", False),
        ({"duration": 3}, "gives a duration of 3 s", True),
        ({"text": "cafÃ©"}, "wrong encoding", False),
        ({"text": '"a ""b"""'}, "doubled quotes", True),
        ({"text": ""}, "blank, but the audio is not silent", False),
        ({"offset": 0, "duration": 0.2, "text": "x" * 30}, "too long for its audio", True),
        ({"audio": "audio/a0.wav", "text": "no 0"}, "duplicate id and audio", True),
    ],
)
def test_each_fault_is_named_with_its_line_and_a_verdict(make, row, said, usable):
    make.audio("fine.wav")
    make.audio("long.wav", 6)
    make.audio("silent.wav", level=0)
    make.path("empty.wav").touch()
    cut_in_half(make.audio("cut.wav"))
    cut_in_half(make.audio("cut.flac"))
    rows = [*make.rows("a", 1), {"audio": "fine.wav", "text": "hello"} | row]
    manifest = make.jsonl("train.jsonl", rows)
    split = check_corpus(make.root, limits=LIMITS).train
    (problem,) = split.problems
    assert said in problem.problem
    assert (problem.where, problem.usable) == (f"{manifest}:2", usable)
    assert len(split.utterances) == 1 + usable
    before_a_run = prepare_corpus(make.root, limits=LIMITS, max_bad_share=0.5, hold_out_seed=None)
    assert before_a_run.train == split


def test_a_run_refuses_too_many_bad_clips(make):
    rows = make.rows("a", 9)
    make.jsonl("train.jsonl", [*rows, {"audio": "gone.wav", "text": "x"}])
    assert len(prepare_corpus(make.root, hold_out_seed=None).train.utterances) == 9
    make.jsonl("train.jsonl", [*rows[1:], {"audio": "gone.wav", "text": "x"}])
    with pytest.raises(EartuneError, match=r"(?s)11.1% .*data.max_bad_share.*train.jsonl:9"):
        prepare_corpus(make.root)


def test_evaluation_keeps_a_long_clip_and_leaves_out_a_missing_one_only_on_request(make):
    make.audio("long.wav", 6)
    bad = [{"audio": name, "text": "x", "id": "twice"} for name in ("long.wav", "gone.wav")]
    manifest = make.jsonl("m.jsonl", make.rows("a", 8) + bad)
    with pytest.raises(
        EartuneError, match=r"(?s)1 of the 10 test clips.*m.jsonl:10.*skip_unusable"
    ):
        prepare_corpus(test=manifest, limits=LIMITS)
    corpus = prepare_corpus(test=manifest, options=ReadOptions(skip_unusable=True), limits=LIMITS)
    assert corpus.excluded == {"test": 1}
    split = corpus.test
    assert [(c.id, c.duration) for c in split.utterances[8:]] == [("twice", 6)]
    assert [problem.usable for problem in split.problems] == [False, False]
    assert pickle.loads(pickle.dumps(split)) == split


def test_audio_and_speakers_in_two_splits_are_found_even_under_another_name(make):
    make.jsonl("train.jsonl", make.rows("a", 2, speakers=2))
    shutil.copy(make.root / "audio/a1.wav", make.root / "copy.wav")
    make.jsonl("test.jsonl", [{"audio": "copy.wav", "text": "x", "speaker": "a-0"}])
    corpus = check_corpus(make.root)
    assert [problem.problem for problem in corpus.test.problems] == ["speaker a-0 is also in train"]
    assert [(problem.where, problem.problem) for problem in corpus.train.problems] == [
        (
            f"{make.root}/train.jsonl:2",
            f"it shares audio with a held-out clip, at {make.root}/test.jsonl:1",
        )
    ]
    assert len(corpus.notes) == 2


def test_validation_is_held_out_by_speaker_and_never_taken_from_test(make):
    make.jsonl("train.jsonl", make.rows("a", 40, speakers=20))
    make.jsonl("test.jsonl", make.rows("b", 3))
    corpus = prepare_corpus(make.root)
    assert [len(split.utterances) for split in corpus.splits] == [36, 4, 3]
    train, val, _ = ({clip.speaker for clip in split.utterances} for split in corpus.splits)
    assert train.isdisjoint(val)
    assert "2 of the 20 speakers" in corpus.notes[0]
    assert prepare_corpus(make.root) == corpus
    assert prepare_corpus(make.root, hold_out_seed=1).val != corpus.val


def test_of_two_speakers_recordings_are_held_out(make):
    corpus = prepare_corpus(make.jsonl("m.jsonl", make.rows("a", 20, speakers=2)))
    assert [len(split.utterances) for split in corpus.splits] == [18, 2]
    assert "2 of the 20 recordings" in corpus.notes[0]


def test_a_moved_corpus_keeps_its_fingerprint_and_an_edited_one_does_not(make, tmp_path):
    rows = make.rows("a", 3)
    make.jsonl("train.jsonl", rows)
    moved = shutil.copytree(make.root, tmp_path / "moved")
    before = fingerprint(check_corpus(make.root).train.utterances)
    assert fingerprint(check_corpus(moved).train.utterances) == before
    make.jsonl("train.jsonl", [rows[0] | {"text": "edited"}, *rows[1:]])
    assert fingerprint(check_corpus(make.root).train.utterances) != before


def test_probed_durations_are_cached_until_the_file_changes(make, opened):
    manifest = make.text("m.csv", "path,text", "a.wav,one", "b.wav,two")

    def durations():
        opened.clear()
        return [clip.duration for clip in prepare_corpus(test=manifest).test.utterances]

    make.audio("a.wav", 1)
    make.audio("b.wav", 2)
    assert (durations(), len(opened)) == ([1, 2], 2)
    assert (durations(), opened) == ([1, 2], [])
    changed = make.audio("b.wav", 3)
    assert (durations(), opened) == ([1, 3], [str(changed)])


def test_a_shared_torn_or_unwritable_cache_changes_nothing(make, tmp_path, monkeypatch):
    monkeypatch.setenv("EARTUNE_CACHE", str(tmp_path / "cache"))
    manifest = make.jsonl("m.jsonl", make.rows("a", 10))
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(prepare_corpus, [manifest] * 4)
    assert others == [first] * 3
    logs = list(cache.cache_folder().rglob("*.jsonl"))
    assert logs
    for log in logs:
        cut_in_half(log)
    assert prepare_corpus(manifest) == first
    monkeypatch.setenv("EARTUNE_CACHE", str(manifest))
    assert prepare_corpus(manifest) == first


def test_a_large_manifest_is_sampled_and_the_sample_speaks_for_it(make, opened, monkeypatch):
    monkeypatch.setattr(audio_checks, "MAX_HEADERS_READ", 50)
    monkeypatch.setattr(audio_checks, "SAMPLED_HEADERS", 10)
    rows = [{"audio": f"gone/{index}.wav", "duration": 1, "text": "x"} for index in range(500)]
    with pytest.raises(EartuneError, match="No clip of the train split is usable"):
        prepare_corpus(make.jsonl("m.jsonl", rows))
    assert len(opened) == 10


def test_what_check_found_is_listed_by_a_run_without_changing_its_clips(make, monkeypatch):
    monkeypatch.setattr(audio_checks, "SAMPLED_DECODES", 0)
    make.jsonl("train.jsonl", make.rows("a", 10))
    make.audio("audio/a3.wav", 0.5, level=0)
    before = prepare_corpus(make.root, hold_out_seed=None).train
    check_corpus(make.root)
    after = prepare_corpus(make.root, hold_out_seed=None).train
    assert (len(before.problems), len(after.problems)) == (0, 1)
    assert after.utterances == before.utterances
    with pytest.raises(AudioError, match=r"a3\.wav: the audio is silent"):
        load_clip(after.utterances[3])


MEASURE_READING = """
import resource, sys, time
from scripts.splits import prepare_corpus
started = time.process_time()
corpus = prepare_corpus(sys.argv[1], max_bad_share=1, hold_out_seed=None)
peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
print(len(corpus.train.utterances), time.process_time() - started, peak_bytes)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is counted in Linux's units")
def test_a_million_clips_are_read_in_linear_time_and_under_a_gigabyte(make):
    def measure(count):
        with make.path("train.jsonl").open("w") as file:
            for index in range(count):
                text = f"sentence {index} " + "of some ordinary length " * 3
                file.write(
                    f'{{"audio_filepath": "audio/{index:08}.flac", "duration": 7.5, '
                    f'"text": "{text}", "speaker": "s{index % 5000}"}}\n'
                )
        command = [sys.executable, "-c", MEASURE_READING, make.root]
        output = subprocess.check_output(command, cwd=PROJECT)
        clips, cpu_seconds, peak_bytes = map(float, output.split())
        assert clips == count - audio_checks.SAMPLED_HEADERS  # the sample finds no audio
        return cpu_seconds, peak_bytes

    (small_seconds, _), (large_seconds, peak_bytes) = measure(100_000), measure(1_000_000)
    assert large_seconds < 20 * small_seconds
    assert peak_bytes < 1e9
