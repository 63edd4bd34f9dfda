"""What eartune's launchers share: where a job runs, and what it returned."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext
from omegaconf import DictConfig, open_dict

from eartune.config import Composer
from eartune.runs import RunFolder
from eartune.sweeps.groups import read_group
from eartune.sweeps.preflight import fetch_models


@dataclass(frozen=True)
class Job:
    number: int
    overrides: list[str]
    config: dict[str, Any]
    path: Path

    def result(self) -> JobReturn:
        """From the run folder, which is there even if the job died: infinity unless it finished."""
        summary = RunFolder(self.path).read_summary()
        rate = summary.best_rate if summary and summary.finished else None
        result = JobReturn(overrides=self.overrides, status=JobStatus.COMPLETED)
        result.return_value = math.inf if rate is None else rate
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
        group = read_group(path)
        settings = group[0][1].config if group else composer.request(path, config, overrides).config
        jobs.append(Job(number, list(overrides), dict(settings), path))
    fetch_models(job.config for job in jobs)
    return jobs
