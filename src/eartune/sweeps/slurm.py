"""Submitting a sweep's jobs to Slurm as an array, and asking which of them it still has."""

import logging
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import submitit
from hydra.core.singleton import Singleton

from eartune.config.building import device_count, devices_per_node
from eartune.errors import EartuneError
from eartune.runs.atomic import write_text
from eartune.sweeps.launch import Job

log = logging.getLogger(__name__)


JOB_FILE = ".slurm-job"
LONGEST_POLL_SECONDS = 30
# submitit's names for these have no `slurm_` in front.
GENERIC_PARAMETERS = {"timeout_min", "cpus_per_task", "gpus_per_node", "tasks_per_node", "mem_gb"}
GENERIC_PARAMETERS |= {"nodes", "name", "stderr_to_stdout"}


def run_on_slurm(
    jobs: Sequence[Job], run_one: Callable[..., Any], parameters: Mapping[str, Any]
) -> None:
    """Submit the jobs that Slurm doesn't have yet, and wait for them all.

    Unlike the stock launcher, this outlives a job that dies, and needs no `sacct`.
    """
    job_ids = [queued_job(job.path) for job in jobs]
    if new := [job for job, job_id in zip(jobs, job_ids, strict=True) if not job_id]:
        job_ids.append(_submit(new, run_one, _options_for(new, parameters)))
    wait_for_jobs(filter(None, job_ids))


def _options_for(jobs: Sequence[Job], parameters: Mapping[str, Any]) -> dict[str, Any]:
    options = dict(parameters)
    for devices in (job.config["trainer"].get("devices", "auto") for job in jobs):
        if not isinstance(devices_per_node(devices), int):
            raise EartuneError(
                f"trainer.devices={devices} can't be used with Slurm, which picks the GPUs itself. "
                "Give how many each node needs, such as trainer.devices=2."
            )
    others = {key.replace("-", "_") for key in options.get("additional_parameters") or ()}
    others |= {key for key, value in options.items() if value}
    if others & {"mem", "mem_per_cpu", "mem_per_gpu"}:
        options["mem_gb"] = None  # Slurm takes only one request for memory
    tasks = options["tasks_per_node"] * options["nodes"]
    if any(device_count(job.config) != tasks for job in jobs):
        raise EartuneError(
            f"Each job of the array gets {tasks} Slurm tasks, so each needs as many devices. Don't "
            "sweep trainer, trainer.devices or trainer.num_nodes; submit a sweep for each."
        )
    return options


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
        submitted = executor.map_array(run_one, *zip(*calls, strict=True))
    except RuntimeError as error:
        raise EartuneError(
            f"Slurm did not take the jobs: {str(error).strip()}\nRun this on a login node, and "
            "check hydra.launcher.partition, .account and .gpus_per_node (trainer=cpu asks for "
            "none)."
        ) from error
    for job, task in zip(jobs, submitted, strict=True):
        for run_folder in job.training.folders:
            note_job(run_folder.path, str(task.job_id))
    job_id = str(submitted[0].job_id).partition("_")[0]
    log.info(
        f"Submitted {len(jobs)} as Slurm job {job_id}, with output in {folder.removesuffix('%j')}\n"
        f"They go on if you stop waiting; `scancel {job_id}` stops them."
    )
    return job_id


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
