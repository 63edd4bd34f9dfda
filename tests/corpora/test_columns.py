import datetime
import json
import unicodedata

import numpy as np
import openpyxl
import pytest

from eartune.audio.decoding import load_audio
from eartune.corpora import ReadOptions, check_corpus, load_clip
from eartune.corpora.layouts import workbook
from eartune.errors import EartuneError
from scripts.splits import prepare_corpus
from tests.support.clips import problems, spans, texts


@pytest.mark.parametrize(
    ("names", "values"),
    [
        ("start_ms,end_ms", "1000,2500"),
        ("from_ms,to_ms", '"1,000",2 500'),
        ("Start (s),Duration [ms]", "1,1500"),
        ("Begin Time - ss.msec,End Time - ss.msec", "1.0,2.5"),
        ("segment_start_sample,segment_end_sample", "16000,40000"),
        ("onset,offset", "1,2.5"),
        ("tmin,tmax", "1,2.5"),
        ("startTimeMs,endTimeMs", "0:01.0,0:02.5"),
    ],
)
def test_a_time_column_may_name_its_unit(make, read, names, values):
    make.audio("a.wav", 4)
    make.text("metadata.csv", f"file,text,{names}", f"a.wav,hi,{values}")
    assert spans(read()) == [("hi", 1, 1.5)]


@pytest.mark.parametrize(
    "audio",
    [{"path": "a.wav", "start": 1, "end": 2.5}, {"file": "a.wav", "start": 16000, "stop": 40000}],
)
def test_times_may_lie_inside_the_audio_field(make, read, audio):
    make.audio("a.wav", 4)
    make.jsonl("train.jsonl", [{"audio": audio, "text": "hi"}])
    assert spans(read()) == [("hi", 1, 1.5)]


@pytest.mark.parametrize(("times", "lacks"), [(",2", "start"), ("1,n/a", "end")])
def test_a_segment_with_one_of_its_times_is_unusable(make, read, times, lacks):
    make.audio("a.wav", 4)
    make.text("metadata.csv", "file,text,start,end", f"a.wav,hi,{times}")
    assert (spans(read()), f"its {lacks} is missing" in problems(read())) == ([], True)


def test_rows_that_each_take_a_whole_recording_are_unusable(make, read):
    make.audio("a.wav", 4)
    make.text("metadata.csv", "id,file,text,von,bis", "1,a.wav,hi,0,1000", "2,a.wav,ho,2000,3000")
    assert (spans(read()), problems(read()).count("each take the whole of")) == ([], 2)
    assert "Not read: 'von', 'bis'" in read().reading[0]


def test_clips_that_are_already_cut_are_not_cut_again(make, read):
    make.audio("a.wav", 1), make.audio("b.wav", 2)
    make.text(
        "metadata.csv", "file,text,start_ms,end_ms", "a.wav,hi,5000,6000", "b.wav,ho,7000,9000"
    )
    assert spans(read()) == [("hi", 0, 1), ("ho", 0, 2)]


@pytest.mark.parametrize("values", [("A", "B"), ("left", "Right"), (0, 1), (1, 2)])
def test_a_channel_is_picked_however_it_is_counted(make, read, values):
    path = make.audio("call.wav", channels=2)
    make.jsonl("m.jsonl", [{"audio": "call.wav", "text": f"{v}", "channel": v} for v in values])
    for channel, clip in enumerate(read().utterances):
        np.testing.assert_array_equal(load_clip(clip), load_audio(path, channel=channel))
    assert (len(read().utterances), problems(read())) == (2, "")


