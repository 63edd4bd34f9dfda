"""Which folders Slurm is still working on. It asks Slurm, since not every file system has locks."""

import re
import shutil
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path

from eartune.runs.atomic import write_text

JOB_FILE = ".slurm-job"
LONGEST_POLL_SECONDS = 30


def note_job(folder: Path, job_id: str) -> None:
    write_text(folder / JOB_FILE, job_id)


def queued_job(folder: Path) -> str | None:
    """The id of the job that was submitted for `folder`, while it is waiting or running."""
    file = folder / JOB_FILE
    job_id = file.read_text().strip() if file.exists() else ""
    is_known = re.fullmatch(r"\d+(_\d+)?", job_id) and shutil.which("squeue")
    return job_id if is_known and _is_queued(job_id) else None


def wait_for_jobs(job_ids: Iterable[str]) -> None:
    poll_seconds = 1.0
    for job_id in set(job_ids):
        while _is_queued(job_id):
            time.sleep(poll_seconds)
            poll_seconds = min(poll_seconds * 1.05, LONGEST_POLL_SECONDS)


def _is_queued(job_id: str) -> bool:
    """True through a requeue, and while the controller doesn't answer."""
    command = ["squeue", "--noheader", "--format=%i", f"--jobs={job_id}"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    if answer.returncode:
        return "Invalid job id" not in answer.stderr
    return bool(answer.stdout.strip())
