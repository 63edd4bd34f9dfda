"""A sweep's jobs, and running them side by side on this machine as ordinary commands."""

import logging
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext
from omegaconf import DictConfig, open_dict

from eartune.config.building import device_count, devices_per_node
from eartune.config.composing import Composer
from eartune.config.overrides import path_override, train_command, typed_arguments
from eartune.console import short_path
from eartune.errors import EartuneError
from eartune.fit.interruption import RunInterrupted, SignalWatch
from eartune.fit.slurm_job import wait_out_preemption
from eartune.recognizers.model_files import fetch_language_weights, fetch_model
from eartune.runs.request import Training
from eartune.runs.settings import Config

log = logging.getLogger(__name__)


POLL_SECONDS = 0.2
CORES_PER_CPU_JOB = 4

Environment = dict[str, str]


@dataclass(frozen=True)
class Job:
    number: int
    overrides: list[str]
    training: Training

    @property
    def config(self) -> Config:
        return self.training.config

    @property
    def path(self) -> Path:
        return self.training.folder.path

    def result(self) -> JobReturn:
        """From the run folder, which is there even if the job died: infinity unless it finished."""
        summary = self.training.folder.read_summary()
        result = JobReturn(overrides=self.overrides, status=JobStatus.COMPLETED)
        result.return_value = summary.objective if summary and summary.finished else math.inf
        return result


def prepare_jobs(
    context: HydraContext,
    sweep_config: DictConfig,
    job_overrides: Sequence[Sequence[str]],
    first_number: int,
) -> list[Job]:
    jobs = []
    composer = Composer(context.config_loader, sweep_config.hydra.job.config_name)
    for number, overrides in enumerate(job_overrides, first_number):
        config = context.config_loader.load_sweep_config(sweep_config, list(overrides))
        with open_dict(config):
            config.hydra.job.num = config.hydra.job.id = number
        path = Path(sweep_config.hydra.sweep.dir, str(config.hydra.sweep.subdir)).resolve()
        training = composer.training(path, config, overrides)
        jobs.append(Job(number, list(overrides), training))
    fetch_models(job.config for job in jobs)
    return jobs


def share_out(
    gpus: Sequence[str], cores: int, devices: int, n_jobs: int | None
) -> list[Environment]:
    """An environment for each job that runs at a time: its GPUs, and its share of the cores."""
    if gpus:
        n_jobs = n_jobs or max(len(gpus) // devices, 1)
    else:
        n_jobs = n_jobs or max(cores // (CORES_PER_CPU_JOB * devices), min(cores // devices, 2), 1)
    slots = []
    for slot in range(n_jobs):
        environment = {"OMP_NUM_THREADS": str(max(cores // (n_jobs * devices), 1))}
        if gpus:
            own = [gpus[(slot * devices + index) % len(gpus)] for index in range(devices)]
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(own)
        slots.append(environment)
    return slots


def run_locally(jobs: Sequence[Job], sweep_config: DictConfig, n_jobs: int | None) -> None:
    on_cpu = all(job.config["trainer"].get("accelerator") == "cpu" for job in jobs)
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    devices = max(device_count(job.config) for job in jobs)
    # Jobs that name their GPUs, or take all there are, must see them as they are numbered here.
    settings = [devices_per_node(job.config["trainer"].get("devices", "auto")) for job in jobs]
    gpus = [] if on_cpu else _visible_gpus()
    if gpus and not all(isinstance(setting, int) for setting in settings):
        gpus, n_jobs = [], n_jobs or 1
    elif gpus and devices > len(gpus):
        raise EartuneError(f"trainer.devices={devices} is more than the {len(gpus)} GPUs here.")
    free = share_out(gpus, cores, devices, 1 if len(jobs) == 1 else n_jobs)
    waiting = list(jobs)
    running: dict[subprocess.Popen[bytes], tuple[Job, Environment]] = {}
    signals = SignalWatch()
    with signals.installed():
        while (waiting or running) and not signals.received:
            while waiting and free:
                job, slot = waiting.pop(0), free.pop()
                running[_start(job, slot, sweep_config)] = job, slot
            time.sleep(POLL_SECONDS)
            for process in [process for process in running if process.poll() is not None]:
                job, slot = running.pop(process)
                free.append(slot)
                log.info(f"{job.path.name} {'failed' if process.returncode else 'ended'}.")
        for process in running:
            process.send_signal(signal.SIGTERM)  # each saves, then exits
        for process in running:
            process.wait()
    if signals.received:
        folder = path_override("hydra.sweep.dir", short_path(Path(sweep_config.hydra.sweep.dir)))
        command = train_command([*typed_arguments(without="hydra.sweep.dir"), folder])
        log.info(f"Interrupted. To go on from here:\n  {command}")
        wait_out_preemption()
        raise RunInterrupted(signals.received)


def _visible_gpus() -> list[str]:
    import torch

    numbers = [str(number) for number in range(torch.cuda.device_count())]
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    return chosen.split(",")[: len(numbers)] if chosen else numbers


def _start(job: Job, slot: Environment, sweep_config: DictConfig) -> subprocess.Popen[bytes]:
    hydra = sweep_config.hydra
    added = [s.path for s in hydra.runtime.config_sources if s.provider == "command-line"]
    # Through the user's own train.py, if the sweep was started with it.
    program = (
        [sys.argv[0]] if Path(sys.argv[0]).name == "train.py" else ["-P", "-m", "eartune", "train"]
    )
    command = [
        *(sys.executable, *program, f"--config-name={hydra.job.config_name}"),
        *(f"--config-dir={folder}" for folder in added),
        *job.overrides,
        "hydra.mode=RUN",
        path_override("hydra.run.dir", job.path),
    ]
    # Whatever the user's `_target_`s could import here, they can there.
    search_path = os.pathsep.join(filter(None, [sys.path[0], os.environ.get("PYTHONPATH")]))
    job.path.mkdir(parents=True, exist_ok=True)
    output_path = job.path / "output.log"
    log.info(f"Started {job.path.name}; its output is in {short_path(output_path)}")
    with output_path.open("ab") as output:
        return subprocess.Popen(
            command,
            env={**os.environ, **slot, "PYTHONPATH": search_path},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )


def fetch_models(configs: Iterable[Config]) -> None:
    """Once, here: compute nodes are often offline, and parallel jobs would each download."""
    models = (config["model"] for config in configs)
    wanted = {(model["name"], model.get("revision"), model.get("target_lang")) for model in models}
    for name, revision, target_lang in wanted:
        try:
            files = fetch_model(name, revision)
            if target_lang:
                fetch_language_weights(files, target_lang)
        except EartuneError as error:
            log.warning(error)  # its cells fail and say so; the others go on