@pytest.mark.parametrize(
    ("value", "setting", "options", "picked"),
    [
        ("Radio Nord", "data.columns.channel=none", {"columns": {"channel": "none"}}, None),
        (1, "data.first_channel", {"first_channel": 0}, 1),
        (1, "data.first_channel", {"first_channel": 1}, 0),
    ],
)
def test_a_doubtful_channel_needs_a_choice(make, read, value, setting, options, picked):
    make.jsonl("m.jsonl", [{"audio": "a.wav", "text": "hi", "channel": value}])
    make.audio("a.wav", channels=1)
    assert [clip.channel for clip in read().utterances] == [None]
    make.audio("a.wav", channels=2)
    with pytest.raises(EartuneError, match=f"m.jsonl:1: .*{setting}"):
        read()
    assert [clip.channel for clip in read(**options).utterances] == [picked]


def test_rows_go_to_the_splits_that_they_name(make):
    rows = make.rows("u", 5)
    marks = ["Train", "validation", "test", "", "train"]
    path = make.jsonl("all.jsonl", [r | {"split": m} for r, m in zip(rows, marks, strict=True)])
    expected = {"train": ["no 0", "no 4"], "val": ["no 1"], "test": ["no 2"]}
    assert texts(check_corpus(make.root)) == texts(prepare_corpus(path)) == expected
    assert texts(prepare_corpus(train=path, val=path, test=path)) == expected


def test_a_test_row_never_trains_even_if_only_it_names_a_split(make, read):
    rows = make.rows("u", 3)
    make.jsonl("train.jsonl", [*rows[:2], rows[2] | {"split": "test"}])
    assert [clip.text for clip in read().utterances] == ["no 0", "no 1"]
    assert "must not be trained on" in problems(read())
    assert len(read(columns={"split": "none"}).utterances) == 3


def test_abbreviated_splits_are_read_and_unknown_ones_never_train(make):
    def marked(*marks):
        rows = zip(make.rows("u", len(marks)), marks, strict=True)
        return check_corpus(make.jsonl("all.jsonl", [row | {"split": m} for row, m in rows]))

    assert texts(marked("trn", "tst")) == {"train": ["no 0"], "test": ["no 1"]}
    assert "Left out, rows whose split is 'other': 1." in marked("train", "other").train.reading
    with pytest.raises(EartuneError, match=r"all.jsonl:1: the split 'lern'.*columns.split=none"):
        marked("lern", "prüf")


@pytest.mark.parametrize(
    ("paths", "sizes"),
    [
        (["d/train/a", "d/train/b", "d/test/a", "d/more/a"], {"train": 3, "test": 1}),
        (["train_1", "dev_1"], {"train": 1, "val": 1}),
        (["test/ida/a", "test/ole/a"], {"train": 2}),
        (["val_smith/a", "ida/a"], {"train": 2}),
        (["test_1", "test_2"], {"train": 2}),
    ],
)
def test_the_audios_paths_may_name_the_splits(make, paths, sizes):
    make.text("all.csv", "file,text", *(f"{make.audio(f'{path}.wav')},hi" for path in paths))
    assert {name: len(own) for name, own in texts(check_corpus(make.root)).items()} == sizes
    ignoring = ReadOptions(columns={"split": "none"})
    assert list(texts(check_corpus(make.root, ignoring))) == ["train"]


def test_to_translate_the_label_is_the_translation(make, read):
    make.audio("clips/a.mp3")
    row = 'a.mp3\tEr rief \\"Halt\\".\tHe called \\"stop\\".\tp1'
    make.text("train.tsv", "path\tsentence\ttranslation\tclient_id", row)
    assert read().utterances[0].text == 'Er rief "Halt".'
    assert read(translate=True).utterances[0].text == 'He called "stop".'


def test_an_id_may_number_the_sentence(make, read):
    make.jsonl("m.jsonl", [row | {"id": n % 3} for n, row in enumerate(make.rows("u", 6))])
    assert [clip.id for clip in read().utterances] == [f"u{n}" for n in range(6)]


