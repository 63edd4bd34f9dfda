"""Each option trains and saves; then `evaluate` reloads it, and decodes what the run did."""

import json
import subprocess
import sys
from itertools import product

import pytest
import torch
from safetensors.torch import load_file

from eartune.audio.decoding import load_audio
from eartune.config.composing import CONFIG_FOLDER
from eartune.inference.opening import ModelSource
from eartune.recognizers.families import FAMILIES
from tests.support import tiny
from tests.support.runs import PROJECT, adapter_bytes, train_into, trained_adapter, validations

ADAPTERS = sorted(file.stem for file in (CONFIG_FOLDER / "adapter").glob("*.yaml"))
MODELS = {
    **{f.stem: ([f"model={f.stem}"], {}) for f in (CONFIG_FOLDER / "model").glob("whisper*.yaml")},
    "whisper_large_v3": (["model=whisper_large_v3"], {"mel_bins": 128, "dtype": "float16"}),
    "english_only": ([], {"multilingual": False}),
    "wav2vec2": (["model=wav2vec2"], {}),
    "new_vocabulary": (["model=wav2vec2", "model.vocabulary=corpus"], {}),
    "no_head": (["model=wav2vec2"], {"vocabulary": False}),
}


@pytest.fixture
def check_round_trip(tiny_corpus, eartune, tmp_path):
    def check(model, *options):
        common = tiny.without_adapter_settings(tiny.overrides(model, tiny_corpus))
        run = train_into(tmp_path / "run", *common, "trainer.max_epochs=1", *options)
        predictions = tmp_path / "predictions.jsonl"
        eartune("evaluate", run.path, tiny_corpus, "--predictions", predictions)
        assert predictions.read_text() == run.predictions_path("final").read_text()

        # A random model's words say little, so the loss shows that training's weights came back.
        recognizer = ModelSource.find(trained_adapter(run)[0]).listen(window="cached")
        clips = tiny.read_manifest(tiny_corpus / "val.jsonl")
        audio = [load_audio(tiny_corpus / clip["audio_filepath"]) for clip in clips]
        loss = recognizer.loss(recognizer.encode(audio, ["en"] * 7), [c["text"] for c in clips])
        assert loss.total.item() / loss.tokens == pytest.approx(
            validations(run, "val/loss")[4], 1e-5
        )
        return run

    return check


@pytest.mark.parametrize(
    ("model", "adapter"),
    sorted(
        {
            *product(MODELS, ["lora"]),
            *product(["whisper_large_v3", "wav2vec2", "no_head"], ADAPTERS),
        }
    ),
)
def test_every_model_and_every_adapter(model, adapter, check_round_trip, tmp_path):
    options, shape = MODELS[model]
    write = tiny.write_ctc_model if "model=wav2vec2" in options else tiny.write_model
    check_round_trip(write(tmp_path / "model", **shape), f"adapter={adapter}", *options)


@pytest.mark.parametrize("model_type", FAMILIES["wav2vec2"].model_types[1:])
def test_every_ctc_relative(model_type, check_round_trip, tmp_path):
    model = tiny.write_ctc_model(tmp_path / "model", model_type=model_type)
    run = check_round_trip(model, "model=wav2vec2", "model.gradient_checkpointing=true")
    weights = load_file(trained_adapter(run)[0] / "adapter_model.safetensors")
    assert all(weight.any() for weight in weights.values())  # no adapter is bypassed


@pytest.mark.parametrize("targets", ["encoder", "decoder"])
def test_one_side_only(targets, check_round_trip, tiny_model):
    check_round_trip(tiny_model, f"adapter.targets={targets}")


def test_a_ctc_model_has_no_decoder(refusal, tiny_ctc_model):
    options = ["model=wav2vec2", f"model.name={tiny_ctc_model}", "adapter.targets=decoder"]
    assert "no layer for adapter.targets=decoder" in refusal(*options)


LOGITS_IN_A_FRESH_PROCESS = """
import sys, torch
from eartune.inference.opening import ModelSource
from tests.support.runs import trained_adapter
from tests.support import tiny
recognizer, _ = ModelSource.find(sys.argv[1]).load()
torch.save(recognizer.encode([tiny.tones("a c")], ["en"])[0].detach(), sys.argv[2])
"""


def test_a_fresh_process_reproduces_the_logits_of_a_new_vocabulary(
    train, tiny_ctc_model, tmp_path, monkeypatch
):
    corpus = tiny.write_corpus(tmp_path / "greek")
    for manifest in corpus.glob("*.jsonl"):
        greek = str.maketrans(tiny.WORDS, "αβγδεζ")
        clips = tiny.read_manifest(manifest)
        tiny.write_manifest(manifest, [c | {"text": c["text"].translate(greek)} for c in clips])
    seen = []

    def note_logits(module):
        with module.averaged():
            seen.append(module.eval().recognizer.encode([tiny.tones("a c")], ["en"])[0].detach())

    monkeypatch.setattr("eartune.training.module.SpeechModule.on_train_end", note_logits)
    options = ["model=wav2vec2", f"model.name={tiny_ctc_model}", "model.vocabulary=corpus"]
    adapter = train(*options, f"data.root={corpus}").adapters_path / "checkpoint-8"
    assert "ζ" in json.loads((adapter / "vocab.json").read_bytes())
    script = [sys.executable, "-c", LOGITS_IN_A_FRESH_PROCESS]
    subprocess.run([*script, adapter, tmp_path / "logits.pt"], check=True, cwd=PROJECT)
    assert seen[0].any()
    assert torch.equal(torch.load(tmp_path / "logits.pt"), seen[0])


def test_a_run_starts_where_an_earlier_adapter_ended(train, refusal, trained_model):
    earlier = train()
    start = f"adapter.start_from={earlier.adapters_path / 'best'}"
    later = train(start, "optimizer.lr=0", name="later")
    assert later.read_predictions("baseline") == earlier.read_predictions("final")
    assert adapter_bytes(later) == adapter_bytes(earlier)
    assert "adapter.rank of 4, and this run has 2" in refusal(start, "adapter.rank=2", name="rank")
    assert "does not fit" in refusal(start, f"model.name={trained_model}", name="base")
