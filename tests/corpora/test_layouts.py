import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from eartune.audio.decoding import AudioError, load_audio
from eartune.corpora import ReadOptions, check_corpus, load_clip
from eartune.corpora.preparation import read_unchecked
from eartune.corpora.records import Command, Utterance
from eartune.errors import EartuneError
from scripts.splits import prepare_corpus
from tests.support.clips import spans


def read(root, **options):
    (split,) = check_corpus(root, ReadOptions(**options)).splits
    return split


def test_an_offset_makes_a_segment(make):
    whole = load_audio(make.audio("long.wav", 4))
    rows = [{"audio_filepath": "long.wav", "offset": s, "duration": 1, "text": "x"} for s in (0, 2)]
    split = read(make.jsonl("m.jsonl", rows))
    assert [clip.id for clip in split.utterances] == ["long", "long@2.000"]
    np.testing.assert_array_equal(load_clip(split.utterances[0]), whole[:16_000])
    np.testing.assert_array_equal(load_clip(split.utterances[1]), whole[32_000:48_000])


def test_speechbrain_counts_start_and_stop_in_samples(make):
    make.audio("a.wav", 4)
    make.text("m.csv", "ID,duration,wav,start,stop,wrd", "u1,1.5,$data_root/a.wav,16000,40000,HI")
    assert spans(read(make.root)) == [("HI", 1.0, 1.5)]


def test_unusual_columns_are_named_by_the_user(make):
    make.audio("a.wav")
    make.text("metadata.csv", "Recording,Said,start", "a.wav,hello,soon")
    with pytest.raises(EartuneError, match=r"metadata.csv:1: .*'Said'.*data.columns.audio"):
        read(make.root)
    columns = {"audio": "recording", "text": "Said", "start": "none"}
    assert spans(read(make.root, columns=columns)) == [("hello", 0, 1)]
    with pytest.raises(EartuneError, match="no field 'words'"):
        read(make.root, columns={"words": "Said"})


def test_common_voice_has_a_clip_on_each_line_whatever_its_quotes(make):
    texts = ['"Open', "no quote", 'close"', '"Both"', 'a "" b']
    for index in range(len(texts)):
        make.audio(f"clips/{index}.mp3")
    rows = (f"c1\t{index}.mp3\t{text}\tcy" for index, text in enumerate(texts))
    make.text("train.tsv", "client_id\tpath\tsentence\tlocale", *rows)
    make.text("clip_durations.tsv", "clip\tduration[ms]", "0.mp3\t1044")
    split = read(make.root)
    assert [clip.text for clip in split.utterances] == texts
    assert (split.utterances[0].speaker, split.utterances[0].language) == ("c1", "cy")
    assert [clip.duration for clip in split.utterances[:2]] == [1.044, 1.0]


def test_a_stray_quote_in_a_csv_swallows_no_row(make):
    for name in "abcd":
        make.audio(f"{name}.wav")
    rows = ['a.wav,"open', 'b.wav,close"', 'c.wav,"two', 'lines"', "d.wav,one, two"]
    split = read(make.text("m.csv", "path,text", *rows))
    assert [clip.text for clip in split.utterances] == ['"open', 'close"', "two lines"]
    (problem,) = split.problems
    assert problem.where.endswith("m.csv:6")
    assert "double quotes" in problem.problem


def test_kaldi_joins_its_files_and_names_what_does_not_join(make):
    make.audio("rec.flac", 4)
    make.text("wav.scp", "rec flac -c -d -s rec.flac |")
    make.text("segments", "a rec 0.5 1.5", "b rec 3 -1", "c gone 0 1", "d rec 0 1", "e rec 2 1")
    make.text("text", "a one", "b two", "c three", "e five", "f six")
    make.text("utt2spk", "a ann")
    split = read(make.root)
    assert spans(split) == [("one", 0.5, 1.0), ("two", 3.0, 1.0)]
    assert [clip.speaker for clip in split.utterances] == ["ann", None]
    places = [problem.where.rpartition("/")[2] for problem in split.problems]
    assert places == ["segments:3", "segments:4", "segments:5", "text:5"]


