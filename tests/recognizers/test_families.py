"""The table of families, and what a fork can do with it."""

import json
import subprocess
import sys

import pytest

import eartune
from eartune.config.composing import CONFIG_FOLDER
from eartune.errors import EartuneError
from eartune.recognizers.families import FAMILIES, Family, moonshine_limits, read_model_limits
from eartune.recognizers.moonshine import MoonshineRecognizer
from tests.support import tiny_families
from tests.support.runs import outcome, sweep_into


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_has_its_config_and_its_recogniser_knows_it(name):
    family = FAMILIES[name]
    assert f"_target_: {family.recognizer}\n" in (CONFIG_FOLDER / f"model/{name}.yaml").read_text()
    assert family.recognizer_class().family is family


def test_limits_are_read_without_torch(tmp_path):
    script = """
import sys
from eartune.recognizers.families import read_model_limits
limits = read_model_limits(sys.argv[1])
print(limits.max_seconds, limits.max_tokens, limits.count_tokens("a b"), "torch" in sys.modules)
"""
    folder = tiny_families.write_moonshine(tmp_path)
    printed = subprocess.check_output([sys.executable, "-c", script, folder], text=True)
    assert printed.split() == ["30.0", "24", "4", "False"]


def test_a_checkpoint_of_another_family_is_told_its_config(refusal, tmp_path):
    model = f"model.name={tiny_families.write_parakeet(tmp_path / 'model')}"
    assert "Set model=parakeet_ctc" in refusal("model=wav2vec2", model)


def test_a_library_that_an_older_transformers_needs_is_named(tmp_path, monkeypatch):
    def load(*_):
        raise ImportError("\nIts extractor requires the librosa library. But that was not found.")

    monkeypatch.setattr(MoonshineRecognizer, "load", load)
    with pytest.raises(EartuneError, match=r"requires the librosa library\. Install that"):
        MoonshineRecognizer(str(tiny_families.write_moonshine(tmp_path)))


def test_an_unknown_type_is_not_taken_for_wav2vec2(tiny_corpus, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "canary"}))
    with pytest.raises(EartuneError, match=r"is a canary model\. eartune knows the types"):
        eartune.evaluate(tmp_path, tiny_corpus)
    assert read_model_limits(str(tmp_path)).max_seconds == 60  # for a recogniser of the user's


def test_a_fork_adds_a_row_and_its_runs_open(train, tiny_corpus, tmp_path, monkeypatch):
    class Mine(MoonshineRecognizer):
        family = Family("Mine", ("moonshine",), "builtins.Mine", moonshine_limits)

    monkeypatch.setattr("builtins.Mine", Mine, raising=False)
    monkeypatch.delitem(FAMILIES, "moonshine")
    model = f"model.name={tiny_families.write_moonshine(tmp_path / 'model')}"
    run = train("model=moonshine", model, "model._target_=builtins.Mine", "trainer.max_steps=1")
    with pytest.raises(EartuneError, match="is a moonshine model"):
        eartune.evaluate(run.path, tiny_corpus)
    monkeypatch.setitem(FAMILIES, "mine", Mine.family)
    assert eartune.evaluate(run.path, tiny_corpus).cer == run.read_summary().final["cer"]


@pytest.mark.parametrize("family", ["parakeet_ctc", "parakeet_tdt", "moonshine"])
def test_a_shared_cell_of_another_family_is_its_plain_run(family, train, tiny_overrides, tmp_path):
    model = tiny_families.WRITERS[family](tmp_path / "model")
    options = [f"model={family}", f"model.name={model}", "callbacks=wer_early_stop"]
    patience = "callbacks.early_stopping.patience"
    grid = [f"{patience}=1,2", "hydra/sweeper=shared"]
    cells = sweep_into(tmp_path / "sweep", *tiny_overrides, *options, *grid)
    assert outcome(cells["patience=2"]) == outcome(train(*options, f"{patience}=2"))
