"""Submitting a sweep's jobs to Slurm as an array, and waiting for them."""

import logging
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import submitit
from hydra.core.singleton import Singleton

from eartune.errors import EartuneError
from eartune.fit.slurm_job import in_queue
from eartune.runs.atomic import write_text
from eartune.sweeps.launch import Job
from eartune.sweeps.slurm_request import request_for, sbatch_options

log = logging.getLogger(__name__)


JOB_FILE = ".slurm-job"
LONGEST_POLL_SECONDS = 30
# submitit's names for these have no `slurm_` in front.
GENERIC_PARAMETERS = {"timeout_min", "cpus_per_task", "gpus_per_node", "tasks_per_node", "mem_gb"}
GENERIC_PARAMETERS |= {"nodes", "name", "stderr_to_stdout"}
# The variables that say how to reach Slurm and what to ask of it. The others describe a job.
USERS_VARIABLES = ("SBATCH_", "SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SUBMITIT_PREEMPT_")


def run_on_slurm(
    jobs: Sequence[Job], run_one: Callable[..., Any], parameters: Mapping[str, Any]
) -> None:
    """Submit the jobs that Slurm doesn't have yet, and wait for them all.

    Unlike the stock launcher, this outlives a job that dies, and needs no `sacct`.
    """
    job_ids = [queued_job(job.path) for job in jobs]
    if new := [job for job, job_id in zip(jobs, job_ids, strict=True) if not job_id]:
        job_ids.append(_submit(new, run_one, request_for([job.config for job in new], parameters)))
    wait_for_jobs(filter(None, job_ids))


def _submit(jobs: Sequence[Job], run_one: Callable[..., Any], options: dict[str, Any]) -> str:
    """Returns the id of the job array."""
    folder = options.pop("submitit_folder")
    try:
        executor = submitit.AutoExecutor(
            folder, cluster="slurm", slurm_max_num_timeout=options.pop("max_num_timeout")
        )
        executor.update_parameters(
            **{k if k in GENERIC_PARAMETERS else f"slurm_{k}": v for k, v in options.items()}
        )
        calls = [
            (job.overrides, "hydra.sweep.dir", job.number, job.path.name, Singleton.get_state())
            for job in jobs
        ]
        with _as_if_outside_a_job():
            submitted = executor.map_array(run_one, *zip(*calls, strict=True))
    except RuntimeError as error:
        raise EartuneError(
            f"Slurm did not take the jobs: {str(error).strip()}\nRun this on a login node, and "
            "check hydra.launcher.partition, .account and .gpus_per_node (trainer=cpu asks for "
            "none)."
        ) from error
    clusters = sbatch_options(options).get("clusters")
    where = f";{clusters}" if clusters else ""
    for job, task in zip(jobs, submitted, strict=True):
        for run_folder in job.training.folders:
            write_text(run_folder.path / JOB_FILE, f"{task.job_id}{where}")
    job_id = str(submitted[0].job_id).partition("_")[0] + where
    log.info(
        f"Submitted {len(jobs)} as Slurm job {job_id}, with output in {folder.removesuffix('%j')}\n"
        f"They go on if you stop waiting; `{_how_to_cancel(job_id)}` stops them."
    )
    return job_id


@contextmanager
def _as_if_outside_a_job() -> Iterator[None]:
    """Hide the job that the sweep runs in, whose memory, tasks and GPUs its own would inherit."""
    if "SLURM_JOB_ID" not in os.environ:
        yield
        return
    kept = {name: value for name, value in os.environ.items() if name.startswith(USERS_VARIABLES)}
    with submitit.helpers.clean_env(extra_names=["CUDA_VISIBLE_DEVICES"]):
        os.environ.update(kept)
        yield


def queued_job(folder: Path) -> str | None:
    """The id of the job that was submitted for `folder`, while it is waiting or running."""
    file = folder / JOB_FILE
    job_id = file.read_text().strip() if file.exists() else ""
    is_known = re.fullmatch(r"\d+(_\d+)?(;\S+)?", job_id) and shutil.which("squeue")
    return job_id if is_known and _holdups(job_id) is not None else None


def wait_for_jobs(job_ids: Iterable[str]) -> None:
    """Wait until all have ended, and say once each thing that holds them up."""
    poll_seconds, said = 1.0, set[str]()
    for job_id in dict.fromkeys(job_ids):
        while (holdups := _holdups(job_id)) is not None:
            for holdup in sorted(holdups - said):
                said.add(holdup)
                log.info(
                    f"Slurm job {job_id} {holdup}. If that lasts, stop it with "
                    f"`{_how_to_cancel(job_id)}`, and change the hydra.launcher settings."
                )
            time.sleep(poll_seconds)
            poll_seconds = min(poll_seconds * 1.05, LONGEST_POLL_SECONDS)


def _holdups(job_id: str) -> set[str] | None:
    """Why the job isn't running, if it isn't. None once Slurm has said that it has ended."""
    try:
        jobs = in_queue(job_id)
    except OSError as error:
        return {f"is awaited, though squeue doesn't answer ({error})"}
    reasons = {job["Reason"] for job in jobs if job["State"] == "PENDING"} - {"None"}
    return {f"is pending, and squeue's reason is {reason}" for reason in reasons} if jobs else None


def _how_to_cancel(job_id: str) -> str:
    return f"scancel {job_id.replace(';', ' --clusters=')}"
