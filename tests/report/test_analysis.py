import json
import subprocess
import sys
from dataclasses import asdict

import pytest

import eartune as library
from eartune.scoring import make_normalizer, score_clip
from tests.support import tiny


@pytest.fixture
def write(tmp_path):
    """Twelve clips of "port bow line", of which the northern ones are heard as `north` says."""

    def run(name, north):
        lines = []
        for index in range(12):
            accent, heard = ("north", north) if index % 2 else ("south", "port bow line")
            clip = score_clip(f"{index:02}", None, "Port bow line", heard, make_normalizer())
            lines.append(asdict(clip) | {"duration": 1 + index / 2, "columns": {"Accent": accent}})
        tiny.write_manifest(tmp_path / name, lines)
        return tmp_path / name

    return run


def test_errors_are_broken_down_and_paired(write):
    result = library.analyze(write("a", "port bow"), write("b", "port bow line"), by="accent")
    north, south = result.by["Accent"].values()
    assert [score.wer for score in north.scores] == [pytest.approx(1 / 3), 0]
    assert [group.differences[0].significant for group in (north, south)] == [True, False]
    durations = library.analyze(write("a", "port")).by["duration"]
    assert {name: g.scores[0].utterances for name, g in durations.items()} == {
        "0–2 s": 3,
        "2–4 s": 4,
        "4–6 s": 4,
        "6–10 s": 1,
    }


def test_a_group_of_one_clip_shows_no_interval(eartune, write):
    lines = eartune("analyze", write("a", "port"), write("b", "port bow")).out.splitlines()
    brackets = {line.split()[0]: line.count("(") for line in lines if " s " in line}
    assert brackets == {"0–2": 3, "2–4": 3, "4–6": 3, "6–10": 0}


def test_terms_have_recall_and_precision(eartune, write, tmp_path):
    (tmp_path / "terms.txt").write_text("Bow line\nport\nline up\n")
    file = write("a", "port port bowline")
    (terms,) = json.loads(
        eartune("analyze", file, "--terms", tmp_path / "terms.txt", "--json").out
    )["terms"]
    assert (terms["recall"], terms["precision"]) == (18 / 24, 18 / 24)
    assert [term["recall"] for term in terms["each"].values()] == [0.5, 1, None]
    assert "Bow line" in eartune("analyze", file, "--terms", tmp_path / "terms.txt").out


def test_another_normaliser_counts_anew_without_torch(write):
    code = f"""
import sys, eartune
result = eartune.analyze({str(write("a", "port bow line"))!r}, normalizer="none")
print(result.overall.scores[0].wer)
assert "torch" not in sys.modules
"""
    assert float(subprocess.check_output([sys.executable, "-c", code])) == pytest.approx(1 / 3)


def test_mistakes_are_named(eartune, write, tmp_path):
    file = write("a", "port")
    assert "only Accent, duration" in eartune("analyze", file, "--by", "age", exit_code=2).err
    tiny.write_manifest(tmp_path / "b", tiny.read_manifest(file)[1:])
    assert "can't be paired" in eartune("analyze", file, tmp_path / "b", exit_code=2).err
    (tmp_path / "c").write_text('{"id": 1}\n')
    assert "c:1: this is no line" in eartune("analyze", tmp_path / "c", exit_code=2).err


def test_a_manifests_columns_reach_a_runs_analysis_and_its_page(train, tmp_path):
    corpus = tiny.write_corpus(tmp_path / "tones")
    clips = tiny.read_manifest(corpus / "test.jsonl")
    tiny.write_manifest(
        corpus / "test.jsonl", [c | {"hall": f"<{i % 2}>"} for i, c in enumerate(clips)]
    )
    run = train(f"data.root={corpus}", "trainer.max_steps=1")
    result, summary = library.analyze(run.path), run.read_summary()
    assert [score.wer for score in result.overall.scores] == [
        summary.baseline["wer"],
        summary.final["wer"],
    ]
    assert list(result.by["hall"]) == ["<0>", "<1>"]
    library.compare(run.path, html=tmp_path / "page.html", with_clips=True)
    assert "<td><bdi>&lt;1&gt;</bdi></td>" in (tmp_path / "page.html").read_text()
