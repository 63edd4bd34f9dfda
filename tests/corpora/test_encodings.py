import json

import pytest

from eartune.corpora import ReadOptions, check_corpus, prepare_evaluation
from eartune.corpora.overview import PROBLEMS_SHOWN_PER_KIND, describe_corpus
from eartune.corpora.text_files import CHUNK_BYTES, SAMPLE_BYTES, read_lines
from eartune.errors import EartuneError

ROW = '{"audio": "a.wav", "text": "TEXT"}'
CUT = {
    "id": "a",
    "start": 0,
    "supervisions": [{"start": 0, "duration": 1, "text": "TEXT"}],
    "recording": {"sources": [{"type": "file", "channels": [0], "source": "a.wav"}]},
}
# The file that holds the transcript comes first.
LAYOUTS = {
    "csv": {"metadata.csv": "path,text\na.wav,TEXT"},
    "common_voice": {"train.tsv": "client_id\tpath\tsentence\nc\ta.wav\tTEXT"},
    "jsonl": {"m.jsonl": ROW},
    "json array": {"m.json": f"[\n{ROW}\n]"},
    "lhotse": {"cuts.jsonl": json.dumps(CUT)},
    "kaldi": {"text": "a TEXT", "wav.scp": "a a.wav"},
    "librispeech": {"a.trans.txt": "a TEXT"},
    "ljspeech": {"metadata.csv": "a|TEXT"},
    "sidecar": {"a.txt": "TEXT"},
    "subtitles": {"a.srt": "1\n00:00:00,000 --> 00:00:01,000\nTEXT"},
}


def write(make, text, encoding, layout="csv"):
    """Writes a corpus of one clip, and gives the file that holds its transcript."""
    make.audio("a.wav")
    for name, content in LAYOUTS[layout].items():
        make.path(name).write_bytes(content.replace("TEXT", text).encode(encoding))
    return make.root / next(iter(LAYOUTS[layout]))


def read(make, **options):
    split = check_corpus(make.root, ReadOptions(**options)).train
    return [clip.text for clip in split.utterances], split.problems


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_reports_an_assumed_encoding_and_takes_a_named_one(make, layout):
    path = write(make, "děkuji", "cp1250", layout)
    texts, (problem,) = read(make)
    assert texts == ["dìkuji"]
    assert (problem.where.rpartition(":")[0], problem.usable) == (str(path), True)
    assert "windows-1252 was assumed, which gives 'dìkuji'" in problem.problem
    assert read(make, encoding="cp1250") == (["děkuji"], [])


@pytest.mark.parametrize(
    ("text", "encoding", "as_read"),
    [
        ("Dobré ráno, děkuji, přijdu večer", "cp1250", "dìkuji pøijdu veèer"),
        ("dziękuję bardzo, proszę usiąść", "cp1250", "dziêkujê proszê usi¹œæ"),
        ("teşekkür ederim, yarın görüşürüz", "cp1254", "teþekkür yarýn görüþürüz"),
        ("привет всем", "cp1251", "ïðèâåò âñåì"),
        ("こんにちは", "cp932", "‚±‚ñ‚É‚¿‚Í"),
    ],
)
def test_a_misread_file_shows_its_words_and_the_encoding_that_mends_them(
    make, text, encoding, as_read
):
    write(make, text, encoding, "sidecar")
    _, (problem,) = read(make)
    assert f"which gives '{as_read}' ({encoding} would give" in problem.problem
    assert read(make, encoding=encoding) == ([text], [])


@pytest.mark.parametrize("text", ["café", "è", "très tôt", "Öl", "£5", "it’s", "¿Sí?", "Þetta"])
def test_one_line_of_windows_1252_reads_right(make, text):
    write(make, text, "cp1252", "sidecar")
    texts, (problem,) = read(make)
    assert (texts, problem.usable) == ([text], True)
    assert read(make, encoding="windows-1252") == ([text], [])


@pytest.mark.parametrize("named", [None, "cp1251"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_unicode_is_read_as_unicode_whatever_is_named(make, encoding, named):
    write(make, "sí\n", encoding, "sidecar")
    assert read(make, encoding=named) == (["sí"], [])


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("ascii_bytes", [CHUNK_BYTES - 1, SAMPLE_BYTES - 1, 5 * CHUNK_BYTES])
def test_the_only_accent_may_come_late_in_a_long_file(make, encoding, ascii_bytes):
    path, problems = make.path("text"), []
    path.write_bytes(b"\n" + b"x" * (ascii_bytes - 1) + "é".encode(encoding))
    assert list(read_lines(path, report=problems.append))[-1][1].endswith("xé")
    assert [p.where for p in problems] == ([] if encoding == "utf-8" else [f"{path}:2"])


def test_a_file_of_two_encodings_is_reported_at_the_line_that_is_not_utf_8(make):
    path, problems = make.path("text"), []
    path.write_bytes("café\nnoir\n".encode() + "été\n".encode("cp1252"))
    list(read_lines(path, report=problems.append))
    assert [problem.where for problem in problems] == [f"{path}:3"]
    assert "cafÃ©" in problems[0].problem


def test_a_named_encoding_applies_to_column_names_too(make):
    make.audio("a.wav")
    make.path("m.csv").write_bytes("path;přepis\na.wav;ano".encode("cp1250"))
    make.text("a.csv", "some,other", "table,here")
    assert read(make, encoding="cp1250", columns={"text": "přepis"}) == (["ano"], [])


@pytest.mark.parametrize(
    ("named", "cause"),
    [
        (None, r"metadata.csv:2: .*line 2 is not valid windows-1252 \(.* looks like cp932\)"),
        ("utf-8", "metadata.csv:2: the line is not valid utf-8"),
        ("utf-16", "metadata.csv.*(UTF|utf)-16"),
        ("japanese", "corpus: there is no encoding 'japanese'"),
        ("base64", "corpus: there is no encoding 'base64'"),
    ],
)
def test_an_encoding_that_cannot_read_the_file_is_refused_with_the_fix(make, named, cause):
    write(make, "今日は、いい天気ですね。", "shift_jis")
    with pytest.raises(EartuneError, match=rf"{cause}.*data.encoding \(--encoding\)"):
        read(make, encoding=named)


def test_many_sidecars_each_have_a_problem_but_do_not_fill_the_report(make):
    words = ["привет", "спасибо", "хорошо", "сегодня", "завтра", "человек", "работа", "время"]
    for index, word in enumerate(words):
        make.audio(f"{index}.wav")
        make.path(f"{index}.txt").write_bytes(f"{word}\n{word}\n".encode("cp1251"))
    corpus = check_corpus(make.root)
    assert len(corpus.train.problems) == len(words)
    assert describe_corpus(corpus, "corpus").count("was assumed") == PROBLEMS_SHOWN_PER_KIND


def test_an_evaluation_warns_of_an_assumed_encoding(make, caplog):
    write(make, "děkuji", "cp1250")
    prepare_evaluation(make.root)
    (warning,) = caplog.messages
    assert "which gives 'dìkuji'" in warning


def test_a_header_that_is_not_unicode_does_not_hide_that_there_are_no_clips(make):
    make.path("train.csv").write_bytes("path,text,durée\n".encode("cp1252"))
    with pytest.raises(EartuneError, match="lists no clips"):
        read(make)
