"""The demo, with the real model."""

import json
import re
import subprocess
import sys

import jiwer
import pytest
from huggingface_hub import ModelCard

from eartune.demo import DEMO_CORPUS
from eartune.scoring import make_normalizer
from scripts.splits import prepare_corpus
from tests.support import tiny
from tests.support.runs import PROJECT, cells_of

NUMBER = r"\b(\d+|zero|one|two|three|four|five|six|seven|eight|niner?)\b"


def test_the_corpus_is_small_and_shares_no_voice_or_sentence_between_splits():
    assert sum(file.stat().st_size for file in DEMO_CORPUS.rglob("*")) < 4_000_000
    splits = prepare_corpus(DEMO_CORPUS).splits
    assert [(len(split.utterances), split.problems) for split in splits] == [
        (152, []),
        (24, []),
        (40, []),
    ]
    for field in ("speaker", "text"):
        values = [{getattr(clip, field) for clip in split.utterances} for split in splits]
        assert len(set().union(*values)) == sum(map(len, values))


@pytest.fixture(scope="module")
def demo():
    subprocess.run(["make", "demo"], cwd=PROJECT, check=True)
    return list(cells_of(PROJECT / "outputs").values())[-1]


@pytest.mark.slow
def test_the_demo_stops_early_and_halves_wer_even_without_its_numbers(demo):
    summary = demo.read_summary()
    assert summary.status == "early_stopped"
    assert summary.final["wer"] <= summary.baseline["wer"] / 2

    def wer_without_numbers(name):
        pairs = [(clip.reference, clip.hypothesis) for clip in demo.read_predictions(name)]
        said, heard = (
            [re.sub(NUMBER, "", make_normalizer()(text)) for text in texts]
            for texts in zip(*pairs, strict=True)
        )
        return jiwer.wer(said, heard)

    before, after = wer_without_numbers("baseline"), wer_without_numbers("final")
    print(f"Without numbers: {before:.3f} to {after:.3f}, in {summary.seconds['total']} s.")
    assert after <= before / 2


@pytest.mark.slow
def test_stock_tools_reproduce_the_demos_wer_from_a_small_adapter(demo):
    script = PROJECT / "scripts" / "score_with_stock_tools.py"
    result = json.loads(subprocess.check_output([sys.executable, script, demo.path, "8"]))
    assert result["transcripts_that_differ"] == 0
    assert result["stock_wer"] == pytest.approx(result["final_wer"])
    assert result["adapter_share_of_base"] < 0.1


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "quantization"), [("ct2", "int8"), ("ggml", "q8_0")])
def test_a_quantised_export_scores_like_the_demo_and_transcribes(
    demo, eartune, tmp_path, kind, quantization
):
    out = tmp_path / kind
    eartune("export", demo.path, out, "--format", kind, "--quantization", quantization)
    assert ModelCard.load(out / "README.md").data.license == "apache-2.0"
    clips = tiny.read_manifest(DEMO_CORPUS / "test.jsonl")[::4]
    tiny.write_manifest(tmp_path / "test.jsonl", clips)
    corpus = [tmp_path / "test.jsonl", "--audio-root", DEMO_CORPUS]
    score = json.loads(eartune("evaluate", out, *corpus, "--json").out)
    assert score["wer"] < demo.read_summary().final["wer"] + 0.05
    audio, _, _ = next(iter(demo.read_audio_places("final").values()))
    assert " --> " in eartune("transcribe", out, audio, "--format", "srt").out
