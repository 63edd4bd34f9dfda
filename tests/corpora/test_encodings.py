import json

import pytest

from eartune.corpora import ReadOptions, check_corpus
from eartune.corpora.text_files import read_lines
from eartune.errors import EartuneError

CZECH = "Dobré ráno děkuji přijdu večer"
ROW = '{"audio": "a.wav", "text": "TEXT"}'
CUT = {
    "id": "a",
    "start": 0,
    "supervisions": [{"start": 0, "duration": 2, "text": "TEXT"}],
    "recording": {"sources": [{"type": "file", "channels": [0], "source": "a.wav"}]},
}
LAYOUTS = {
    "csv": {"metadata.csv": "path,text\na.wav,TEXT"},
    "common_voice": {"train.tsv": "client_id\tpath\tsentence\nc\ta.wav\tTEXT"},
    "jsonl": {"m.jsonl": ROW},
    "json array": {"m.json": f"[\n{ROW}\n]"},
    "lhotse": {"cuts.jsonl": json.dumps(CUT)},
    "kaldi": {"text": "a TEXT", "wav.scp": "a a.wav"},
    "librispeech": {"a.trans.txt": "a TEXT"},
    "id_text": {"transcripts.txt": "a TEXT"},
    "fairseq": {"train.wrd": "TEXT", "train.tsv": ".\na.wav\t32000"},
    "json_sidecar": {"a.json": '{"text": "TEXT"}'},
    "ljspeech": {"metadata.csv": "a|TEXT"},
    "sidecar": {"a.txt": "TEXT"},
    "subtitles": {"a.srt": "1\n00:00:00,000 --> 00:00:02,000\nTEXT"},
}


def write(make, text, encoding, layout="csv"):
    """Writes a corpus of one clip."""
    make.audio("a.wav", 2)
    for name, content in LAYOUTS[layout].items():
        make.path(name).write_bytes(content.replace("TEXT", text).encode(encoding))


def read(make, **options):
    split = check_corpus(make.root, ReadOptions(**options)).train
    return [clip.text for clip in split.utterances], split.problems


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_tells_its_encoding_names_it_and_takes_a_named_one(make, layout):
    write(make, "добрый вечер дорогие друзья", "cp1251", layout)
    assert read(make) == (["добрый вечер дорогие друзья"], [])
    assert "cp1251" in check_corpus(make.root).train.reading[-1]
    assert read(make, encoding="koi8-r")[0] == ["ДНАПШИ БЕВЕП ДНПНЦХЕ ДПСГЭЪ"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CZECH, "cp1250"),
        ("teşekkür ederim yarın görüşürüz", "cp1254"),
        ("Le café est fermé très tôt", "cp1252"),
        ("今日は、いい天気ですね。", "cp932"),
    ],
)
def test_a_code_page_is_read_right(make, text, encoding):
    write(make, text, encoding)
    assert read(make) == ([text], [])


def test_short_transcripts_are_judged_together_but_for_those_in_unicode(make):
    words = ["да", "я", "добрый вечер", "спасибо большое", "её", "уж"]
    for index, word in enumerate(words):
        make.audio(f"s{index % 2}/{index}.wav")
        make.path(f"s{index % 2}/{index}.txt").write_bytes(
            word.encode("cp1251" if index else "utf-8")
        )
    assert sorted(read(make)[0]) == sorted(words)


@pytest.mark.parametrize("named", [None, "cp1251"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_unicode_is_read_as_unicode_whatever_is_named(make, encoding, named):
    write(make, "sí, claro\n", encoding, "sidecar")
    assert read(make, encoding=named) == (["sí, claro"], [])


@pytest.mark.parametrize("encoding", ["utf-8", "cp1251"])
def test_the_only_letters_beyond_ascii_may_come_late_in_a_long_file(make, encoding):
    last = "добрый вечер дорогие друзья, сегодня мы поговорим о погоде"
    make.path("text").write_bytes(b"a.wav,yes\n" * 50_000 + last.encode(encoding))
    assert list(read_lines(make.root / "text"))[-1][1] == last


def test_a_named_encoding_applies_to_column_names_too(make):
    make.audio("a.wav")
    make.path("m.csv").write_bytes("path;přepis\na.wav;ano".encode("cp1250"))
    make.text("a.csv", "some,other", "table,here")
    assert read(make, encoding="cp1250", columns={"text": "přepis"}) == (["ano"], [])


@pytest.mark.parametrize(
    ("named", "cause"),
    [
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


def test_a_header_that_is_not_unicode_does_not_hide_that_there_are_no_clips(make):
    make.path("train.csv").write_bytes("path,text,durée\n".encode("cp1252"))
    with pytest.raises(EartuneError, match="lists no clips"):
        read(make)