def test_kaldi_files_may_be_in_any_order_and_their_repeats_are_named(make):
    for seconds, name in enumerate("abc", 1):
        make.audio(f"{name}.wav", seconds)
    make.text("wav.scp", "c c.wav", "c a.wav", "a a.wav", "b b.wav", "a b.wav")
    make.text("text", "a one", "b two", "c three", "b again")
    split = read(make.root)
    assert spans(split) == [("one", 0, 1), ("two", 0, 2), ("three", 0, 3)]
    found = [(p.where.rpartition("/")[2], p.problem.partition(";")[0]) for p in split.problems]
    assert found == [
        ("text:4", "duplicate id b"),
        ("wav.scp:2", "duplicate id c"),
        ("wav.scp:5", "duplicate id a"),
    ]


@pytest.mark.parametrize(
    ("command", "channel"),
    [
        ("/usr/bin/flac -cds 'my call.wav'", None),
        ("sox 'my call.wav' -t wav -r 16000 -b 16 -", None),
        ("sox 'my call.wav' -t wav - remix 1", 0),
        ("sph2pipe -f wav -p -c 2 'my call.wav'", 1),
        ('ffmpeg -v 8 -i "my call.wav" -f wav -ar 16000 -ac 1 -', None),
    ],
)
def test_a_command_that_only_converts_is_read_directly(make, command, channel):
    path = make.audio("my call.wav", channels=2)
    make.text("wav.scp", f"a {command} |")
    make.text("text", "a hello")
    (clip,) = read(make.root).utterances
    assert clip.audio == str(path)
    np.testing.assert_array_equal(load_clip(clip), load_audio(path, channel=channel))


@pytest.mark.parametrize(
    "command",
    [
        "touch ran; cat a.wav",
        "sox $(touch ran) -t wav -",
        "sox a.wav -t wav - speed 1.1",
        "sox -t raw -r 8000 a.wav -t wav -",
        "sph2pipe -t 1:2 a.wav",
        "ffmpeg -ss 1 -i a.wav -f wav -",
    ],
)
def test_any_other_command_is_refused_by_its_line(make, command):
    make.audio("a.wav")
    make.text("wav.scp", "", f"a {command} |")
    make.text("text", "a hello")
    with pytest.raises(EartuneError, match=r"wav.scp:2: .*data.allow_commands"):
        prepare_corpus(make.root)
    (clip,) = [c for c in read_unchecked(make.root)["train"] if isinstance(c, Utterance)]
    with pytest.raises(AudioError, match="was not run"):
        load_clip(clip)
    assert not (make.root / "ran").exists()


def test_commands_run_when_allowed(make):
    make.audio("a.wav", 2)
    make.text("wav.scp", "a cat a.wav | cat |", "b exit 3 |")
    make.text("text", "a hello", "b there")
    split = read(make.root, allow_commands=True)
    assert spans(split) == [("hello", 0, 2)]
    assert "exited with 3" in split.problems[0].problem


def test_sph2pipe_is_a_real_command_for_audio_that_only_it_decodes(make):
    header = "NIST_1A\n   1024\nsample_coding -s27 ulaw,embedded-shorten-v2.00\nend_head\n"
    make.text("a.sph", header.ljust(2048))
    make.text("wav.scp", "a sph2pipe -f wav a.sph |")
    make.text("text", "a hello")
    assert "data.allow_commands" in read(make.root).problems[0].problem
    (clip,) = read_unchecked(make.root, ReadOptions(allow_commands=True))["train"]
    assert isinstance(clip.source, Command)


def test_ljspeech_gives_the_spoken_form_unless_told_otherwise(make):
    make.audio("wavs/LJ1.wav")
    make.text("metadata.csv", 'LJ1|"No. 2|"Number two')
    assert spans(read(make.root)) == [('"Number two', 0, 1)]
    assert spans(read(make.root, columns={"text": "2"})) == [('"No. 2', 0, 1)]


def test_lhotse_supervisions_are_placed_within_their_cut_and_channel(make):
    path = make.audio("call.wav", 4, channels=2)
    recording = {"sources": [{"type": "file", "channels": [0, 1], "source": "call.wav"}]}
    turns = [
        {"id": "ask", "start": 0, "duration": 1, "channel": 0, "text": "hi"},
        {"id": "answer", "start": 1.5, "duration": 0.5, "channel": 1, "text": "yes"},
    ]
    cut = {"id": "c", "start": 1, "duration": 3, "supervisions": turns, "recording": recording}
    faster = cut | {"id": "f", "supervisions": turns[:1]}
    faster["recording"] = recording | {"transforms": [{"name": "Speed"}]}
    empty = cut | {"id": "e", "supervisions": [turns[0] | {"duration": 0}]}
    untimed = cut | {"id": "u", "start": float("nan")}
    split = read(make.jsonl("cuts.jsonl", [cut, faster, {"tracks": []}, empty, untimed]))
    assert spans(split) == [("hi", 1, 1), ("yes", 2.5, 0.5)]
    np.testing.assert_array_equal(load_clip(split.utterances[1]), load_audio(path, 2.5, 0.5, 1))
    causes = ["save_audios", "save_audios", "no duration", "not a number"]
    assert all(cause in each.problem for cause, each in zip(causes, split.problems, strict=True))