@pytest.mark.parametrize(
    ("row", "speaker", "language"),
    [
        ("{}|row number {}|ida", "ida", None),
        ("{}|7|row number {}", "7", None),
        ("{}|ida|EN|row number {}", "ida", "EN"),
        ("{0}|Row number {1}.|row number {1}|ida", "ida", None),
        ("{}|row number {}|1.25", None, None),
    ],
)
def test_a_file_with_bars_may_have_more_than_texts(make, read, row, speaker, language):
    for number in range(3):
        make.audio(f"wavs/{number}.wav")
    make.text("metadata.csv", *(row.format(number, number) for number in range(3)))
    clip = read().utterances[2]
    assert (clip.text, clip.speaker, clip.language) == ("row number 2", speaker, language)
    assert not problems(read())


def test_a_file_with_bars_and_two_texts_needs_a_choice(make, read):
    make.audio("wavs/1.wav")
    make.text("metadata.csv", "1|the gate is open|ворота открыты")
    with pytest.raises(EartuneError, match=r"metadata.csv:1: .*data.columns.text=2"):
        read()
    assert spans(read(columns={"text": "3"})) == [("ворота открыты", 0, 1)]


@pytest.mark.parametrize("indent", [None, 2])
def test_json_may_be_keyed_by_id_or_wrapped(make, read, indent):
    rows = make.rows("u", 2)
    make.text("train.json", json.dumps({"x": rows[0], "y": rows[1]}, indent=indent))
    assert [(c.id, c.text) for c in read().utterances] == [("x", "no 0"), ("y", "no 1")]
    make.text("train.json", json.dumps({"data": rows, "version": 2}, indent=indent))
    assert [clip.text for clip in read().utterances] == ["no 0", "no 1"]


def test_lhotse_supervisions_are_joined_to_their_recordings(make, read):
    make.audio("r.wav", 4, channels=2)
    source = {"type": "file", "channels": [0, 1], "source": "r.wav"}
    row = {"id": "s", "recording_id": "r", "start": 1, "duration": 2, "channel": 1, "text": "hi"}
    make.jsonl("supervisions.jsonl", [row, row | {"id": "t", "recording_id": "gone"}])
    with pytest.raises(EartuneError, match="their recordings are not beside it"):
        read()
    make.jsonl("recordings.jsonl", [{"id": "r", "sources": [source]}])
    assert (spans(read()), read().utterances[0].channel) == ([("hi", 1, 2)], 1)
    assert "its recording, gone, is not among" in problems(read())


def test_an_empty_dev_file_is_no_split(make):
    make.jsonl("train.jsonl", make.rows("u", 10))
    make.text("dev.tsv", "client_id\tpath\tsentence")
    corpus = prepare_corpus(make.root)
    assert (len(corpus.train.utterances), len(corpus.val.utterances)) == (9, 1)
    assert "dev.tsv lists no clips" in corpus.notes[0]


def test_spontaneous_speech_leaves_out_untranscribed_rows(make):
    rows = [("yes", "train"), ("", "train"), ("no", "dev"), ("maybe", ""), ("", "")]
    for number in range(len(rows)):
        make.audio(f"audios/{number}.mp3")
    make.text(
        "ss-corpus-xyz.tsv",
        "client_id\taudio_id\taudio_file\tduration_ms\tprompt\ttranscription\tsplit",
        *(
            f"c{n}\t{n}\t{n}.mp3\t1000\tWhy?\t{text}\t{split}"
            for n, (text, split) in enumerate(rows)
        ),
    )
    corpus = check_corpus(make.root)
    assert (texts(corpus), problems(corpus.train)) == ({"train": ["yes"], "val": ["no"]}, "")
    assert "transcribed yet: 2." in " ".join(corpus.train.reading)


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)


