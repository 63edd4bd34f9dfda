import json
import math

import pytest
from safetensors.torch import load_file

from eartune.callbacks import AdapterCheckpoint
from eartune.errors import EartuneError
from tests.support.scripted import Scripted, fit


def saved(folder, rates=(0.5,), epochs=None, **options):
    module = Scripted(rates, adapter=True)
    fit(module, AdapterCheckpoint(folder, **options), max_epochs=epochs or len(rates))
    return {path.name for path in folder.iterdir()}


def best_step(folder):
    return json.loads((folder / "best" / "eartune.json").read_text())["step"]


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({"keep_last": None}, [4, 8, 12]),
        ({"keep_last": None, "every_epoch": False, "every_n_steps": 5}, [5, 10]),
        ({"keep_last": None, "every_n_steps": 6}, [4, 6, 8, 12]),
        ({"keep_last": 2, "every_n_steps": 6}, [8, 12]),
    ],
)
def test_periodic_adapters_follow_epochs_steps_or_both_and_best_outlives_them(
    tmp_path, options, steps
):
    assert saved(tmp_path, epochs=3, **options) == {"best", *(f"checkpoint-{s}" for s in steps)}


def test_best_is_the_lowest_rate_the_earliest_on_a_tie_and_holds_that_steps_weights(tmp_path):
    saved(tmp_path, [0.5, math.nan, 0.4999, 0.4999, 0.6], keep_last=None)
    assert best_step(tmp_path) == 12
    best, same, later = (
        (tmp_path / name / "adapter_model.safetensors").read_bytes()
        for name in ("best", "checkpoint-12", "checkpoint-16")
    )
    assert best == same != later


def test_only_adapter_weights_are_written(tmp_path):
    saved(tmp_path)
    names = load_file(tmp_path / "best" / "adapter_model.safetensors")
    assert sorted(name.split(".")[-2] for name in names) == ["lora_A", "lora_B"]


def test_a_threshold_must_be_beaten_before_there_is_a_best(tmp_path):
    assert "best" not in saved(tmp_path, [0.5, 0.375], threshold=0.375)
    assert "best" in saved(tmp_path, [0.5, 0.25], threshold=0.375)


def test_the_top_few_are_kept_with_their_rates_in_their_names(tmp_path):
    names = saved(tmp_path, [0.5, 0.3, 0.6, 0.4, 0.4], keep_top=2, every_epoch=False)
    assert names == {"best", "top-8-wer0.3000", "top-16-wer0.4000"}


def test_a_module_without_an_adapter_is_refused_before_the_first_step(tmp_path):
    module = Scripted()
    with pytest.raises(EartuneError, match="no PEFT model"):
        fit(module, AdapterCheckpoint(tmp_path), max_epochs=1)
    assert not module.learning_rates


def test_a_failed_save_leaves_the_old_best_whole_and_no_litter(tmp_path, monkeypatch):
    saved(tmp_path, every_epoch=False)
    before = {file: file.read_bytes() for file in tmp_path.glob("*/*")}

    def half_save(model, folder):
        (folder / "adapter_model.safetensors").write_bytes(b"half")
        raise OSError("no space")

    monkeypatch.setattr("eartune.callbacks.adapter_checkpoint.save_adapter", half_save)
    with pytest.raises(OSError, match="no space"):
        saved(tmp_path, every_epoch=False)
    assert {file: file.read_bytes() for file in tmp_path.glob("*/*")} == before
