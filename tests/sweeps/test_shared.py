"""A shared grid gives what the plain grid gives."""

import shutil
import signal
from itertools import accumulate

import pytest

from eartune.commands.cli import main
from eartune.config.overrides import path_override
from eartune.runs import RunFolder
from tests.support import faults
from tests.support.runs import (
    ANNEALING,
    NOISY,
    cells_of,
    outcome,
    outcomes,
    read_wandb,
    sweep_into,
    validations,
    wandb_curve,
    wandb_group,
)
from tests.support.warm import train_py

PATIENCE = "callbacks.early_stopping.patience"
DECAY = "callbacks.adaptive_schedule.decay"
# At four batches an epoch, these decays give intervals of 3 and 2.
GRID = [f"{PATIENCE}=1,6,12", f"{DECAY}=-0.1,-0.2"]


@pytest.fixture(scope="module")
def settings(tiny_overrides):
    floor = "callbacks.adaptive_schedule.min_earlystop_patience=1"
    return [*tiny_overrides, *NOISY, *ANNEALING, floor, "trainer.max_epochs=14"]


@pytest.fixture(scope="module")
def plain(settings, tmp_path_factory):
    return sweep_into(tmp_path_factory.mktemp("plain"), *settings, *GRID)


def test_six_shared_cells_equal_the_plain_grid_for_one_training(
    settings, plain, tmp_path, capsys, monkeypatch
):
    monkeypatch.setenv("EARTUNE_CACHE", str(tmp_path / ".cache"))  # so the base model is scored
    shared = sweep_into(tmp_path, *settings, *GRID, "hydra/sweeper=shared")
    summaries = [run.read_summary() for run in shared.values()]
    assert len(shared) == 6
    assert len({summary.steps for summary in summaries}) >= 3
    assert {summary.status for summary in summaries} == {"early_stopped", "completed"}
    assert outcomes(shared) == outcomes(plain)

    assert all(summary.shared for summary in summaries)
    assert [path.name for path in tmp_path.glob(".shared/*")] == []
    shown = capsys.readouterr().out
    assert "6 cells: 1 training will run." in shown
    assert shown.count("Scoring the base model on test") == 1
    assert shown.count("full window") == len({0, *(s.best["step"] for s in summaries)})

    def validation_seconds(decay):
        return shared[f"patience=12,decay={decay}"].read_summary().seconds["validation"]

    assert validation_seconds(-0.1) < validation_seconds(-0.2)  # each pays for its own only


@pytest.mark.parametrize(
    "fault",
    [
        ("eartune.training.module.SpeechModule.training_step", 19, "SIGKILL"),
        ("eartune.training.module.evaluate_batch", 5, "SIGTERM"),
        ("eartune.training.scoring_pass.evaluate_batch", 2, "SIGTERM"),
        ("eartune.fit.recorder.add_verdict", 2, "SIGKILL"),
    ],
    ids=["mid-epoch", "validating", "scoring a cell", "between two cells"],
)
def test_a_shared_training_survives_preemption(settings, plain, tmp_path, fault):
    arguments = [*settings, f"{PATIENCE}=1,6", f"{DECAY}=-0.1,-0.2", "hydra/sweeper=shared"]
    code = faults.exit_code(["-m", *arguments, f"hydra.sweep.dir={tmp_path}"], fault)
    assert code in (-signal.SIGKILL, 128 + signal.SIGTERM)
    resumed = outcomes(sweep_into(tmp_path, *arguments))
    assert len(resumed) == 4
    assert resumed == {name: outcome(plain[name]) for name in resumed}


def test_an_invalid_cell_fails_alone(tiny_overrides, tmp_path):
    with pytest.raises(SystemExit, match="1"):
        sweep_into(tmp_path, *tiny_overrides, f"{PATIENCE}=0,2,4", "hydra/sweeper=shared")
    invalid, *valid = (run.read_summary() for run in cells_of(tmp_path).values())
    assert (invalid.status, "patience=0" in invalid.reason) == ("failed", True)
    assert [(summary.status, summary.shared) for summary in valid] == [("completed", True)] * 2


class TestAnInterruptedSweep:
    @pytest.fixture(scope="class")
    def arguments(self, settings):
        return [*settings, f"{PATIENCE}=6,12", f"{DECAY}=-0.1,-0.2", "hydra/sweeper=shared"]

    @pytest.fixture(scope="class")
    def _interrupted(self, arguments, tmp_path_factory):
        folder = tmp_path_factory.mktemp("interrupted")
        fault = ("eartune.training.module.SpeechModule.training_step", 14, "SIGTERM")
        faults.exit_code(["-m", *arguments, f"hydra.sweep.dir={folder}"], fault)
        return folder

    @pytest.fixture
    def sweep(self, _interrupted, tmp_path):
        return shutil.copytree(_interrupted, tmp_path / "sweep")

    def test_is_not_trained_over_with_another_rate(self, arguments, sweep, capsys):
        before = {file: file.read_bytes() for file in sweep.glob("*/adapters/*/*.safetensors")}
        with pytest.raises(SystemExit, match="1"):
            sweep_into(sweep, *arguments, "optimizer.lr=0.001")
        assert "because optimizer.lr" in capsys.readouterr().err
        assert before
        assert before == {file: file.read_bytes() for file in before}
        sweep_into(sweep, *arguments)
        assert "Resuming at step 14" in capsys.readouterr().out

    def test_keeps_the_other_cells_progress_when_a_part_is_run(
        self, arguments, sweep, plain, capsys
    ):
        sweep_into(sweep, *(a.replace("=6,12", "=1,6") for a in arguments))
        cells = sweep_into(sweep, *arguments)
        assert capsys.readouterr().out.count("Resuming at step 14") == 2
        assert outcomes(cells) == {name: outcome(plain[name]) for name in cells}

    def test_restarts_a_cell_whose_folder_was_deleted(self, arguments, sweep, plain):
        shutil.rmtree(sweep / "patience=6,decay=-0.2")
        cells = sweep_into(sweep, *arguments)
        assert len(cells) == 4
        assert outcomes(cells) == {name: outcome(plain[name]) for name in cells}


