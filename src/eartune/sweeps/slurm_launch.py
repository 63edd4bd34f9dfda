"""Submit a sweep's jobs to Slurm as an array, and wait for all of them."""

import logging
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import submitit
from hydra.core.singleton import Singleton

from eartune.errors import EartuneError
from eartune.sweeps.jobs import Job
from eartune.sweeps.preflight import device_count

log = logging.getLogger(__name__)

LONGEST_POLL_SECONDS = 30
# submitit's names for these have no `slurm_` in front.
GENERIC_PARAMETERS = {"timeout_min", "cpus_per_task", "gpus_per_node", "tasks_per_node", "mem_gb"}
GENERIC_PARAMETERS |= {"nodes", "name", "stderr_to_stdout"}


def run_on_slurm(
    jobs: Sequence[Job], run_one: Callable[..., Any], parameters: Mapping[str, Any]
) -> None:
    """Unlike the stock launcher, this outlives a job that dies, and needs no `sacct`."""
    options = dict(parameters)
    tasks = options["tasks_per_node"] * options["nodes"]
    if any(device_count(job.config) != tasks for job in jobs):
        raise EartuneError(
            f"Each job of the array gets {tasks} Slurm tasks, so each needs as many devices. Don't "
            "sweep trainer, trainer.devices or trainer.num_nodes; submit a sweep for each."
        )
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
    job_id = str(submitted[0].job_id).partition("_")[0]
    log.info(
        f"Submitted {len(jobs)} as Slurm job {job_id}, with output in {folder.removesuffix('%j')}\n"
        f"They go on if you stop waiting; `scancel {job_id}` stops them."
    )
    poll_seconds = 1.0
    while _is_queued(job_id):
        time.sleep(poll_seconds)
        poll_seconds = min(poll_seconds * 1.05, LONGEST_POLL_SECONDS)


def _is_queued(job_id: str) -> bool:
    """True through a requeue, and while the controller doesn't answer."""
    command = ["squeue", "--noheader", "--format=%i", f"--jobs={job_id}"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    return (
        "Invalid job id" not in answer.stderr if answer.returncode else bool(answer.stdout.strip())
    )
