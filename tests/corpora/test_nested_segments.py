import csv
import json

import pyarrow
import pyarrow.parquet
import pytest

from eartune.corpora import check_corpus
from eartune.corpora.layouts import sidecar
from tests.support.clips import problems, spans, texts

TWO = [("wind is rising", 1.0, 1.5), ("reef the sail", 3.0, 2.0)]
SEGMENTS = [{"id": n, "start": s, "end": s + d, "text": t} for n, (t, s, d) in enumerate(TWO)]
REGIONS = [{"start": s, "end": s + d, "channel": 0, "labels": ["Speech"]} for _, s, d in TWO]
WORDS = [{"text": "wind", "start": 1, "end": 1.25}]


@pytest.fixture(autouse=True)
def _recording(make):
    make.audio("takes/deck.wav", 6, channels=2)


@pytest.mark.parametrize(
    "document",
    [
        {"text": "all of it", "segments": [s | {"words": WORDS} for s in SEGMENTS]},
        {"word_segments": WORDS, "segments": SEGMENTS},
        SEGMENTS,
        {"text": "all", "chunks": [{"timestamp": [s, s + d], "text": t} for t, s, d in TWO]},
        {
            "model": {"type": "tiny"},
            "transcription": [
                {"offsets": {"from": 1000 * s, "to": 1000 * (s + d)}, "text": t} for t, s, d in TWO
            ],
        },
    ],
)
def test_json_beside_a_recording_gives_its_segments(make, read, document):
    make.text("takes/deck.json", json.dumps(document))
    assert (spans(read()), problems(read())) == (TWO, "")
    assert read("takes/deck.json").utterances == read().utterances


def test_json_beside_a_recording_gives_way_to_its_transcript_and_has_a_limit(
    make, read, monkeypatch
):
    make.text("takes/deck.json", json.dumps({"segments": SEGMENTS, "language": "fi"}))
    assert [(clip.id, clip.language) for clip in read().utterances][1] == ("deck@3.000", "fi")
    monkeypatch.setattr(sidecar, "MAX_FILE_BYTES", 10)
    assert "over the limit" in problems(read())
    make.text("takes/deck.txt", "corrected")
    assert spans(read()) == [("corrected", 0, 6)]


def test_a_corpus_in_one_document_is_divided_by_its_subsets(make):
    parts = [
        {"begin_time": s, "end_time": s + d, "text_tn": t, "subsets": subsets}
        for (t, s, d), subsets in zip(TWO, (["{XL}", "{L}"], ["{DEV}"]), strict=True)
    ]
    recording = {"path": "takes/deck.wav", "duration": 6, "speaker": "ida", "segments": parts}
    make.text("all.json", json.dumps({"version": "1", "audios": [recording]}, indent=1))
    corpus = check_corpus(make.root)
    assert texts(corpus) == {"train": ["wind is rising"], "val": ["reef the sail"]}
    assert (spans(corpus.val), corpus.val.utterances[0].speaker) == (TWO[1:], "ida")


def test_word_timings_leave_a_clip_whole(make, read):
    make.jsonl("m.jsonl", [{"audio": "takes/deck.wav", "text": "wind", "alignment": WORDS}])
    assert spans(read()) == [("wind", 0, 6)]


def write_csv(make, row):
    with make.path("project.csv").open("w", newline="") as file:
        csv.writer(file).writerows([row, row.values()])


@pytest.mark.parametrize("write", [json.dumps, repr])
def test_a_cell_may_hold_the_segments(make, read, write):
    write_csv(make, {"file": "takes/deck.wav", "segments": write(SEGMENTS)})
    assert (spans(read()), problems(read())) == (TWO, "")


def test_a_parquet_column_may_hold_the_segments(make, read):
    table = pyarrow.Table.from_pylist([{"audio": "takes/deck.wav", "segments": SEGMENTS}])
    pyarrow.parquet.write_table(table, make.path("train.parquet"))
    assert (spans(read()), problems(read())) == (TWO, "")


def test_label_studios_table_pairs_regions_with_transcripts(make, read):
    def export(regions, transcription):
        audio = "/data/upload/3/0a1b2c3d-deck.wav"
        write_csv(
            make,
            {
                "audio": audio,
                "id": 1,
                "labels": json.dumps(regions),
                "transcription": transcription,
            },
        )
        return read()

    split = export(REGIONS, json.dumps([text for text, *_ in TWO]))
    assert (spans(split), split.utterances[0].channel) == (TWO, None)
    assert spans(export(REGIONS, f" {json.dumps([text for text, *_ in TWO])} ")) == TWO
    assert spans(export(REGIONS[:1], TWO[0][0])) == TWO[:1]
    assert "2 regions but 1 transcripts" in problems(export(REGIONS, TWO[0][0]))


def test_label_studios_json_gives_what_people_wrote(make, read):
    result = [{"id": f"r{n}", "value": region} for n, region in enumerate(REGIONS)]
    result += [
        {"id": f"r{n}", "value": {"start": s, "end": s + d, "channel": 0, "text": [t]}}
        for n, (t, s, d) in enumerate(TWO)
    ]
    whole = [{"result": [{"id": "w", "value": {"text": ["a guess"]}}]}]
    task = {"id": 7, "predictions": whole, "data": {"audio": "/data/local-files/?d=takes/deck.wav"}}
    make.text("project.json", json.dumps([task | {"annotations": [{"id": 1, "result": result}]}]))
    assert (spans(read()), problems(read())) == (TWO, "")
    assert {clip.channel for clip in read().utterances} == {None}
    make.text(
        "project.json", json.dumps([task | {"annotations": whole}, task | {"annotations": []}])
    )
    assert (spans(read()), len(read().problems)) == ([("a guess", 0, 6)], 1)


def test_a_repeated_key_loses_nothing_in_silence(make, read):
    make.audio("mast.wav")
    clips = '"u": {"wav": "takes/deck.wav", "text": "a"}, "u": {"wav": "mast.wav", "text": "b"}'
    make.text("m.json", f"{{{clips}}}")
    assert (spans(read()), "duplicate id u" in problems(read())) == ([("a", 0, 6)], True)
    make.text("m.json", '{"wav": "mast.wav", "text": "a", "text": "b"}')
    assert (spans(read()), "the key 'text' twice" in problems(read())) == ([], True)


def test_endless_nesting_is_refused(make, read):
    row = {"audio": "takes/deck.wav", "text": "deep"}
    for _ in range(50):
        row = {"parts": [row]}
    assert "over the limit" in problems(read(make.jsonl("m.jsonl", [row])))