def test_a_shared_cell_goes_on_as_an_ordinary_run(settings, plain, tmp_path):
    cells = sweep_into(
        tmp_path, *settings, f"{PATIENCE}=1,2", f"{DECAY}=-0.2", "hydra/sweeper=shared"
    )
    cell = cells["patience=1"]
    folder = path_override("hydra.run.dir", cell.path)
    assert main(["train", *settings, f"{PATIENCE}=6", f"{DECAY}=-0.2", folder]) == 0
    assert outcome(cell) == outcome(plain["patience=6,decay=-0.2"])


def test_cells_agree_when_max_steps_ends_the_run_inside_an_epoch(settings, tmp_path):
    arguments = [*settings, f"{DECAY}=-0.01,-0.5", "trainer.max_steps=14"]
    shared = sweep_into(tmp_path / "shared", *arguments, "hydra/sweeper=shared")
    assert outcomes(shared) == outcomes(sweep_into(tmp_path / "plain", *arguments))


@pytest.mark.parametrize("sweeper", ["grid", "shared"])
def test_each_cell_is_a_wandb_run_of_its_own_in_one_group(tiny_overrides, tmp_path, sweeper):
    options = [f"{PATIENCE}=2,4,8", "logger=wandb", f"hydra/sweeper={sweeper}"]
    cells = sweep_into(tmp_path / "my-sweep", *tiny_overrides, *options)
    stored = {name: read_wandb(run) for name, run in cells.items()}
    assert len({run["run_id"] for run in stored.values()}) == 3
    assert {wandb_group(run) for run in cells.values()} == {"my-sweep"}
    for name, run in stored.items():
        summary = cells[name].read_summary()
        swept = run["config"]["callbacks"]["early_stopping"]["patience"]
        assert run["name"] == name == f"patience={swept}"
        assert run["config"]["effective"] == summary.schedule
        assert run["config"]["shared"] == (sweeper == "shared")
        assert [
            run["summary"][key] for key in ("best/wer", "steps", "reason", "seconds/total")
        ] == [*(summary.best["wer"], summary.steps, summary.reason, summary.seconds["total"])]
        assert wandb_curve(cells[name]) == validations(cells[name])
    assert len({run["config"]["setting"] for run in stored.values()}) == 3
    ranking = RunFolder(tmp_path / "my-sweep")
    assert wandb_group(ranking) == "my-sweep"
    assert read_wandb(ranking)["summary"]["winner"] in cells
    assert read_wandb(ranking)["summary"]["ranking"]["nrows"] == 3 + 1  # and the base model


@pytest.mark.parametrize("sweeper", ["grid", "shared"])
def test_wandb_shows_the_best_validation_and_the_runs_own_seconds(
    tiny_overrides, trained_model, tmp_path, sweeper
):
    options = [f"{PATIENCE}=2,3" if sweeper == "shared" else "seed=0,1", "logger=wandb"]
    options += ["callbacks=wer_early_stop", "trainer.max_epochs=3", f"hydra/sweeper={sweeper}"]
    options += [f"model.name={trained_model}", "optimizer.lr=0.1"]  # which makes it ever worse
    run, other = sweep_into(tmp_path, *tiny_overrides, *options).values()
    curve, stored = list(validations(run).values()), read_wandb(run)
    assert stored["summary"]["val/wer"] == run.read_summary().best["wer"] < min(curve) < curve[-1]
    rows = read_wandb(run, "history", "--keys", "val/best_wer,seconds")["rows"]
    rows = [row for row in rows if "val/best_wer" in row]
    assert [row["val/best_wer"] for row in rows] == list(accumulate(curve, min))
    own = [line["seconds"] for line in run.read_metrics() if "val/wer" in line]
    assert [row["seconds"] for row in rows] == pytest.approx(own, abs=0.2)
    are_seeds = stored["config"]["setting"] == read_wandb(other)["config"]["setting"]
    assert are_seeds == (sweeper == "grid")


@pytest.mark.slow
def test_on_two_ranks_shared_cells_equal_plain_ones(settings, tmp_path):
    arguments = [*settings, "trainer=ddp", "trainer.accelerator=cpu", f"{DECAY}=-1"]
    arguments += ["callbacks.early_stopping.min_delta=10"]
    sweep = ["-m", "hydra/sweeper=shared", "hydra/launcher=local", f"hydra.sweep.dir={tmp_path}"]
    train_py(*sweep, *arguments, f"{PATIENCE}=1,3")
    shorter, longer = cells_of(tmp_path).values()
    assert shorter.read_summary().shared
    assert shorter.read_summary().steps < longer.read_summary().steps
    for patience, cell in ((1, shorter), (3, longer)):
        plain = RunFolder(tmp_path / f"plain-{patience}")
        train_py(*arguments, f"{PATIENCE}={patience}", f"hydra.run.dir={plain.path}")
        assert outcome(cell) == outcome(plain)
