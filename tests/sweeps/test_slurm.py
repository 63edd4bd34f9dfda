"""Against a real Slurm, which `.ci/with-slurm` starts. The sweeps run side by side."""

import os
import re
import subprocess
from datetime import datetime

import pytest

from scripts.kill_and_resume import result_of
from tests.support.faults import fault
from tests.support.runs import (
    FORKING,
    FORKING_GRID,
    NOISY,
    cells_of,
    command,
    finish,
    outcome,
    read_wandb,
    sweep_into,
    validations,
    wait_for,
    wandb_curve,
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.slurm,
    pytest.mark.skipif("EARTUNE_TEST_SLURM" not in os.environ, reason="run under .ci/with-slurm"),
]

SLURM = ["-m", "hydra/launcher=slurm", "hydra.launcher.cpus_per_task=1"]
SETTINGS = [*NOISY, "trainer.max_epochs=4", "callbacks=wer_early_stop", "logger=wandb"]
WAIT = ["+callbacks.wait._target_=tests.support.faults.AwaitPreemption"]
DDP = ["trainer=ddp", "trainer.accelerator=cpu"]
HALVING_GRID = ["optimizer.lr=1e-6,0.02"]
SWEEPS = {
    # The warning comes 45 s before the limit, or up to half a minute sooner.
    "limit": [*WAIT, "hydra.launcher.timeout_min=2", "hydra.launcher.signal_delay_s=45"],
    "requeue": WAIT,
    "array": ["seed=0,1", "callbacks.early_stopping.patience=1,2", "hydra/sweeper=shared"],
    "forks": [*FORKING, *FORKING_GRID, "hydra/sweeper=shared", "logger=none"],
    "halving": [*HALVING_GRID, "hydra/sweeper=halving", "logger=none"],
    "ddp": [*DDP, "callbacks.early_stopping.patience=5"],
    "memory": [*DDP, fault("memory", rank=1)],
    "bug": [*DDP, fault("bug", rank=0)],
}
FAILURES = {"memory": "Rank 1: Out of memory", "bug": "KeyError: 'planted'"}


@pytest.fixture(scope="module")
def sweeps(tiny_overrides, tmp_path_factory):
    root = tmp_path_factory.mktemp("slurm")

    def start(name):
        folder = f"hydra.sweep.dir={root / name}"
        return command(*SLURM, *tiny_overrides, *SETTINGS, *SWEEPS[name], folder)

    started = {name: start(name) for name in SWEEPS}
    try:
        marker = root / "requeue" / "run" / "waiting"
        job_id = wait_for(lambda: marker.exists() and marker.read_text(), timeout_seconds=300)
        # As on a file system without locks.
        (marker.parent / ".lock").unlink()
        started["again"] = again = start("requeue")
        plan = next(line for line in again.stdout if "will run" in line)
        (root / "requeue" / "second plan").write_text(plan)
        subprocess.run(["scontrol", "requeue", job_id], check=True)
        for name, process in started.items():
            finish(process, exit_code=int(name in FAILURES), timeout_seconds=400)
    finally:
        for process in started.values():
            process.kill()
    return {name: cells_of(root / name) for name in SWEEPS}


@pytest.fixture(scope="module")
def uninterrupted(tiny_overrides, tmp_path_factory):
    return outcome(sweep_into(tmp_path_factory.mktemp("local"), *tiny_overrides, *SETTINGS)["run"])


def test_an_array_of_cells_finishes(sweeps, uninterrupted):
    assert [run.read_summary().finished for run in sweeps["array"].values()] == [True] * 4
    assert outcome(sweeps["array"]["seed=0,patience=2"]) == uninterrupted


@pytest.mark.parametrize(("name", "signal_name"), [("limit", "SIGUSR2"), ("requeue", "SIGTERM")])
def test_a_preempted_job_goes_on_once_in_its_folder_under_its_wandb_id(
    sweeps, uninterrupted, name, signal_name
):
    run = sweeps[name]["run"]
    (output,) = (path.read_text() for path in run.path.parent.glob(".submitit/*/*_0_log.out"))
    assert output.count(f"Interrupted by {signal_name}") == output.count("Resuming at step 6") == 1
    assert outcome(run) == uninterrupted
    attempts = sorted(path.name.rpartition("-")[2] for path in run.path.glob("wandb/offline-run-*"))
    assert attempts == [read_wandb(run)["run_id"]] * 2
    assert wandb_curve(run) == validations(run)


@pytest.mark.parametrize("name", ["forks", "halving"])
def test_forks_and_rungs_are_jobs_of_their_own(sweeps, name, tiny_overrides, tmp_path):
    cells = sweeps[name]
    sweeper = "hydra/sweeper=grid" if name == "forks" else "hydra/sweeper=halving"
    here = sweep_into(tmp_path, *tiny_overrides, *SETTINGS, *SWEEPS[name], sweeper)
    assert {n: result_of(run) for n, run in cells.items()} == {
        n: result_of(run) for n, run in here.items()
    }
    waves = list(next(iter(cells.values())).path.parent.glob(".submitit/*/*_submission.sh"))
    assert len(waves) >= 2


def test_a_two_task_ddp_job_runs(sweeps):
    summary = sweeps["ddp"]["run"].read_summary()
    assert (summary.status, summary.steps, summary.best["utterances"]) == ("completed", 8, 7)


def test_a_sweep_that_slurm_still_has_is_not_submitted_again(sweeps):
    folder = sweeps["requeue"]["run"].path.parent
    assert "1 of them already with Slurm: 0 trainings" in (folder / "second plan").read_text()
    assert len(list(folder.glob(".submitit/*/*_submission.sh"))) == 1


@pytest.mark.parametrize(("name", "cause"), FAILURES.items())
def test_one_tasks_failure_ends_the_job_within_a_minute(sweeps, name, cause):
    run = sweeps[name]["run"]
    assert run.read_summary().status == "failed"
    assert cause in run.read_summary().reason
    assert cause in (run.path / "train.log").read_text()
    job = subprocess.check_output(
        ["scontrol", "show", "job", (run.path / ".slurm-job").read_text()]
    )
    assert b"JobState=FAILED" in job
    ended = datetime.fromisoformat(re.search(r"EndTime=(\S+)", job.decode())[1]).timestamp()
    assert ended - (run.path / "struck").stat().st_mtime < 60
