"""What is to be trained: a run, and the training that serves one or several."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from eartune.errors import EartuneError
from eartune.runs import RunFolder
from eartune.runs.atomic import write_text
from eartune.runs.settings import Config, flatten

log = logging.getLogger(__name__)

JOBS_FOLDER = ".jobs"
JOB_KEY = "sweep_job"  # the override that names a job's file

SHARED_FOLDER = ".shared"


@dataclass(frozen=True)
class Run:
    """A run to make: its folder, its config as plain values, and the overrides that led to it."""

    folder: RunFolder
    config: Config
    overrides: Sequence[str]
    kept: Sequence[str] = ()  # keys at which `config` is the folder's and not today's default

    @property
    def name(self) -> str:
        return self.folder.path.name

    def report_kept(self) -> None:
        if self.kept:
            flat = flatten(self.config)
            kept = (f"{key}={flat[key]}" if key in flat else f"no {key}" for key in self.kept)
            log.info(
                f"The configs have changed since {self.name} began, and it keeps its "
                f"own: {', '.join(kept)}. To change one of these, give it on the command line."
            )


@dataclass(frozen=True)
class Training:
    """One pass through the weights, and the runs that it serves: one, or a sweep's cells."""

    folder: RunFolder  # holds its checkpoint: a single run's own, or a hidden one of the sweep
    runs: Sequence[Run]
    # Where a sweep wants to look at it before it goes on. Unlike `max_epochs`, a halt shortens no
    # schedule and validates nothing extra, so the runs go on exactly as if they had not halted.
    halt_after_epochs: int | None = None
    started_at: float = field(default_factory=time.perf_counter)

    @property
    def config(self) -> Config:
        """The runs' configs agree on all that they share, so any will do."""
        return self.runs[0].config

    @property
    def is_shared(self) -> bool:
        return self.folder != self.runs[0].folder

    @property
    def folders(self) -> list[RunFolder]:
        return list(dict.fromkeys([self.folder, *(run.folder for run in self.runs)]))

    def write_job(self, sweep_path: Path) -> Path:
        """Write the file from which a sweep's job learns its cells, and where to halt."""
        job = {
            "folder": str(self.folder.path.relative_to(sweep_path)),
            "cells": {run.name: [run.config, list(run.overrides)] for run in self.runs},
            "halt_after_epochs": self.halt_after_epochs,
        }
        path = sweep_path / JOBS_FOLDER / f"{self.folder.path.name}.yaml"
        write_text(path, yaml.safe_dump(job, sort_keys=False))
        return path

    @classmethod
    def read_job(cls, path: Path) -> "Training":
        try:
            job, sweep_path = yaml.safe_load(path.read_bytes()), path.parents[1]
        except (OSError, yaml.YAMLError) as error:
            raise EartuneError(f"{path} can't be read. Run the sweep's command again.") from error
        runs = [Run(RunFolder(sweep_path / name), *cell) for name, cell in job["cells"].items()]
        return cls(RunFolder(sweep_path / job["folder"]), runs, job["halt_after_epochs"])
