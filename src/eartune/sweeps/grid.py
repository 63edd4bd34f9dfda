"""Run a grid: plan it, launch what is unfinished, and rank the result."""

import logging
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from eartune.config import Composer
from eartune.errors import EartuneError
from eartune.report.comparison import compare_runs
from eartune.report.table import print_comparison
from eartune.runs import RunFolder, Summary
from eartune.runs.atomic import write_text
from eartune.runs.command_line import path_override, short_path
from eartune.sweeps.cells import Cell, expand_grid
from eartune.sweeps.groups import group_cells, release_cells, write_group
from eartune.sweeps.plan import print_plan
from eartune.sweeps.preflight import refuse_ddp_in_one_process
from eartune.sweeps.slurm_queue import queued_job, wait_for_jobs

log = logging.getLogger(__name__)


def run_grid(
    context: HydraContext,
    config: DictConfig,
    launcher: Launcher,
    arguments: list[str],
    *,
    share: bool,
    dry_run: bool,
) -> bool:
    """Returns whether every cell finished."""
    sweep_path = Path(config.hydra.sweep.dir).resolve()
    cells = expand_grid(
        Composer(context.config_loader, config.hydra.job.config_name), config, arguments
    )
    for cell in cells:
        refuse_ddp_in_one_process(config.hydra, cell.config)
    unfinished = _unfinished(cells, sweep_path)
    queued = {c.name: job for c in unfinished if (job := queued_job(sweep_path / c.name))}
    groups = group_cells([c for c in unfinished if c.name not in queued], sweep_path, share=share)
    print_plan(cells, groups, queued, share=share)
    if dry_run:
        return True

    write_text(sweep_path / "multirun.yaml", OmegaConf.to_yaml(config))
    for group in groups:
        if group.is_shared:
            write_group(group, sweep_path)
    release_cells(groups, sweep_path)
    if groups:
        jobs = [
            [*group.cells[0].overrides, path_override("hydra.sweep.subdir", group.subfolder)]
            for group in groups
        ]
        launcher.launch(jobs, initial_job_idx=0)
    wait_for_jobs(queued.values())
    _mark_killed(_unfinished(unfinished, sweep_path), sweep_path)
    release_cells([], sweep_path)

    with suppress(EartuneError):  # cells scored on different clips have no ranking
        print_comparison(compare_runs([sweep_path / cell.name for cell in cells]))
    failed = _unfinished(cells, sweep_path)
    for cell in failed:
        log.warning(f"{cell.name} did not finish; see train.log in its folder.")
    log.info(f"next: eartune compare {shlex.quote(short_path(sweep_path))} --html report.html")
    return not failed


def _unfinished(cells: Sequence[Cell], sweep_path: Path) -> list[Cell]:
    return [c for c in cells if not RunFolder(sweep_path / c.name).finished_with(c.config)]


def _mark_killed(cells: Sequence[Cell], sweep_path: Path) -> None:
    """Record the failure of cells whose job was killed outright, and could not say so itself."""
    for cell in cells:
        folder = RunFolder(sweep_path / cell.name)
        with suppress(EartuneError), folder.locked():
            summary = folder.read_summary()
            if summary is None:
                folder.write_config(cell.config, cell.overrides)
            if summary is None or summary.status == "running":
                reason = "Its job ended without a result: it may have been killed."
                folder.write_summary(replace(summary or Summary(), status="failed", reason=reason))
