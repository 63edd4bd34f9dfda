import signal

import pytest
import yaml
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from eartune.config.overrides import path_override
from eartune.sweeps.search import read_search_space
from scripts.kill_and_resume import result_of
from tests.support import faults
from tests.support.runs import sweep_into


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


def test_a_grid_sampler_with_a_database_goes_on_past_a_failed_trial(tiny_overrides, tmp_path):
    storage = path_override("hydra.sweeper.storage", f"sqlite:///{tmp_path}/study.db")
    sampler = ["hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", storage]
    trials = sweep_into(tmp_path, *tiny_overrides, *sampler, "optimizer.lr=1e30,0.02")
    assert sorted(run.read_summary().status for run in trials.values()) == ["completed", "failed"]
    assert (tmp_path / "study.db").exists()


def test_overrides_make_the_search_space():
    space, fixed = read_search_space(
        [
            "a=int(tag(log,interval(1,8)))",
            "b=1,3",
            "b=2",
            "c=tag(log,interval(0.1,1))",
            "d=range(0,6,2)",
            "+e=x,3",
        ]
    )
    assert fixed == ["b=2"]
    assert space == {
        "a": IntDistribution(1, 8, log=True),
        "c": FloatDistribution(0.1, 1, log=True),
        "d": IntDistribution(0, 6, step=2),
        "+e": CategoricalDistribution(["x", 3]),
    }
