"""What Slurm says of a job: how many tasks it has started, and its state in the queue."""

import logging
import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

FIELDS = ("State", "Reason", "PreemptTime")
TASKS_PER_NODE = "SLURM_NTASKS_PER_NODE"


def tasks_started() -> int:
    """How many copies of this command run. Without srun it is one, whatever the job asked for."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


@contextmanager
def allowing_ntasks() -> Iterator[None]:
    """Let Lightning meet a job of `--ntasks`, which it refuses unless they are given per node."""
    if TASKS_PER_NODE in os.environ:
        yield
        return
    os.environ[TASKS_PER_NODE] = "1"  # it looks only at whether this is set
    try:
        yield
    finally:
        del os.environ[TASKS_PER_NODE]


def in_queue(job: str) -> list[dict[str, str]]:
    """The `FIELDS` of a job, or of each of an array's jobs, that has not ended.

    `job` is `ID` or `ID;CLUSTERS`, as `sbatch --parsable` writes it. Raises `OSError` if Slurm
    doesn't answer.
    """
    job_id, _, clusters = job.partition(";")
    columns = ",".join(f"{field}:|" for field in FIELDS)
    command = ["squeue", "--noheader", f"--Format={columns}", f"--jobs={job_id}"]
    # The user's own filters would hide a live job.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("SQUEUE_")}
    environment.pop("SLURM_CLUSTERS", None)
    answer = subprocess.run(
        [*command, f"--clusters={clusters}"] if clusters else command,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    rows = [line.split("|") for line in answer.stdout.splitlines() if "|" in line]
    if answer.returncode and not rows and "Invalid job id" not in answer.stderr:
        raise OSError(answer.stderr.strip().rpartition("\n")[2])
    return [dict(zip(FIELDS, row, strict=False)) for row in rows]


def wait_out_preemption() -> None:
    """In a preemption's grace time, wait to be killed: a job that exits is never restarted."""
    if not (job_id := os.environ.get("SLURM_JOB_ID")):
        return
    if job_id == os.environ.get("SLURM_ARRAY_JOB_ID"):  # which alone would name the whole array
        job_id += f"_{os.environ['SLURM_ARRAY_TASK_ID']}"
    try:
        jobs = in_queue(job_id)
    except OSError as error:
        log.warning(f"squeue can't say if job {job_id} is being preempted ({error}), so it ends.")
        return
    if any(job["State"] == "RUNNING" and job["PreemptTime"] not in ("N/A", "None") for job in jobs):
        log.info("Slurm is preempting this job, which now waits for its grace time to end.")
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit would ignore it
        while True:
            signal.pause()
