import json
import shutil

import pytest
import torch

from tests.support import tiny


@pytest.fixture
def corpus(adapted_run):
    return adapted_run.read_config()["data"]["root"]


@pytest.fixture
def adapter(adapted_run, tmp_path):
    return shutil.copytree(adapted_run.adapters_path / "best", tmp_path / "adapter")


def test_a_run_its_adapter_and_its_base_score_as_the_run_did(
    eartune, adapted_run, adapter, trained_model, corpus
):
    summary = adapted_run.read_summary()
    assert summary.final["wer"] != summary.baseline["wer"]
    expected = {adapted_run.path: summary.final, adapter: summary.final}
    for model, score in {**expected, trained_model: summary.baseline}.items():
        printed = json.loads(eartune("evaluate", model, corpus, "--json").out)
        assert {key: printed[key] for key in score} == score
    assert sum(speaker["words"] for speaker in printed["speakers"].values()) == printed["words"]


def test_the_table_has_each_speaker_of_the_chosen_split(eartune, adapted_run, corpus):
    shown = eartune("evaluate", adapted_run.path, corpus, "--split", "val").out
    assert all(name in shown for name in ("val0", "val1", "val2", "all of val", "language en"))


def test_beam_search_is_the_stock_models(eartune, trained_model, tiny_corpus, tmp_path):
    from transformers import pipeline

    file = tmp_path / "beams.jsonl"
    eartune("evaluate", trained_model, tiny_corpus, "--beams", 3, "--predictions", file)
    recognize = pipeline("automatic-speech-recognition", str(trained_model))
    options = {"num_beams": 3, "language": "en", "max_new_tokens": 16}
    for clip in tiny.read_manifest(file):
        audio, _ = tiny.soundfile.read(clip["audio"], dtype="float32")
        assert recognize(audio, generate_kwargs=options)["text"].strip() == clip["hypothesis"]


def test_a_missing_clip_is_refused_or_left_out_on_request(eartune, trained_model, tmp_path):
    corpus = tiny.write_corpus(tmp_path / "corpus")
    (corpus / "test0.wav").unlink()
    refused = eartune("evaluate", trained_model, corpus, exit_code=2).err
    assert "test0.wav" in refused
    assert "--skip-unusable" in refused
    score = json.loads(eartune("evaluate", trained_model, corpus, "--json", "--skip-unusable").out)
    assert (score["utterances"], score["left_out"]) == (4, {"unusable": 1})


def test_the_wrong_base_model_is_refused_naming_both(
    eartune, adapter, trained_model, tiny_model, corpus, tmp_path
):
    error = eartune("evaluate", adapter, corpus, "--base", tiny_model, exit_code=2).err
    assert str(trained_model) in error
    assert str(tiny_model) in error
    eartune(
        "evaluate", adapter, corpus, "--base", shutil.copytree(trained_model, tmp_path / "moved")
    )


def edit_json(name, **changes):
    def edit(folder):
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))

    return edit


def pickle_weights(folder):
    (folder / "adapter_model.safetensors").unlink()
    torch.save({"weight": folder}, folder / "adapter_model.bin")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (pickle_weights, "holds more than tensors"),
        (lambda f: (f / "adapter_model.safetensors").write_bytes(b"short"), "is damaged"),
        (lambda f: (f / "adapter_config.json").write_text("{"), "is damaged"),
        (edit_json("adapter_config.json", megatron_config={"a": 1}), "names code"),
        (edit_json("adapter_config.json", r=3), "does not fit"),
        (edit_json("eartune.json", format=3), "format 3"),
        (lambda f: (f / "adapter_config.json").unlink(), "is no run, adapter or model"),
    ],
)
def test_a_bad_adapter_is_refused(eartune, adapter, corpus, damage, message):
    damage(adapter)
    assert message in eartune("evaluate", adapter, corpus, exit_code=2).err


def test_another_tools_adapter_loads(eartune, adapted_run, adapter, corpus):
    (adapter / "eartune.json").unlink()
    edit_json("adapter_config.json", task_type="SEQ_2_SEQ_LM")(adapter)
    score = json.loads(eartune("evaluate", adapter, corpus, "--json").out)
    assert score["wer"] == adapted_run.read_summary().final["wer"]


def test_a_runs_config_gets_nothing_imported(eartune, adapted_run, corpus, tmp_path):
    run = type(adapted_run)(shutil.copytree(adapted_run.path, tmp_path / "run"))
    config, code = run.read_config(), {"_target_": "no_such_module.function"}
    run.write_config({**config, "model": code, "scoring": {"normalizer": code}}, [])
    edit_json("eartune.json", normalizer="no_such_module.function")(run.adapters_path / "best")
    refused = eartune("evaluate", run.path, corpus, exit_code=2).err
    assert "of its own, no_such_module.function. Name that with --normalizer" in refused
    eartune("evaluate", run.path, corpus, "--normalizer", "default")


def test_a_run_is_scored_on_its_held_out_clips_with_its_own_settings(
    eartune, train, trained_model, tmp_path
):
    corpus = tiny.write_corpus(tmp_path / "flat", train=30, val=0, test=0)
    clips = tiny.read_manifest(corpus / "train.jsonl")
    tiny.write_manifest(
        corpus / "train.jsonl", [c | {"said": c["text"], "text": "f"} for c in clips]
    )
    settings = [f"data.root={corpus}", "data.columns.text=said", "data.language=de"]
    run = train(*settings, f"model.name={trained_model}", "trainer.max_epochs=1")
    final, moved = run.read_summary().final, corpus.rename(tmp_path / "moved")

    printed = eartune("evaluate", run.path, moved, "--json")
    score = json.loads(printed.out)
    assert ({key: score[key] for key in final}, score["languages"]) == (final, ["de"])
    assert "trained on" not in printed.err
    seen = eartune("evaluate", run.path, moved, "--split", "train").err
    assert "trained on 27 of these 30 clips" in seen
