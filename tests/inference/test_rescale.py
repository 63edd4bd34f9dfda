"""The adapter has learnt to say b for a, so on the original tones it has forgotten."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

import eartune as library
from eartune.adapters.loading import StoredAdapter
from eartune.adapters.scaling import ScalableAdapter
from eartune.inference.rescaling import Trial, choose
from eartune.recognizers import WhisperRecognizer
from tests.support import tiny
from tests.support.runs import trained_adapter


def test_it_writes_the_adapter_that_it_chose(adapted_run, tiny_corpus, eartune, tmp_path):
    options = ["--general", tiny_corpus, "--max-loss", "0.9", "--json"]
    result = json.loads(eartune("rescale", adapted_run.path, tmp_path / "out", *options).out)
    chosen, whole = result["chosen"], result["trials"][0]
    assert (whole["encoder"], whole["decoder"], len(result["trials"])) == (1, 1, 9)
    assert whole["forgetting"] > min(trial["forgetting"] for trial in result["trials"])
    written = library.evaluate(tmp_path / "out", tiny_corpus, split="val", window="cached")
    assert written.wer == chosen["general"]
    assert chosen["changes"]["general"]["loops_after"] == written.figures["runaways"]
    assert chosen["forgetting"] == pytest.approx(chosen["general"] - result["base"]["general"])
    before, after = (
        load_file(folder / "adapter_model.safetensors")
        for folder in (adapted_run.adapters_path / "best", tmp_path / "out")
    )
    for name, weight in before.items():
        scale = 1 if "lora_A" in name else chosen["decoder" if ".decoder." in name else "encoder"]
        torch.testing.assert_close(after[name], scale * weight)


def test_the_choice_is_the_best_gain_within_the_limit():
    base = Trial(0, 0, validation=0.4, general=0.1, forgetting=0)
    whole, half, useless = (
        Trial(1, 1, 0.2, 0.15, 0.05),
        Trial(1, 0.5, 0.25, 0.11, 0.01),
        Trial(0.4, 0, 0.4, 0.1, 0),
    )
    chosen = [choose([whole, half, useless], base, limit) for limit in (0.05, 0.01, 0.005)]
    assert chosen == [whole, half, None]


def test_nothing_is_written_if_no_scale_will_do(adapted_run, tiny_corpus, eartune, tmp_path):
    options = ["--general", tiny_corpus, "--max-loss=-0.9"]
    printed = eartune("rescale", adapted_run.path, tmp_path / "out", *options, exit_code=2)
    assert "the base model" in printed.out
    assert "Nothing was written" in printed.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("kind", ["lora", "dora"])
def test_at_scale_0_it_is_the_base_model(train, tiny_model, kind):
    run, whisper = train(f"adapter={kind}"), WhisperRecognizer(str(tiny_model), window="full")

    def logits():
        return whisper.loss(whisper.encode([tiny.tones("a b")], ["en"]), ["a b"]).logits.detach()

    base = logits()
    adapter = ScalableAdapter(StoredAdapter(trained_adapter(run)[0]), whisper)
    assert not torch.allclose(logits(), base, atol=1e-2)
    adapter.scale(0, 0)
    torch.testing.assert_close(logits(), base, atol=1e-4, rtol=0)


def test_mistakes_are_named(adapted_run, trained_model, tiny_corpus, eartune, tmp_path):
    def refusal(model, *options, out=tmp_path / "out"):
        return eartune("rescale", model, out, "--general", tiny_corpus, *options, exit_code=2).err

    assert "no adapter of a run" in refusal(trained_model)
    assert "must be a fraction" in refusal(adapted_run.path, "--max-loss", "2")
    assert "is never replaced" in refusal(adapted_run.path, out=adapted_run.path)
    moved = shutil.copytree(adapted_run.path, tmp_path / "moved")
    config = moved / ".hydra" / "config.yaml"
    config.write_text(config.read_text().replace("renamed", "gone"))
    assert "--corpus says where they are" in refusal(moved)