def test_folders_of_sidecars_are_speakers_and_lone_audio_is_reported(make):
    for name in ("ann/1.wav", "bob/1.flac", "cy/1.wav"):
        make.audio(name)
    make.text("ann/1.txt", "two", "lines")
    make.text("bob/1.lab", "NA")
    make.text("ann/._1.wav", "left by macOS")
    split = read(make.root)
    found = [(clip.id, clip.speaker, clip.text) for clip in split.utterances]
    assert found == [("1", "ann", "two lines"), ("1#2", "bob", "NA")]
    assert [problem.where for problem in split.problems] == [str(make.root / "cy/1.wav")]


def test_webvtt_loses_its_markup_and_keeps_its_voices(make):
    make.audio("talk.wav", 5)
    make.text(
        "talk.en.vtt",
        *("WEBVTT", "Kind: captions", "", "NOTE not speech", "nor this", ""),
        *(
            "intro",
            "00:00.500 --> 00:02.000 align:start",
            "<v Ann>Fish &amp; <i>chips</i>",
            "<unk>",
        ),
        *("", "00:00:02.500 --> 00:00:03.000", "42", "", "00:04.000 --> 00:03.000", "backwards"),
    )
    split = read(make.root)
    assert spans(split) == [("Fish & chips <unk>", 0.5, 1.5), ("42", 2.5, 0.5)]
    assert split.utterances[0].speaker == "Ann"
    assert [problem.where.rpartition("/")[2] for problem in split.problems] == ["talk.en.vtt:15"]


@pytest.mark.parametrize("respace", [("\n", "\n"), ("\n\n", "\n"), ("\n", "\r\r\n")])
def test_srt_survives_missing_and_doubled_blank_lines(make, respace):
    make.audio("talk.wav", 3)
    cues = "1\n00:00:00,000 --> 00:00:01,000\n42\n\n2\n00:00:01,000 --> 00:00:02,500\nNOTE this\n"
    split = read(make.text("talk.srt", cues.replace(*respace)))
    assert (spans(split), split.problems) == ([("42", 0, 1), ("NOTE this", 1, 1.5)], [])


def test_parquet_shards_hold_their_audio(make):
    files = [make.audio(f"../originals/{index}.flac", 1 + index) for index in range(4)]
    for shard in range(2):
        rows = [
            {"audio": {"bytes": file.read_bytes(), "path": None}, "text": "hi", "begin_time": 60.0}
            for file in files[2 * shard :][:2]
        ]
        path = make.path(f"data/train-0000{shard}-of-00002.parquet")
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path, row_group_size=1)
    split = read(make.root)
    assert not split.problems
    for clip, file in zip(split.utterances, files, strict=True):
        np.testing.assert_array_equal(load_clip(clip), load_audio(file))


def test_a_parquet_shard_that_is_written_again_gives_its_new_audio(make):
    for seconds in (1, 2):
        file = make.audio("../original.flac", seconds)
        table = pyarrow.Table.from_pylist([{"audio": {"bytes": file.read_bytes()}, "text": "hi"}])
        pyarrow.parquet.write_table(table, make.path("train.parquet"))
        (clip,) = read(make.root).utterances
        np.testing.assert_array_equal(load_clip(clip), load_audio(file))


@pytest.mark.parametrize("audio", ["a.wav", {"bytes": None, "path": "a.wav"}])
def test_parquet_may_hold_paths_instead(make, audio):
    make.audio("a.wav")
    table = pyarrow.Table.from_pylist([{"audio": audio, "sentence": "hi"}])
    pyarrow.parquet.write_table(table, make.path("metadata.parquet"))
    assert spans(read(make.root)) == [("hi", 0, 1)]
