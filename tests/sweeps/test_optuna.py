import signal

import pytest
import yaml
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from eartune.config.overrides import path_override
from eartune.runs import RunFolder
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


@pytest.fixture
def brief(search):
    return [*search, "trainer.max_epochs=1", "trainer.limit_train_batches=1"]


def test_two_searches_in_one_database_never_share_a_study(brief, tmp_path, capsys):
    storage = path_override("hydra.sweeper.storage", f"sqlite:///{tmp_path}/study.db")
    arguments = [*brief, storage, "hydra.sweeper.n_trials=1"]
    for parent in "ab":
        assert list(sweep_into(tmp_path / parent / "search", *arguments)) == ["trial-0"]
    moved = (tmp_path / "a").rename(tmp_path / "moved") / "search"
    assert list(sweep_into(moved, *arguments, "hydra.sweeper.n_trials=2")) == ["trial-0", "trial-1"]

    named = [*arguments, "hydra.sweeper.study_name=mine"]
    sweep_into(tmp_path / "first", *named)
    with pytest.raises(SystemExit, match="2"):
        sweep_into(tmp_path / "second", *named)
    assert "belongs to a search in another folder" in capsys.readouterr().err


def test_a_torn_last_line_of_the_journal_is_dropped(brief, tmp_path):
    sweep_into(tmp_path, *brief, "hydra.sweeper.n_trials=1")
    journal = tmp_path / "optuna.journal"
    journal.write_bytes(journal.read_bytes()[:-20])
    (tmp_path / "optuna.journal.lock").touch()
    trials = sweep_into(tmp_path, *brief, "hydra.sweeper.n_trials=2")
    assert [run.read_summary().finished for run in trials.values()] == [True, True]


def test_a_second_command_in_a_sweeps_folder_is_refused(brief, tmp_path):
    arguments = [*brief, "hydra.sweeper.n_trials=1", f"hydra.sweep.dir={tmp_path}"]
    with RunFolder(tmp_path).locked():  # as the first command holds it
        assert faults.exit_code(arguments) == 2
    assert not (tmp_path / "optuna.journal").exists()
    assert faults.exit_code(arguments) == 0
