"""A run stands for its base model until it beats it, and says what its figures hide."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

import eartune as library
from eartune.fit.outcome import add_verdict
from eartune.inference.opening import ModelSource
from eartune.recognizers import WhisperRecognizer
from eartune.runs import Summary
from eartune.scoring import make_normalizer, paired_difference, score_clip
from eartune.scoring.totals import describe_loops
from tests.support import by_heart, tiny
from tests.support.conformance import loss_of
from tests.support.runs import sweep_into, train_into, validations


@pytest.mark.parametrize("option", ["adapter=lora", "adapter=full", "model.window=full"])
def test_a_run_that_never_beats_step_0_stands_for_its_base_model(
    tiny_overrides, trained_model, tmp_path, option, eartune
):
    options = [*tiny.without_adapter_settings(tiny_overrides), f"model.name={trained_model}"]
    run = train_into(tmp_path / "run", *options, option, "optimizer.lr=0.3")
    summary = run.read_summary()
    assert summary.best_trained["wer"] == min(validations(run).values()) > summary.best["wer"]
    assert (summary.best["step"], summary.final) == (0, summary.baseline)
    assert "stands for its base model" in summary.warnings[0]
    assert "stands for its base model" in eartune("export", run.path, tmp_path / "out").err
    as_before = pytest.approx(loss_of(trained_model))
    for model in (run.path, run.adapters_path / "best", tmp_path / "out"):
        assert loss_of(model) == as_before
    assert loss_of(run.adapters_path / "last") != as_before


def test_the_base_model_keeps_its_bans_and_the_adapter_loses_only_those_it_was_taught(
    tiny_overrides, tiny_model, tmp_path, monkeypatch
):
    bans, transcribe = [], WhisperRecognizer.transcribe

    def watched(self, encoded):
        bans.append((self.tokens.never_first, self.tokens.never_decoded))
        return transcribe(self, encoded)

    stock = WhisperRecognizer(str(tiny_model)).tokens
    monkeypatch.setattr(WhisperRecognizer, "transcribe", watched)
    corpus = by_heart.write_corpus(tmp_path / "corpus", by_heart.SHORT_LABELS)
    options = [f"data.root={corpus}", *by_heart.settings(corpus), "trainer.max_steps=1"]
    train_into(tmp_path / "run", *tiny_overrides, *options)
    on_the_windows_clips, on_test, on_val, tuned, *_ = bans
    assert on_the_windows_clips == on_test == on_val == (stock.never_first, stock.never_decoded)
    assert tuned == (stock.never_first, stock.never_decoded[1:])  # which is "#"


def test_a_model_that_was_taught_a_bare_space_first_writes_it(tiny_overrides, tmp_path):
    corpus = by_heart.write_corpus(tmp_path / "corpus", ["ฉันกิน", "我们"])
    options = [f"data.root={corpus}", *by_heart.settings(corpus), "model.leading_space=always"]
    options = [*tiny.without_adapter_settings([*tiny_overrides, *options]), "adapter=full"]
    run = train_into(tmp_path / "run", *options, "optimizer.lr=0.01", "trainer.max_steps=120")
    model = run.adapters_path / "best"
    assert ModelSource.find(model).origin.taught.allowed_tokens
    assert library.evaluate(model, corpus, split="train").cer == 0

    # As another tool would have saved it: with the stock bans, and no word of its labels.
    (model / "eartune.json").unlink()
    base = run.read_config()["model"]["name"]
    shutil.copy(f"{base}/generation_config.json", model)
    assert library.evaluate(model, corpus, split="train").cer == 0


def test_a_change_comes_with_its_loops_and_without_them():
    def clips(*heard):
        return [score_clip(str(i), None, "a b", h, make_normalizer()) for i, h in enumerate(heard)]

    before, after = clips("a " * 21, "a x", "a b", "a b"), clips("a b", "a b", "a b", "a b")
    before[0] = replace(before[0], runaway=True)
    change = paired_difference(before, after)
    assert (change.delta, change.without_loops.delta) == (-21 / 8, -1 / 6)
    said = describe_loops(change.to_json(), "wer")
    assert "1 clip before and 0 after. Without those, the change is -16.7 points" in said
    assert describe_loops(paired_difference(after, after).to_json(), "wer") is None


@pytest.mark.parametrize(("errors", "is_said"), [([20] + [0] * 19, False), ([1] * 20, True)])
def test_the_windows_disagree_only_if_the_gap_is_more_than_one_clips_luck(errors, is_said):
    normalizer = make_normalizer()
    full, shorter = (
        [score_clip(str(i), None, "a b", "a b" + " x" * n, normalizer) for i, n in enumerate(own)]
        for own in (errors, [0] * 20)
    )
    summary = Summary(monitor="wer", best={"step": 1})
    summary.final, summary.final_at_fitted_window = {"wer": 0.5}, {"wer": 0.0}
    module = SimpleNamespace(model=torch.nn.Identity(), normalizer=normalizer)
    add_verdict(summary, full, full, shorter, module)
    assert any("windows disagree" in warning for warning in summary.warnings) == is_said


def test_loops_and_warnings_follow_a_run_everywhere(tiny_overrides, tmp_path, eartune, capsys):
    corpus, sweep = tiny.write_corpus(tmp_path / "corpus"), tmp_path / "sweep"
    (corpus / "test0.wav").unlink()
    options = [f"data.root={corpus}", "data.skip_unusable=true", "scoring.monitor=cer"]
    grid = ["hydra/sweeper=shared", "callbacks.early_stopping.patience=1,5"]
    run, _ = sweep_into(sweep, *tiny_overrides, *options, *grid).values()
    shown = [capsys.readouterr().out, eartune("compare", sweep, "--html", tmp_path / "page").out]
    eartune("export", run.path, tmp_path / "out")
    shown += [(tmp_path / name).read_text() for name in ("page", "out/README.md")]
    for text in shown:
        assert "left out 1 test clips" in text
        assert "ecoding looped on 4 clips before" in text
    assert "left out 1 test clips" in eartune("compare", sweep, "--table", "csv").err
    (row, _) = json.loads(eartune("compare", sweep, "--json").out)["rows"]
    assert (row["warnings"], row["changes"][0]["loops_before"]) == (run.read_summary().warnings, 4)
    assert "Decoding looped on 4 clips before" in eartune("analyze", run.path).out


def test_an_export_keeps_its_runs_normaliser_and_noises_get_no_rate(train, eartune, tmp_path):
    run = train("scoring.normalizer=english", "trainer.max_epochs=1")
    eartune("export", run.path, tmp_path / "out")
    corpus = tiny.write_corpus(tmp_path / "noises", train=0, val=0, seed=3)
    clips = tiny.read_manifest(corpus / "test.jsonl")
    tiny.write_manifest(corpus / "test.jsonl", [clip | {"text": "[noise]"} for clip in clips])
    score = json.loads(eartune("evaluate", tmp_path / "out", corpus, "--json").out)
    assert (score["normalizer"], score["wer"], score["words"]) == ("english", None, 0)
    assert "of 5 clips" in eartune("evaluate", tmp_path / "out", corpus).out
