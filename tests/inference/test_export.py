import json
import shutil
import sys

import pytest
import soundfile
import torch
from huggingface_hub import ModelCard
from safetensors.torch import load_file
from transformers import pipeline

from eartune.inference.model_card import iso_639_code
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
    other = 8 if run.read_summary().best["step"] == 4 else 4
    eartune("export", run.adapters_path / f"checkpoint-{other}", tmp_path / "out")
    assert "have not been scored" in (tmp_path / "out" / "README.md").read_text()
    rescaled = shutil.copytree(run.adapters_path / "best", run.adapters_path / "rescaled")
    eartune("export", rescaled, tmp_path / "other")
    assert "model-index" not in (tmp_path / "other" / "README.md").read_text()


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


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_an_export_in_half_precision_is_half_the_size(eartune, adapted_run, tmp_path, half):
    eartune("export", adapted_run.path, tmp_path / "whole")
    assert (
        "5 of 5" in eartune("export", adapted_run.path, tmp_path / half, "--quantization", half).out
    )
    whole, halved = (load_file(tmp_path / name / "model.safetensors") for name in ("whole", half))
    assert "WER before quantisation" in (tmp_path / half / "README.md").read_text()
    assert halved.keys() == whole.keys()
    assert {weight.dtype for weight in halved.values()} == {getattr(torch, half)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--quantization", "q5_1"], "It is for --format ggml"),
        (["--format", "ggml", "--quantization", "int8"], "q8_0"),
        (["--format", "ggml"], "its vocabulary is not one of OpenAI's"),
        (["--format", "ct2"], "its vocabulary lacks"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(eartune, adapted_run, tmp_path, options, message):
    assert (
        message in eartune("export", adapted_run.path, tmp_path / "out", *options, exit_code=2).err
    )
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_is_named(eartune, adapted_run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pywhispercpp.model", None)
    refused = eartune("export", adapted_run.path, tmp_path / "out", "--format", "ggml", exit_code=2)
    assert 'pip install ".[ggml]"' in refused.err


def test_a_damaged_ggml_file_is_refused(eartune, tiny_corpus, tmp_path):
    (tmp_path / "ggml-model.bin").write_text("a pointer that a clone left")
    assert "whisper.cpp can't load" in eartune("evaluate", tmp_path, tiny_corpus, exit_code=2).err


def test_the_card_is_fit_for_the_hub(eartune, train, trained_model, tmp_path):
    model = shutil.copytree(trained_model, tmp_path / "private" / "model")
    (model / "README.md").write_text("---\nlicense: other\nlicense_name: ours\n---\n")
    run = train(f"model.name={model}", "data.name=my tones", "trainer.max_epochs=1")
    summary = run.read_summary()
    summary.warnings = [f"Look at {tmp_path}/private/notes.txt, and/or train again."]
    run.write_summary(summary)
    eartune("export", run.path, tmp_path / "out")

    card = ModelCard.load(tmp_path / "out" / "README.md")
    assert (card.data.license, card.data.license_name) == ("other", "ours")
    assert (card.data.language, card.data.base_model) == (["en"], None)
    wer = card.data.eval_results[0]
    assert (wer.metric_type, wer.dataset_type, wer.dataset_split) == ("wer", "my-tones", "test")
    assert wer.metric_value == pytest.approx(100 * summary.final["wer"], abs=0.01)
    assert "- Look at notes.txt, and/or train again." in card.text
    for file in (tmp_path / "out").iterdir():
        assert str(tmp_path.parent).encode() not in file.read_bytes(), file.name


def test_a_licence_that_is_unknown_is_not_made_up(eartune, adapted_run, tmp_path):
    printed = eartune("export", adapted_run.path, tmp_path / "out")
    assert "names no licence" in " ".join((printed.out + printed.err).split())
    assert ModelCard.load(tmp_path / "out" / "README.md").data.license is None


@pytest.mark.parametrize(
    ("stated", "code"),
    [
        *[("jw", "jv"), ("zh-CN", "zh"), ("en_US", "en"), ("Malayalam", "ml"), ("yue", "yue")],
        *[("cmn-script_simplified", "zh"), ("und", None), ("my dialect", None), ("", None)],
    ],
)
def test_a_cards_language_is_an_iso_code_or_is_left_out(stated, code):
    assert iso_639_code(stated) == code
