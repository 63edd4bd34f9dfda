"""What a real sweep ends in."""

import json
import re
import shlex

import pytest

from eartune.api.conclusion import repeating_overrides
from eartune.commands.cli import main
from eartune.config.composing import Composer, resolved
from eartune.runs import RunFolder
from eartune.runs.roles import changed_settings
from tests.support import released, tiny
from tests.support.runs import adapter_bytes, sweep_into


@pytest.fixture(scope="module")
def sweep(tiny_overrides, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    grid = [
        "sweep=patience_plateau",
        "callbacks.early_stopping.patience=2",
        "scheduler.factor=0.1,0.5",
    ]
    sweep_into(folder, *tiny_overrides, *grid, "trainer.max_epochs=4")
    return folder


def test_the_verdicts_command_trains_the_winners_adapter(sweep, eartune, tmp_path):
    shown = eartune("compare", sweep).out
    winner, again = (re.search(f"^{label} +(.*)", shown, re.M)[1] for label in ("winner", "again"))
    program, *arguments = shlex.split(again)
    assert program == "eartune"
    assert main([*arguments, f"hydra.run.dir={tmp_path}"]) == 0
    assert adapter_bytes(RunFolder(tmp_path)) == adapter_bytes(RunFolder(winner))


@pytest.mark.parametrize("overrides", ["its own", "of a config file that is gone"])
def test_the_command_for_a_released_run_gives_its_config_under_todays_defaults(
    overrides, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    run = RunFolder(released.copy_of("finished-run"))
    if overrides != "its own":
        config = run.read_config()
        config["data"]["name"] = "it's ${oc.env:HOME}, [a]"
        run.write_config(config, ["experiment=gone"])
    composed = resolved(Composer.stock().compose(repeating_overrides(run)))
    assert changed_settings(composed, run.read_config()) == []


def test_a_sweeps_folder_stands_for_its_winner(sweep, eartune, tiny_corpus):
    winner = json.loads(eartune("compare", sweep, "--json").out)["verdict"]["winner"]
    scored = eartune("evaluate", sweep, tiny_corpus, "--json")
    assert f"winner, {RunFolder(winner).path.name}." in scored.err
    assert json.loads(scored.out)["wer"] == RunFolder(winner).read_summary().final["wer"]


def test_models_are_tabled_against_test_sets(sweep, eartune, tiny_corpus, tiny_model, tmp_path):
    other = tiny.write_corpus(tmp_path / "other", seed=1)
    table = eartune("compare", sweep, "--test-sets", tiny_corpus, other, "--table", "csv").out
    headings, base, best, _ = (line.split(",") for line in table.splitlines())
    summary = RunFolder(sweep / best[0]).read_summary()
    assert headings == ["model", "tones (en) WER", "other (en) WER"]
    assert base[0] == str(tiny_model)
    assert base[1].startswith(f"{summary.baseline['wer']:.1%} (")
    assert best[1].startswith(f"{summary.final['wer']:.1%} (")
    on_other = json.loads(eartune("evaluate", sweep / best[0], other, "--json").out)
    assert best[2].startswith(f"{on_other['wer']:.1%} (")


@pytest.mark.parametrize("extra", [[], ["callbacks.early_stopping.warmup_epochs=3"]])
def test_one_run_says_what_less_patience_would_have_given(tiny_overrides, tmp_path, eartune, extra):
    options = [*tiny_overrides, *extra, "callbacks=wer_early_stop", "trainer.max_epochs=12"]
    grid = ["callbacks.early_stopping.patience=1,2,3", "hydra/sweeper=shared"]
    cells = sweep_into(tmp_path, *options, *grid)
    stops = json.loads(eartune("compare", cells["patience=3"].path, "--json").out)["less_patience"]
    summaries = [run.read_summary() for run in cells.values()]
    assert len({summary.steps for summary in summaries}) == 3
    assert [(s["steps"], s["best_step"], s["best_rate"]) for s in stops] == [
        (s.steps, s.best["step"], s.best["wer"]) for s in summaries
    ]
