import json

import pytest
import soundfile
from transformers import pipeline

from tests.support import tiny


def test_the_export_hears_what_the_run_did_in_a_stock_pipeline(eartune, adapted_run, tmp_path):
    assert "5 of 5 clips" in eartune("export", adapted_run.path, tmp_path / "out").out
    assert not list((tmp_path / "out").glob("adapter*"))
    recognize = pipeline("automatic-speech-recognition", str(tmp_path / "out"))
    assert recognize.model.generation_config.language == "en"
    options = {"num_beams": 1, "max_new_tokens": 16}
    for clip in tiny.read_manifest(adapted_run.predictions_path("final")):
        audio, _ = soundfile.read(clip["audio"], dtype="float32")
        assert recognize(audio, generate_kwargs=options)["text"].strip() == clip["hypothesis"]

    corpus, final = adapted_run.read_config()["data"]["root"], adapted_run.read_summary().final
    score = json.loads(eartune("evaluate", tmp_path / "out", corpus, "--json").out)
    assert score["wer"] == final["wer"]
    card = (tmp_path / "out" / "README.md").read_text()
    for part in (f"| After | {final['wer']:.1%}", "renamed:", "clips: 32", "adapter.rank: 4"):
        assert part in card
    assert str(adapted_run.path.parent) not in card


def test_the_card_gives_no_rate_that_was_measured_on_other_weights(
    eartune, train, trained_model, tmp_path
):
    run = train("model.window=full", f"model.name={trained_model}")
    other = 12 - run.read_summary().best["step"]
    eartune("export", run.adapters_path / f"checkpoint-{other}", tmp_path / "out")
    assert "have not been scored" in (tmp_path / "out" / "README.md").read_text()


def test_a_ctc_export_has_its_new_vocabulary(eartune, train, tiny_ctc_model, tmp_path):
    run = train("model=wav2vec2", f"model.name={tiny_ctc_model}", "model.vocabulary=corpus")
    eartune("export", run.path, tmp_path / "out")
    recognize = pipeline("automatic-speech-recognition", str(tmp_path / "out"))
    assert recognize.model.lm_head.out_features == len(recognize.tokenizer) == 3 + len(tiny.WORDS)
    refused = eartune("export", run.path, tmp_path / "ct2", "--format", "ct2", exit_code=2)
    assert "runs only Whisper" in refused.err


def test_an_export_that_hears_otherwise_is_not_written(eartune, adapted_run, tmp_path, monkeypatch):
    monkeypatch.setattr("eartune.inference.export.merge_adapter", lambda model: model.unload())
    error = eartune("export", adapted_run.path, tmp_path / "out", exit_code=2).err
    assert "Nothing was exported" in error
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["", "notes.txt"])
def test_nothing_is_exported_over_other_files(eartune, adapted_run, tmp_path, name):
    (tmp_path / "notes.txt").write_text("mine")
    assert (
        "Give a new folder" in eartune("export", adapted_run.path, tmp_path / name, exit_code=2).err
    )
