"""What eartune's launchers share: where a job runs, and what it returned."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext
from omegaconf import DictConfig, open_dict

from eartune.config import Composer, Training
from eartune.runs.settings import Config
from eartune.sweeps.groups import read_training
from eartune.sweeps.preflight import fetch_models

# Hydra hands `hydra.job.env_set` to a job under any launcher, and keeps it out of the run's config.
PAUSE_KEY = "EARTUNE_PAUSE_AFTER_EPOCHS"


def pause_override(epochs: int) -> str:
    return f"++hydra.job.env_set.{PAUSE_KEY}={epochs}"


def pause_of(hydra_config: Any) -> int | None:
    """The epochs after which a job's sweep wants it to pause."""
    return int(hydra_config.job.env_set.get(PAUSE_KEY, 0)) or None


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
        training = read_training(path, composer, config, overrides)
        jobs.append(Job(number, list(overrides), training))
    fetch_models(job.config for job in jobs)
    return jobs
