"""The trained model knows the tones. Training it to swap their names makes it forget."""

import pytest

from eartune.inference.opening import ModelSource
from eartune.recognizers import WhisperRecognizer
from eartune.recognizers.protocol import Transcript
from eartune.runs import RunFolder
from eartune.training.module import SpeechModule
from tests.support import faults, tiny
from tests.support.runs import outcome, sweep_into, validations

GUARD = "callbacks.forgetting_guard"
FORGETTING = "val/guard/forgetting"


@pytest.fixture(scope="module")
def guarded(trained_model, tiny_corpus, tmp_path_factory):
    corpus = tiny.write_corpus(tmp_path_factory.mktemp("swapped"), seed=1)
    swap = str.maketrans(tiny.WORDS, tiny.WORDS[::-1])
    for manifest in corpus.glob("*.jsonl"):
        clips = tiny.read_manifest(manifest)
        tiny.write_manifest(manifest, [c | {"text": c["text"].translate(swap)} for c in clips])
    return [
        *(f"model.name={trained_model}", f"data.root={corpus}", "trainer.max_epochs=8"),
        *("averaging=none", "objective.spec_augment=0"),
        *("callbacks=[wer_early_stop,forgetting_guard]", f"{GUARD}.max_loss=0.3"),
        f"{GUARD}.root={tiny_corpus / 'train.jsonl'}",
    ]


def test_it_logs_the_rise_over_the_base_model_and_changes_no_weight(
    train, guarded, eartune, trained_model, tiny_corpus, tmp_path
):
    run = train(*guarded, f"{GUARD}.action=warn")
    summary = run.read_summary()
    lost = summary.forgetting
    for model, key in ((trained_model, "baseline"), (run.path, "final")):
        scored = eartune(
            "evaluate", model, tiny_corpus, "--split", "train", "--json", "--window", "cached"
        ).out
        assert f'"wer": {lost[key]},' in scored.splitlines()[1]
    assert validations(run, FORGETTING)[summary.best["step"]] == lost["delta"] > 0.3
    assert any("forgotten" in warning for warning in summary.warnings)
    unguarded = train(*guarded[:5], "callbacks=wer_early_stop", name="unguarded")
    assert outcome(run)["last weights"] == outcome(unguarded)["last weights"]

    shown = eartune("compare", run.path, "--html", tmp_path / "report.html").out
    assert f"{100 * lost['delta']:+.1f}" in shown
    assert '<div id="forgetting">' in (tmp_path / "report.html").read_text()


def test_the_base_model_is_scored_even_if_the_first_epoch_is_not_validated(train, guarded):
    def base_rate(interval):
        options = [f"trainer.check_val_every_n_epoch={interval}", "trainer.max_epochs=2"]
        run = train(*guarded, *options, f"{GUARD}.action=warn", name=str(interval))
        return run.read_summary().forgetting["baseline"]

    assert base_rate(2) == base_rate(1) > 0


def test_best_is_the_best_of_those_within_the_limit(train, guarded):
    run = train(*guarded)
    rates, rises = validations(run), validations(run, FORGETTING)
    rates[0], rises[0] = run.read_summary().baseline_validation["wer"], 0
    allowed = [step for step in sorted(rates) if rises[step] <= 0.3]
    assert run.read_summary().best["step"] == min(allowed, key=rates.get)
    assert min(rates, key=rates.get) not in allowed


def test_stop_ends_the_run_at_the_first_validation_past_the_limit(train, guarded):
    run = train(*guarded, f"{GUARD}.action=stop")
    summary, (*earlier, last) = run.read_summary(), validations(run, FORGETTING).values()
    assert max(earlier) <= 0.3 < last
    assert summary.status == "early_stopped"
    assert "general speech" in summary.reason


def test_if_it_refuses_every_adapter_the_run_stands_for_its_base_model(train, guarded):
    run = train(*guarded, f"{GUARD}.max_loss=-0.99")
    summary = run.read_summary()
    assert min(validations(run).values()) < summary.best["wer"]  # it did gain on its own speech
    assert (summary.best["step"], summary.adapter) == (0, "adapters/best")
    assert "forgetting guard" in summary.warnings[0]
    assert ModelSource.find(run.path).origin.step == 0
    assert ModelSource.find(run.path, trained=True).origin.step == summary.steps  # for rescale


def test_it_watches_only_clips_that_the_run_does_not_train_on(refusal, tiny_corpus):
    own = ["callbacks=forgetting_guard", f"{GUARD}.root={tiny_corpus / 'train.jsonl'}"]
    assert "the run trains on all of" in refusal(*own)


def test_it_resumes_exactly_and_can_be_added_to_a_run(train, guarded, monkeypatch):
    faults.signal_at("eartune.training.module.evaluate_batch", 4, "SIGTERM", monkeypatch)
    with pytest.raises(SystemExit):
        train(*guarded)
    whole = train(*guarded, name="whole")
    assert outcome(train(*guarded)) == outcome(whole)

    train(*guarded[:5], "callbacks=minimal", "trainer.max_epochs=1", name="late")
    late = train(*guarded, f"{GUARD}.action=warn", name="late").read_summary()
    assert late.forgetting["baseline"] == whole.read_summary().forgetting["baseline"]


def test_shared_cells_are_guarded_as_plain_ones(tiny_overrides, guarded, tmp_path, capsys):
    grid = [*tiny_overrides, *guarded, "callbacks.early_stopping.patience=1,5"]
    shared = sweep_into(tmp_path / "shared", *grid, "hydra/sweeper=shared")
    assert "1 training will run" in capsys.readouterr().out
    for name, cell in sweep_into(tmp_path / "plain", *grid).items():
        assert outcome(shared[name]) == outcome(cell)
        assert shared[name].read_summary().forgetting == cell.read_summary().forgetting


def test_loops_on_general_speech_are_set_apart(
    tiny_overrides, guarded, eartune, tmp_path, monkeypatch
):
    transcribe, steps = WhisperRecognizer.transcribe, []

    def looping_once_trained(self, encoded):
        heard = transcribe(self, encoded)
        if steps:
            heard[0] = Transcript(heard[0].text, runaway=True)
        return heard

    monkeypatch.setattr(SpeechModule, "on_before_backward", lambda *_: steps.append(1))
    monkeypatch.setattr(WhisperRecognizer, "transcribe", looping_once_trained)
    options = [*tiny_overrides, *guarded, f"{GUARD}.action=warn"]
    shown = eartune("train", *options, f"hydra.run.dir={tmp_path / 'run'}").out
    lost = RunFolder(tmp_path / "run").read_summary().forgetting
    change = lost["change"]
    assert change["delta"] == pytest.approx(lost["delta"])
    assert change["loops_before"] == 0 < change["loops_after"]
    assert change["without_loops"]["delta"] != change["delta"]
    assert f"Decoding looped on 0 clips before and {change['loops_after']} after" in shown