def test_a_workbook_reads_as_its_csv_would(make, read, monkeypatch):
    make.audio("a.wav", 4)
    times = datetime.time(0, 0, 1), datetime.timedelta(seconds=2.5)
    rows = [["Field trip"], [], ["file", "text", "start", "end"], ["a.wav", 42.0, *times]]
    rows += [["a.wav", "007", 3, 4], ["a.wav", datetime.date(2020, 4, 3), 0, 1]]
    write_workbook(make.path("metadata.xlsx"), clips=rows, notes=[["ask Ida"]])
    make.text("~$metadata.xlsx", "locked")
    assert spans(read()) == [("42", 1, 1.5), ("007", 3, 1)]
    assert "Excel has turned the transcript into 2020-04-03" in problems(read())
    monkeypatch.setattr(workbook, "MAX_UNZIPPED_BYTES", 100)
    with pytest.raises(EartuneError, match="over the limit"):
        read()
    monkeypatch.undo()
    make.text("metadata.csv", "file,text", "a.wav,saved since")
    assert spans(read()) == [("saved since", 0, 4)]


def test_a_workbooks_cells_are_read_as_excel_shows_them(make, read):
    cells = [(0.5, "0%"), (7, "000"), (True, "General"), (3.1, "0.00"), (1234.5, "#,##0")]
    cells += [("a_x000D_\nb", "@"), ("#DIV/0!", "General"), (0.75, "# ?/?")]
    book = openpyxl.Workbook()
    book.active.append(["file", "speaker", "start", "end", "text"])
    for row, (value, number_format) in enumerate(cells, 2):
        book.active.append(["a.wav", "ida", row + 0.25, row + 1, value])
        book.active.cell(row, 3).number_format = "0"
        book.active.cell(row, 5).number_format = number_format
    book.active.merge_cells("B2:B9")
    make.audio("a.wav", 10)
    book.save(make.path("m.xlsx"))
    split = read()
    assert [clip.text for clip in split.utterances] == [
        "50%",
        "007",
        "TRUE",
        "3.10",
        "1,235",
        "a b",
    ]
    assert {(clip.speaker, clip.duration) for clip in split.utterances} == {("ida", 0.75)}
    assert problems(split).count("Excel has turned the transcript") == 2


def test_a_workbook_with_only_a_header_says_so(make, read):
    write_workbook(make.path("metadata.xlsx"), clips=[["file", "text"]])
    with pytest.raises(EartuneError, match="lists no clips"):
        read()


def test_a_sheet_may_name_its_split(make):
    make.audio("a.wav"), make.audio("b.wav")
    header = ["file", "text"]
    write_workbook(
        make.path("x.xlsx"), Train=[header, ["a.wav", "a"]], Test=[header, ["b.wav", "b"]]
    )
    assert texts(check_corpus(make.root)) == {"train": ["a"], "test": ["b"]}


def test_files_that_were_not_read_are_named(make):
    make.jsonl("train.jsonl", make.rows("u", 4)[:1])
    make.text("test.py", "")
    notes = check_corpus(make.root).notes
    assert notes == ["Files not read: 3 .wav files such as audio/u1.wav, test.py."]
    make.text("test.ods", "")
    with pytest.raises(EartuneError, match=r"test.ods is named like a test split.*data.train"):
        prepare_corpus(make.root)
    assert prepare_corpus(train=make.root, hold_out_seed=None).train


@pytest.mark.parametrize(
    "folders", [("Val Smith", "Ida"), ("dev_patel", "ida", "ole"), ("train/Val", "train/Ida")]
)
def test_a_speaker_called_val_or_dev_is_no_split(make, read, folders):
    for folder in folders:
        make.audio(f"{folder}/1.wav")
        make.text(f"{folder}/1.txt", "hi")
    assert {c.speaker for c in read().utterances} == {f.rpartition("/")[2] for f in folders}


def test_accents_in_names_may_be_stored_either_way(make, read):
    def apart(name):
        return unicodedata.normalize("NFD", name)

    make.audio(f"données/{apart('été.wav')}")
    make.text("données/été.txt", "hi")
    assert spans(read("données")) == [("hi", 0, 1)]
    make.text("metadata.csv", "file,text", f"{apart('données')}/été.wav,ho")
    assert spans(read()) == [("ho", 0, 1)]
