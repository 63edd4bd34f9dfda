import gzip

import pytest

from eartune.corpora import check_corpus, text_files
from eartune.errors import EartuneError

CLEAN = "file_name,duration,text\nwavs/a.wav,1.5,Le café “fermé”\nwavs/b.wav,1.5,007\n"
ROWS = CLEAN.partition("\n")[2]

SAVED = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "gzipped": gzip.compress(CLEAN.encode(), mtime=0),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("1.5", "1,5"),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"'),
    "clock times": CLEAN.replace("1.5", "00:00:01.500"),
    "restyled header": f" File Name , DURATION (s),Text \n{ROWS}",
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "title": f"sep=,\nRecordings, spring\n\n{CLEAN}",
    "backslashes": CLEAN.replace("wavs/", ".\\wavs\\"),
    "two files joined": CLEAN.replace("wavs/b", "\ufefffile_name,duration,text\nwavs/b"),
}


def check_saved(make, content):
    make.audio("wavs/a.wav", 1.5)
    make.audio("wavs/b.wav", 1.5)
    make.path("metadata.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return check_corpus(make.root).train


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_files_result(make, how):
    split = check_saved(make, SAVED[how])
    found = [(clip.id, clip.duration, clip.text) for clip in split.utterances]
    assert found == [("a", 1.5, "Le café “fermé”"), ("b", 1.5, "007")]
    assert not split.problems


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"path,text\nwavs/a.wav,one\0\n", "csv:2: a zero byte"),
        ("wavs/a.wav,one\n", "add a header line"),
        (b"PK\x03\x04 a workbook", "spreadsheet"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged gzip"),
        ("path,text,Text\nwavs/a.wav,one,two", "two columns are named"),
        ("path,text\n", "lists no clips"),
    ],
)
def test_a_file_that_would_be_a_guess_is_refused_with_the_cause(make, content, cause):
    with pytest.raises(EartuneError, match=cause):
        check_saved(make, content)


def test_a_file_that_joins_two_encodings_trains_on_no_garbled_text(make):
    split = check_saved(make, CLEAN.replace("“fermé”", "").encode() + b"wavs/c.wav,1.5,\xe9t\xe9")
    assert [clip.text for clip in split.utterances] == ["007"]
    assert "data.encoding" in split.problems[0].problem


def test_only_real_line_ends_end_a_line(make):
    path = make.text("text", "one\u2028still one\x0cand\x85more", "two")
    assert [number for number, _ in text_files.read_lines(path)] == [1, 2]


def test_an_endless_line_is_refused_even_when_zipped(make):
    line = b"x" * (2 * text_files.MAX_LINE_CHARACTERS)
    with pytest.raises(EartuneError, match=r"csv:4: the line is over the limit"):
        check_saved(make, gzip.compress(CLEAN.encode() + line))


def test_an_oversized_manifest_is_refused_unread(make):
    with make.path("train.jsonl").open("wb") as sparse:
        sparse.truncate(text_files.MAX_FILE_BYTES + 1)
    with pytest.raises(EartuneError, match="over the limit of 2,048 MiB"):
        check_corpus(make.root)
