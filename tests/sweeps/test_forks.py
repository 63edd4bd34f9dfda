"""Cells with a plateau scheduler share a tree of trainings, and get what they would alone."""

import re
import signal

import pytest
from lightning.pytorch import Callback

from eartune.callbacks import AdapterCheckpoint, AdaptiveTrainScheduling, EarlyStoppingOnWER
from eartune.fit.recorder import RunRecorder
from eartune.fit.shared import SharedCells
from eartune.report.stored_runs import load_runs
from eartune.report.tree import branches_of
from eartune.training.loops import LoopCallback
from tests.support import faults
from tests.support.runs import (
    FORKING,
    FORKING_GRID,
    NOISY,
    cells_of,
    outcome,
    outcomes,
    sweep_into,
    train_into,
)

SHARED = "hydra/sweeper=shared"


@pytest.fixture(scope="module")
def grid(tiny_overrides, trained_model):
    return [*tiny_overrides, f"model.name={trained_model}", *NOISY, *FORKING, *FORKING_GRID]


@pytest.fixture(scope="module")
def plain(grid, tmp_path_factory):
    return outcomes(sweep_into(tmp_path_factory.mktemp("plain"), *grid))


def test_twelve_cells_that_fork_twice_equal_the_plain_grid(grid, plain, tmp_path, capsys):
    cells = sweep_into(tmp_path, *grid, SHARED)
    assert len(cells) == 12
    assert outcomes(cells) == plain
    assert not list(tmp_path.glob(".shared/*"))

    shown = capsys.readouterr().out
    branches = branches_of(load_runs([tmp_path]))
    assert len({branch.fork_step for branch in branches} - {0}) >= 2
    steps = sum(max(branch.points) - branch.fork_step for branch in branches)
    alone = sum(run.read_summary().steps for run in cells.values())
    assert re.search(f"took {steps} steps, where the same cells alone would take {alone}", shown)
    assert steps < alone / 2


def test_the_tree_survives_a_kill_at_each_stage_of_a_fork(grid, plain, tmp_path):
    for fault in [
        ("eartune.fit.recorder.RunRecorder.set_aside", 2, "SIGKILL"),  # one cell has left
        ("eartune.training.module.SpeechModule.training_step", 2, "SIGKILL"),
        ("eartune.sweeps.trainings._write_members", 2, "SIGKILL"),  # a branch is half made
        ("eartune.training.module.evaluate_batch", 3, "SIGTERM"),
        ("eartune.fit.shared.CellTrainer.save_as_own_run", 3, "SIGKILL"),
    ]:
        code = faults.exit_code(["-m", *grid, SHARED, f"hydra.sweep.dir={tmp_path}"], fault)
        assert code in (-signal.SIGKILL, 128 + signal.SIGTERM), fault
    assert outcomes(sweep_into(tmp_path, *grid, SHARED)) == plain


def test_cells_that_validate_at_other_intervals_have_plateaus_of_their_own(
    tiny_overrides, tmp_path
):
    arguments = [
        *tiny_overrides,
        "scheduler=plateau",
        "scheduler.factor=0.2",
        "trainer.max_epochs=9",
    ]
    arguments += ["callbacks.adaptive_schedule.decay=-0.2,-1", "+scheduler.threshold=0.9"]
    shared = sweep_into(tmp_path / "shared", *arguments, SHARED)
    assert outcomes(shared) == outcomes(sweep_into(tmp_path / "plain", *arguments))
    rates = {
        tuple(line.get("train/lr") for line in run.read_metrics() if "train/lr" in line)
        for run in shared.values()
    }
    assert len(rates) == 2


def test_a_branch_that_has_left_its_training_forks_again(tiny_overrides, tmp_path):
    arguments = [*tiny_overrides, *FORKING, "callbacks.early_stopping.patience=3"]
    arguments += ["scheduler.factor=0.7,0.2", "+scheduler.min_lr=0,0.003"]
    name = "factor=0.2,min_lr=0.003"
    cell = sweep_into(tmp_path / "shared", *arguments, SHARED)[name]
    assert (cell.path / "train.log").read_text().count("Resuming at step") == 2
    alone = [*arguments[:-2], "scheduler.factor=0.2", "+scheduler.min_lr=0.003"]
    assert outcome(cell) == outcome(train_into(tmp_path / "alone", *alone))


def test_a_cell_with_an_impossible_factor_fails_alone(tiny_overrides, tmp_path):
    with pytest.raises(SystemExit, match="1"):
        sweep_into(tmp_path, *tiny_overrides, "scheduler=plateau", "scheduler.factor=2,0.5", SHARED)
    statuses = {name: run.read_summary().status for name, run in cells_of(tmp_path).items()}
    assert statuses == {"factor=2": "failed", "factor=0.5": "completed"}


@pytest.mark.parametrize(
    "callback", [EarlyStoppingOnWER, AdaptiveTrainScheduling, AdapterCheckpoint, RunRecorder]
)
def test_each_hook_of_a_cells_callback_also_runs_when_it_is_shared(callback):
    hooks = {name for name in {**vars(Callback), **vars(LoopCallback)} if name.startswith("on_")}
    # These act only in a run without validation; to undo changes; and after a change of
    # `dirpath`, which no shared cell has.
    not_needed = {"on_train_epoch_end", "on_exception", "on_load_checkpoint"}
    not_needed.add("on_train_end")  # which a cell gets as it leaves, not when the training ends
    assert hooks & vars(callback).keys() <= vars(SharedCells).keys() | not_needed
