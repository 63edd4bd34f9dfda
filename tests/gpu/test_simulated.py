"""A GPU's rules, checked without one."""

import json
import sys

import jiwer
import pytest
import torch

from eartune.runs import RunFolder
from tests.support import released, tiny
from tests.support.runs import KEEPING, command, finish, outcome, train_into, validations

ON_DEVICE = (sys.executable, "-m", "tests.support.on_second_device")
STRATEGY = "+trainer.strategy={_target_:tests.support.second_device.strategy,precision:%s}"
# transformers' own passes read their masks, and a CTC model's accuracy is counted on the host.
MAX_SYNCS_PER_STEP = {("whisper", "lora"): 1, ("whisper", "dora"): 3, ("ctc", "lora"): 3}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """It states no language."""
    folder = tiny.write_corpus(tmp_path_factory.mktemp("unstated"), train=8, val=3, test=3)
    for manifest in folder.glob("*.jsonl"):
        tiny.write_manifest(manifest, [c | {"language": ""} for c in tiny.read_manifest(manifest)])
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "precision", "adapter"),
    [("whisper", "null", "lora"), ("whisper", "bf16-mixed", "dora"), ("ctc", "bf16-mixed", "lora")],
)
def test_a_run_on_a_second_device_with_no_network(
    family, precision, adapter, trained_model, corpus, tmp_path
):
    model = trained_model
    if family == "ctc":
        model = tiny.write_ctc_model(tmp_path / "model", dropout=0.0)
    settings = [*tiny.overrides(model, corpus), "trainer.log_every_n_steps=1", "callbacks=minimal"]
    settings += ["model=wav2vec2"] if family == "ctc" else []
    settings += [f"adapter={adapter}", "data.joined_share=0", *KEEPING, "replay.share=0.25"]
    device = ["~trainer.strategy", "~trainer.precision", "trainer.accelerator=auto"]
    finish(command(str(tmp_path), *settings, *device, STRATEGY % precision, program=ON_DEVICE))
    whole, work = RunFolder(tmp_path / "whole"), json.loads((tmp_path / "work.json").read_text())

    assert work["connections"] == []
    assert outcome(RunFolder(tmp_path / "resumed")) == outcome(whole)
    on_cpu = train_into(tmp_path / "cpu", *settings)
    close = {"rel": 1e-4} if precision == "null" else {"rel": 0.03, "abs": 0.02}
    expected = released.step_losses(on_cpu.path)
    assert released.step_losses(whole.path) == pytest.approx(expected, **close)
    expected = validations(on_cpu, "val/loss")
    assert validations(whole, "val/loss") == pytest.approx(expected, **close)
    heard = ([c.hypothesis for c in run.read_predictions("baseline")] for run in (on_cpu, whole))
    # In half precision, a random CTC model's ties fall either way.
    assert jiwer.cer(*heard) <= (0.2 if family == "ctc" and precision != "null" else 0)

    assert {step["passes"] for step in work["steps"]} == {1}
    assert 0 < max(step["syncs"] for step in work["steps"]) <= MAX_SYNCS_PER_STEP[family, adapter]
    held_in = "torch.float32" if precision == "null" else "torch.bfloat16"
    assert work["largest frozen type"] == held_in
    if family == "whisper":
        assert work["detections"] == ["sim", "sim"]  # one for each run, and none on the resume
    if family == "whisper" and precision != "null":
        assert {token.get("casts", 0) for token in work["tokens"]} == {0}
        assert sum(token.get("syncs", 0) for token in work["tokens"]) <= len(work["tokens"]) / 4


@pytest.mark.slow
def test_a_step_at_large_v3s_shape_fits_a_small_gpu(tiny_model):
    program = (sys.executable, "-m", "tests.support.large_step")
    memory = json.loads(finish(command(str(tiny_model), program=program)).splitlines()[-1])
    assert memory["parameters"] > 1.55e9
    assert memory["weight_bytes"] < 3.5e9
    assert 3e9 < memory["kept_bytes"] < 8e9


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_evaluate_scores_in_the_runs_precision(
    train, eartune, trained_model, tiny_corpus, precision, monkeypatch
):
    from eartune.recognizers import WhisperRecognizer

    logits, transcribe = [], WhisperRecognizer.transcribe

    def watched(self, encoded):
        logits.append(self.loss(encoded, ["a b"] * len(encoded.prompts)).total.item())
        return transcribe(self, encoded)

    plugin = f"{{_target_:lightning.pytorch.plugins.MixedPrecision,precision:{precision},device:cpu"
    plugin += ",scaler:{_target_:torch.GradScaler,device:cpu}}" if precision == "16-mixed" else "}"
    options = [f"model.name={trained_model}", "~trainer.precision", f"+trainer.plugins={plugin}"]
    monkeypatch.setattr(WhisperRecognizer, "transcribe", watched)
    run = train(*options, "model.window=full", "data.eval_batch_size=5")
    final = logits[0 if run.read_summary().stands_for_base else -1]
    assert (
        json.loads(eartune("evaluate", run.path, tiny_corpus, "--json").out)["precision"]
        == precision
    )
    assert logits[-1] == final
    eartune("evaluate", run.path, tiny_corpus, "--precision", "32-true")
    assert logits[-1] != final
    assert logits[-1] == pytest.approx(final, rel=0.05)


@pytest.mark.parametrize("use_dora", [False, True])
def test_merged_weights_compute_the_adapter_and_leave_the_model_as_it_was(trained_model, use_dora):
    from eartune.adapters import Lora
    from eartune.adapters.half_precision import MergedWeights
    from eartune.recognizers import WhisperRecognizer

    torch.manual_seed(0)
    whisper = WhisperRecognizer(str(trained_model), window="full")
    model = Lora(rank=2, use_dora=use_dora, decoder_scale=1).attach(whisper).eval()

    @torch.no_grad()
    def logits():
        return whisper.loss(whisper.encode([tiny.tones("a b c")], ["en"]), ["c a"]).logits

    base = logits()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter) * parameter.requires_grad
    adapted, parameters = logits(), dict(model.named_parameters())
    with MergedWeights(model, torch.bfloat16).in_use():
        assert {parameter.dtype for parameter in model.parameters()} == {torch.bfloat16}
        assert logits().dist(adapted) < 0.1 * base.dist(adapted)
    assert logits().equal(adapted)
    assert all(parameters[name] is parameter for name, parameter in model.named_parameters())
