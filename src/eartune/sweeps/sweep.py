"""A sweep's folder and launcher: training cells in waves, pruning them, and the final answer."""

import logging
import math
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from eartune.conclusion import conclude
from eartune.config import Composer
from eartune.errors import EartuneError
from eartune.report.table import print_comparison
from eartune.runs import RunFolder, Summary
from eartune.runs.atomic import write_text
from eartune.runs.command_line import path_override, short_path
from eartune.runs.folder import SWEEP_FILE
from eartune.runs.privacy import without_api_key
from eartune.sweeps.cells import Cell, CellMaker
from eartune.sweeps.groups import Group, group_cells, release_cells, write_group
from eartune.sweeps.jobs import pause_override
from eartune.sweeps.slurm_queue import queued_job, wait_for_jobs
from eartune.sweeps.tracking import log_pruned, log_ranking

log = logging.getLogger(__name__)


class Sweep:
    """What the grid, halving and Optuna have in common.

    Args:
        context: Hydra's, for composing the cells' configs.
        config: The sweep's own config, with Hydra's section.
        launcher: Runs each wave of jobs.
        share: Whether cells that pass through the same weights share a training.
    """

    def __init__(
        self, context: HydraContext, config: DictConfig, launcher: Launcher, *, share: bool
    ) -> None:
        self.config, self.share = config, share
        self.path = Path(config.hydra.sweep.dir).resolve()
        self.cell_maker = CellMaker(
            Composer(context.config_loader, config.hydra.job.config_name), config
        )
        self.steps_trained = 0  # by this command, with each shared step counted once
        self._launcher = launcher
        self._jobs_launched = 0
        self._given_up: set[str] = set()  # cells that have had their try under this command

    def folder_of(self, cell: Cell) -> RunFolder:
        return RunFolder(self.path / cell.name)

    def summary_of(self, cell: Cell) -> Summary:
        return self.folder_of(cell).read_summary() or Summary()

    def is_finished(self, cell: Cell) -> bool:
        folder = self.folder_of(cell)
        return bool(folder.finished_with(cell.config)) and not folder.lost_results()

    def has_failed(self, cell: Cell) -> bool:
        """Whether this command launched it, and it neither finished nor reached a pause."""
        return cell.name in self._given_up

    def next_wave(self, cells: Sequence[Cell]) -> tuple[list[Group], Mapping[str, str]]:
        """The trainings to launch for `cells`, and the Slurm jobs of those already under way."""
        queued = {c.name: job for c in cells if (job := queued_job(self.path / c.name))}
        free = [cell for cell in cells if cell.name not in queued]
        return group_cells(free, self.path, share=self.share), queued

    def train(self, cells: Sequence[Cell], pause_after_epochs: int | None = None) -> None:
        """Take the cells to their ends, or to the pause. Each wave runs the forks of the last."""
        config = without_api_key(cast(dict[str, Any], OmegaConf.to_container(self.config)))
        write_text(self.path / SWEEP_FILE, OmegaConf.to_yaml(config))
        while due := [cell for cell in cells if self._is_due(cell, pause_after_epochs)]:
            before = {cell.name: self.summary_of(cell) for cell in due}
            groups, queued = self.next_wave(due)
            self._launch(groups, pause_after_epochs)
            wait_for_jobs(queued.values())
            for group in groups:
                began = max(before[cell.name].steps for cell in group.cells)
                ended = max(self.summary_of(cell).steps for cell in group.cells)
                self.steps_trained += max(ended - began, 0)
            for cell in due:
                summary = self.summary_of(cell)
                has_moved_on = summary.status == "waiting" and summary != before[cell.name]
                if not (has_moved_on or self.is_finished(cell)):
                    self._give_up(cell)
            release_cells([], self.path)

    def prune(self, cell: Cell, reason: str) -> None:
        """End a cell that waits at a pause. Its checkpoint stays, so it can be continued."""
        folder, summary = self.folder_of(cell), self.summary_of(cell)
        if summary.status == "waiting":
            with folder.locked():
                folder.write_summary(summary := replace(summary, status="pruned", reason=reason))
            log.info(f"{cell.name} is pruned. {reason}")
            log_pruned(folder, cell.config, summary)

    def report(self, cells: Sequence[Cell]) -> bool:
        """Print the ranking and the verdict. Returns whether every cell finished or was pruned."""
        try:
            comparison = conclude([self.path / cell.name for cell in cells])
        except EartuneError as error:  # cells scored on different clips have no ranking
            log.info(str(error))
            for cell in cells:
                for warning in self.summary_of(cell).warnings:
                    log.warning(f"{cell.name}: {warning}")
        else:
            print_comparison(comparison)
            if self._jobs_launched:
                log_ranking(self.path, cells[0].config, comparison)
        log.info(
            f"{'next':<9}eartune compare {shlex.quote(short_path(self.path))} --html report.html"
        )
        ended = [c for c in cells if self.is_finished(c) or self.summary_of(c).status == "pruned"]
        failed = [cell for cell in cells if cell not in ended or self.has_failed(cell)]
        for cell in failed:
            log.warning(f"{cell.name} did not finish; see train.log in its folder.")
        return not failed

    def _is_due(self, cell: Cell, pause_after_epochs: int | None) -> bool:
        summary = self.summary_of(cell)
        is_at_pause = summary.is_set_aside and summary.epochs >= (pause_after_epochs or math.inf)
        return not (is_at_pause or self.has_failed(cell) or self.is_finished(cell))

    def _launch(self, groups: Sequence[Group], pause_after_epochs: int | None) -> None:
        for group in groups:
            if group.is_shared:
                write_group(group, self.path)
        release_cells(groups, self.path)
        jobs = [
            [
                *group.cells[0].overrides,
                path_override("hydra.sweep.subdir", group.subfolder),
                *([pause_override(pause_after_epochs)] if pause_after_epochs else []),
            ]
            for group in groups
        ]
        if jobs:
            self._launcher.launch(jobs, initial_job_idx=self._jobs_launched)
            self._jobs_launched += len(jobs)

    def _give_up(self, cell: Cell) -> None:
        """If its job was killed outright, and so could not say so, record the failure."""
        self._given_up.add(cell.name)
        folder = self.folder_of(cell)
        with suppress(EartuneError), folder.locked():
            summary = folder.read_summary()
            if summary is None:
                folder.write_config(cell.config, cell.overrides)
            if summary is None or summary.status == "running":
                reason = "Its job ended without a result: it may have been killed."
                folder.write_summary(replace(summary or Summary(), status="failed", reason=reason))
