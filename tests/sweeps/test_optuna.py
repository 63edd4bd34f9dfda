import signal

import pytest
import yaml
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from eartune.runs.command_line import path_override
from eartune.runs.equality import result_of
from eartune.sweeps.search_space import read_search_space
from tests.support import faults
from tests.support.runs import sweep_into, train_into


@pytest.fixture(scope="module")
def search(tiny_overrides, trained_model):
    free = [o for o in tiny_overrides if not o.startswith(("optimizer.lr", "adapter.rank"))]
    return [*free, f"model.name={trained_model}", "sweep=optuna", "callbacks=wer_early_stop"]


def rates(trials):
    return [run.read_config()["optimizer"]["lr"] for run in trials.values()]


def test_a_search_prunes_and_after_kills_ends_as_it_would_have(search, tmp_path):
    arguments = [*search, "optimizer.lr=tag(log,interval(1e-3,0.5))", "hydra.sweeper.n_trials=5"]
    arguments.append("hydra.sweeper.pruner.n_startup_trials=1")
    trials = sweep_into(tmp_path / "whole", *arguments)
    assert list(trials) == [f"trial-{number}" for number in range(5)]
    assert len(set(rates(trials))) == 5
    summaries = [run.read_summary() for run in trials.values()]
    assert {(s.status, s.steps) for s in summaries} == {("completed", 8), ("pruned", 4)}
    results = yaml.safe_load((tmp_path / "whole" / "optimization_results.yaml").read_text())
    assert results["best_value"] == min(s.best["wer"] for s in summaries if s.finished)

    for fault in [
        ("eartune.training.module.SpeechModule.training_step", 11, "SIGKILL"),
        ("eartune.sweeps.search._tell", 2, "SIGKILL"),
    ]:
        folder = f"hydra.sweep.dir={tmp_path / 'killed'}"
        assert faults.exit_code([*arguments, folder], fault) == -signal.SIGKILL
    killed = sweep_into(tmp_path / "killed", *arguments)
    assert list(map(result_of, killed.values())) == list(map(result_of, trials.values()))


def test_a_trial_from_before_the_sweep_had_a_study_is_taken_into_it(search, tmp_path):
    drawn = ["optimizer.lr=0.000123", "adapter.rank=4", "objective.spec_augment=0.5"]
    old = train_into(tmp_path / "trial-0", *drawn, *(o for o in search if o != "sweep=optuna"))
    written = old.summary_path.stat().st_mtime_ns
    trials = sweep_into(tmp_path, *search, "hydra.sweeper.n_trials=2", "hydra.sweeper.pruner=null")
    assert rates(trials)[0] == 0.000123 != rates(trials)[1]
    assert old.summary_path.stat().st_mtime_ns == written


def test_a_grid_sampler_with_a_database_goes_on_past_a_failed_trial(tiny_overrides, tmp_path):
    storage = path_override("hydra.sweeper.storage", f"sqlite:///{tmp_path}/study.db")
    sampler = ["hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", storage]
    trials = sweep_into(tmp_path, *tiny_overrides, *sampler, "optimizer.lr=1e30,0.02")
    assert sorted(run.read_summary().status for run in trials.values()) == ["completed", "failed"]
    assert (tmp_path / "study.db").exists()


def test_overrides_and_declarations_make_the_search_space():
    declared = {
        "a": {"type": "int", "low": 1, "high": 8, "log": True},
        "b": {"type": "categorical", "choices": [1]},
    }
    space, fixed = read_search_space(
        declared, ["b=2", "c=tag(log,interval(0.1,1))", "d=range(0,6,2)", "+e=x,3"]
    )
    assert fixed == ["b=2"]
    assert space == {
        "a": IntDistribution(1, 8, log=True),
        "c": FloatDistribution(0.1, 1, log=True),
        "d": IntDistribution(0, 6, step=2),
        "+e": CategoricalDistribution(["x", 3]),
    }
