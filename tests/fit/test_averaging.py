"""The averaged adapter is the one that is validated, kept and scored."""

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EMAWeightAveraging, StochasticWeightAveraging
from safetensors.torch import load_file

import eartune
from eartune.adapters.storage import trainable_weights
from tests.support.runs import last_weights, trained_adapter, validations


class Weights(Callback):
    def __init__(self):
        self.by_step = []

    def on_train_batch_end(self, trainer, module, *_):
        self.by_step.append(torch.cat([w.flatten() for w in trainable_weights(module).values()]))


def saved_values(folder):
    weights = load_file(folder / "adapter_model.safetensors").values()
    return torch.cat([weight.flatten() for weight in weights]).sort().values


@pytest.mark.parametrize("family", ["whisper", "ctc"])
def test_at_power_1_each_step_weighs_as_much_as_its_number(train, family, tiny_ctc_model):
    model = ["model=wav2vec2", f"model.name={tiny_ctc_model}"] if family == "ctc" else []
    run = train(*model, "averaging.power=1", callbacks=[weights := Weights()])
    expected = sum(step * w for step, w in enumerate(weights.by_step, 1)) / sum(range(1, 9))
    for folder in (trained_adapter(run)[0], run.adapters_path / "checkpoint-8"):
        torch.testing.assert_close(saved_values(folder), expected.sort().values)


def test_it_changes_no_step_and_none_keeps_the_latest_weights(train):
    averaged, latest = train(), train("averaging=none", name="b", callbacks=[weights := Weights()])
    assert last_weights(averaged) == last_weights(latest)
    assert validations(averaged, "val/loss") != validations(latest, "val/loss")
    assert saved_values(latest.adapters_path / "best").equal(weights.by_step[-1].sort().values)


def test_the_best_validation_is_what_evaluate_gets_from_the_adapter(train, tiny_corpus):
    run = train("trainer.max_epochs=6")
    again = eartune.evaluate(run.path, tiny_corpus, split="val", window="cached")
    assert [clip.hypothesis for clip in again.predictions] == [
        clip.hypothesis for clip in run.read_predictions("best_validation")
    ]
    assert again.to_json()["window"] == "cached"


@pytest.mark.parametrize("theirs", [EMAWeightAveraging(), StochasticWeightAveraging(1e-3)])
def test_lightnings_own_averaging_is_refused(refusal, theirs):
    assert "use averaging=ema" in refusal(callbacks=[theirs])


def test_an_adapter_that_never_beats_step_0_is_no_gain(train):
    def is_no_gain(run):
        return any("no gain" in warning for warning in run.read_summary().warnings)

    still = train("optimizer.lr=0")
    assert still.read_summary().baseline_validation["wer"] == still.read_summary().best["wer"]
    assert is_no_gain(still)
    assert not is_no_gain(train("trainer.max_epochs=8", name="learning"))
