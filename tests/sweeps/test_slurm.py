"""Against a real Slurm, which `.ci/with-slurm` starts. The sweeps run side by side."""

import re
import shlex
import subprocess
import sys
from datetime import datetime

import pytest

from eartune.runs import RunFolder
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
from tests.support.slurm import NEEDS_SLURM, job_of, sbatch

pytestmark = NEEDS_SLURM

SLURM = ["-m", "hydra/launcher=slurm", "hydra.launcher.cpus_per_task=1"]
SETTINGS = [*NOISY, "trainer.max_epochs=4", "callbacks=wer_early_stop", "logger=wandb"]
WAIT = "+callbacks.wait={_target_:tests.support.faults.AwaitPreemption,steps:%s}"
GPU = "gres=gpu:a100:1"
DDP = ["trainer=ddp", "trainer.accelerator=cpu"]
ARRAY_GRID = ["seed=0,1", "callbacks.early_stopping.patience=1,2"]
HALVING_GRID = ["optimizer.lr=1e-6,0.02"]
SWEEPS = {
    # The warning comes 45 s before the limit, or up to half a minute sooner.
    "limit": [WAIT % [6], "hydra.launcher.timeout_min=2", "hydra.launcher.signal_delay_s=45"],
    # It is requeued by hand, and then preempted by a job that needs its GPU.
    "requeue": [WAIT % [5, 7], "hydra.launcher.partition=scavenge", f"hydra.launcher.{GPU}"],
    "array": [*ARRAY_GRID, "hydra/sweeper=shared", "hydra.launcher.mem_gb=2"],
    "forks": [*FORKING, *FORKING_GRID, "hydra/sweeper=shared", "logger=none"],
    "halving": [*HALVING_GRID, "hydra/sweeper=halving", "logger=none"],
    "ddp": [*DDP, "callbacks.early_stopping.patience=5"],
    "memory": [*DDP, fault("memory", rank=1)],
    "bug": [*DDP, fault("bug", rank=0)],
}
FAILURES = {"memory": "Rank 1: Out of memory", "bug": "KeyError: 'planted'"}
# Several commands for one import of torch.
IN_TURN = "from eartune.commands.cli import main\nfor command in {}: assert main(command) == 0"


@pytest.fixture(scope="module")
def sweeps(tiny_overrides, tmp_path_factory):
    root = tmp_path_factory.mktemp("slurm")

    def arguments(name):
        return [*SLURM, *tiny_overrides, *SETTINGS, *SWEEPS[name], f"hydra.sweep.dir={root / name}"]

    def job_waiting_at(step):
        marker = root / "requeue" / "run" / f"waiting at {step}"
        return wait_for(lambda: marker.exists() and marker.read_text(), timeout_seconds=300)

    def start_in_a_job():
        """A run and then the array's sweep, in a user's own job of four tasks."""
        single = [*tiny_overrides, "trainer.max_steps=1", f"hydra.run.dir={root / 'single'}"]
        program = IN_TURN.format([["train", *single], ["train", *arguments("array")]])
        script = shlex.join(["SBATCH_TIMELIMIT=77", sys.executable, "-c", program])
        job = ["-n", "4", "--overcommit", "--mem-per-cpu=100", f"--output={root / 'job.log'}"]
        return command(*job, "--wait", f"--wrap={script}", program=["sbatch"])

    started = {name: command(*arguments(name)) for name in SWEEPS if name != "array"}
    started["array"] = start_in_a_job()
    try:
        job_id = job_waiting_at(5)
        # As on a file system without locks.
        (root / "requeue" / ".lock").unlink()
        (root / "requeue" / "run" / ".lock").unlink()
        started["again"] = again = command(*arguments("requeue"), SQUEUE_PARTITION="debug")
        plan = next(line for line in again.stdout if "will run" in line)
        (root / "requeue" / "second plan").write_text(plan)
        subprocess.run(["scontrol", "requeue", job_id], check=True)
        job_waiting_at(7)
        sbatch("--partition=urgent", f"--{GPU}", "--wrap=true")
        for name, process in started.items():
            finish(process, exit_code=int(name in FAILURES), timeout_seconds=400)
    finally:
        for process in started.values():
            process.kill()
    return {name: cells_of(root / name) for name in SWEEPS}


@pytest.fixture(scope="module")
def uninterrupted(tiny_overrides, tmp_path_factory):
    return outcome(sweep_into(tmp_path_factory.mktemp("local"), *tiny_overrides, *SETTINGS)["run"])


def test_an_array_finishes_though_it_was_submitted_inside_a_job(sweeps, uninterrupted):
    assert [run.read_summary().finished for run in sweeps["array"].values()] == [True] * 4
    assert outcome(sweeps["array"]["seed=0,patience=2"]) == uninterrupted
    job = job_of(sweeps["array"]["seed=0,patience=2"])
    assert (job["MinMemoryNode"], job["NumTasks"], job["TimeLimit"]) == ("2G", "1", "01:17:00")


def test_one_device_trains_in_a_job_of_four_tasks(sweeps):
    root = sweeps["ddp"]["run"].path.parents[1]
    assert RunFolder(root / "single").read_summary().finished


@pytest.mark.parametrize(
    ("name", "signal_name", "steps", "grace_times"),
    [("limit", "SIGUSR2", ["6"], 0), ("requeue", "SIGTERM", ["5", "7"], 1)],
)
def test_a_preempted_job_goes_on_in_its_folder_under_its_wandb_id(
    sweeps, uninterrupted, name, signal_name, steps, grace_times
):
    run = sweeps[name]["run"]
    (output,) = (path.read_text() for path in run.path.parent.glob(".submitit/*/*_0_log.out"))
    assert output.count(f"Interrupted by {signal_name}") == len(steps)
    assert re.findall(r"Resuming at step (\d+)", output) == steps
    assert output.count("waits for its grace time to end") == grace_times
    assert outcome(run) == uninterrupted
    attempts = sorted(path.name.rpartition("-")[2] for path in run.path.glob("wandb/offline-run-*"))
    assert attempts == [read_wandb(run)["run_id"]] * (len(steps) + 1)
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


def test_a_live_job_is_not_submitted_again_whatever_squeue_is_told_to_show(sweeps):
    folder = sweeps["requeue"]["run"].path.parent
    assert "1 of them already with Slurm: 0 trainings" in (folder / "second plan").read_text()
    assert len(list(folder.glob(".submitit/*/*_submission.sh"))) == 1


@pytest.mark.parametrize(("name", "cause"), FAILURES.items())
def test_one_tasks_failure_ends_the_job_within_a_minute(sweeps, name, cause):
    run = sweeps[name]["run"]
    assert run.read_summary().status == "failed"
    assert cause in run.read_summary().reason
    assert cause in (run.path / "train.log").read_text()
    job = job_of(run)
    assert job["JobState"] == "FAILED"
    ended = datetime.fromisoformat(job["EndTime"]).timestamp()
    assert ended - (run.path / "struck").stat().st_mtime < 60
