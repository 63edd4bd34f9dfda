import os
import shutil

import pytest

from eartune.fit import scoring
from eartune.runs import RunFolder
from tests.support import tiny

REUSED = "reusing that"


@pytest.fixture
def corpus(tmp_path):
    return tiny.write_corpus(tmp_path / "tones")


@pytest.fixture
def baseline(train, trained_model, corpus, tmp_path, monkeypatch):
    """Trains a step, and returns the base model's predictions and whether they were reused."""
    monkeypatch.setenv("EARTUNE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(scoring, "MIN_SECONDS_WORTH_KEEPING", 0)
    shutil.copytree(trained_model, tmp_path / "model")

    def run(name, *overrides):
        places = f"model.name={tmp_path / 'model'}", f"data.root={corpus}"
        train(*places, "trainer.max_steps=1", *overrides, name=name)
        predictions = (tmp_path / name / "predictions" / "baseline.jsonl").read_text()
        return predictions, REUSED in (tmp_path / name / "train.log").read_text()

    return run


def test_a_second_run_reuses_the_transcripts_and_counts_with_its_own_normaliser(baseline):
    first, reused = baseline("first")
    assert not reused
    assert baseline("second", "seed=1", "adapter.rank=3") == (first, True)
    shouting = "scoring.normalizer={_target_:builtins.repr,_partial_:true}"
    recalled, reused = baseline("third", f"++{shouting}")
    assert reused
    assert recalled != first


@pytest.mark.parametrize("change", ["audio", "model", "language", "start", "damage"])
def test_what_could_change_a_transcript_makes_it_decode_again(baseline, corpus, tmp_path, change):
    baseline("first")
    overrides = {
        "language": ["data.language=de"],
        "start": [f"adapter.start_from={tmp_path}/first/adapters/best"],
    }
    if change == "audio":
        os.utime(corpus / tiny.read_manifest(corpus / "test.jsonl")[0]["audio_filepath"], (0, 0))
    if change == "model":
        os.utime(tmp_path / "model" / "generation_config.json", (0, 0))
    if change == "damage":
        (entry,) = tmp_path.glob("cache/baseline-*/*.json")
        entry.write_text(entry.read_text()[:20])
    assert not baseline("second", *overrides.get(change, []))[1]


def test_a_lost_baseline_is_rebuilt_from_the_base_models_weights(baseline, tmp_path):
    before, _ = baseline("first", "optimizer.lr=1", "scheduler.warmup_steps=0")
    (entry,) = tmp_path.glob("cache/baseline-*/*.json")
    kept = entry.read_text()
    entry.unlink()
    RunFolder(tmp_path / "first").predictions_path("baseline").unlink()

    rebuilt, _ = baseline("first", "optimizer.lr=1", "scheduler.warmup_steps=0")
    assert rebuilt == before
    run = RunFolder(tmp_path / "first")
    assert run.read_summary().best_trained["wer"] > run.read_summary().best["wer"]  # they had moved
    assert entry.read_text() == kept
