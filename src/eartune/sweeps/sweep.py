"""A sweep's folder and launcher: training cells in waves, pruning them, and the final answer."""

import logging
import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from eartune.api.conclusion import conclude
from eartune.config.building import build_partial
from eartune.config.composing import Composer
from eartune.config.overrides import path_override
from eartune.console import short_path
from eartune.errors import EartuneError
from eartune.recognizers import loaded_models
from eartune.report.comparison import Comparison, print_comparison
from eartune.report.table import tabulate
from eartune.runs import RunFolder, Summary
from eartune.runs.atomic import write_text
from eartune.runs.folder import SWEEP_FILE, FolderInUseError
from eartune.runs.privacy import without_api_key, without_local_paths
from eartune.runs.request import JOB_KEY, Run
from eartune.runs.settings import Config
from eartune.sweeps.cells import CellMaker, digest
from eartune.sweeps.duplicates import link_duplicates
from eartune.sweeps.slurm import queued_job, wait_for_jobs
from eartune.sweeps.trainings import PlannedTraining, plan_trainings, release_cells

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
        self.composer = Composer(context.config_loader, config.hydra.job.config_name)
        self.cell_maker = CellMaker(self.composer, config)
        self.steps_trained = 0  # by this command, with each shared step counted once
        self._launcher = launcher
        self._jobs_launched = 0
        self._given_up: set[str] = set()  # cells that have had their try under this command

    @contextmanager
    def under_way(self) -> Iterator[None]:
        """Hold the folder against a second command, and keep the base model between cells."""
        with ExitStack() as held:
            try:
                held.enter_context(RunFolder(self.path).locked())
            except FolderInUseError:
                raise EartuneError(
                    f"Another command is running a sweep in {self.path}. Wait for it, or set "
                    "hydra.sweep.dir to another folder."
                ) from None
            held.enter_context(loaded_models.kept())
            yield

    def summary_of(self, cell: Run) -> Summary:
        return cell.folder.read_summary() or Summary()

    def is_finished(self, cell: Run) -> bool:
        folder = cell.folder
        return bool(folder.finished_with(cell.config)) and not folder.lost_results()

    def has_failed(self, cell: Run) -> bool:
        """Whether this command launched it, and it neither finished nor reached a halt."""
        return cell.name in self._given_up

    def next_wave(self, cells: Sequence[Run]) -> tuple[list[PlannedTraining], Mapping[str, str]]:
        """The trainings to launch for `cells`, and the Slurm jobs of those already under way."""
        queued = {c.name: job for c in cells if (job := queued_job(c.folder.path))}
        free = [cell for cell in cells if cell.name not in queued]
        return plan_trainings(free, self.path, share=self.share), queued

    def train(self, cells: Sequence[Run], halt_after_epochs: int | None = None) -> None:
        """Take the cells to their ends, or to the halt. Each wave runs the forks of the last."""
        config = without_api_key(cast(dict[str, Any], OmegaConf.to_container(self.config)))
        write_text(self.path / SWEEP_FILE, OmegaConf.to_yaml(config))
        while due := [cell for cell in cells if self._is_due(cell, halt_after_epochs)]:
            before = {cell.name: self.summary_of(cell) for cell in due}
            trainings, queued = self.next_wave(due)
            self._launch(trainings, halt_after_epochs)
            wait_for_jobs(queued.values())
            for training in trainings:
                began = max(before[cell.name].steps for cell in training.runs)
                ended = max(self.summary_of(cell).steps for cell in training.runs)
                self.steps_trained += max(ended - began, 0)
            for cell in due:
                summary = self.summary_of(cell)
                has_moved_on = summary.status == "waiting" and summary != before[cell.name]
                if not (has_moved_on or self.is_finished(cell)):
                    self._give_up(cell)
            release_cells([], self.path)

    def prune(self, cell: Run, reason: str) -> None:
        """End a cell that waits at a halt. Its checkpoint stays, so it can be continued.

        One that has gone past the rung of its pruning, and was cut off there, is taken to its end.
        """
        folder, summary = cell.folder, self.summary_of(cell)
        if not summary.is_at_rest:
            self.train([cell])
        elif summary.status == "waiting":
            with folder.locked():
                folder.write_summary(summary := replace(summary, status="pruned", reason=reason))
            log.info(f"{cell.name} is pruned. {reason}")
            log_pruned(cell, summary)

    def report(self, cells: Sequence[Run]) -> bool:
        """Print the ranking and the verdict. Returns whether every cell finished or was pruned."""
        link_duplicates([cell.folder for cell in cells if self.summary_of(cell).is_at_rest])
        try:
            comparison = conclude([cell.folder.path for cell in cells])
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

    def _is_due(self, cell: Run, halt_after_epochs: int | None) -> bool:
        summary = self.summary_of(cell)
        is_at_halt = summary.is_set_aside and summary.epochs >= (halt_after_epochs or math.inf)
        return not (is_at_halt or self.has_failed(cell) or self.is_finished(cell))

    def _launch(self, trainings: Sequence[PlannedTraining], halt_after_epochs: int | None) -> None:
        jobs = []
        for training in trainings:
            training.prepare_folder()
            job_file = replace(training, halt_after_epochs=halt_after_epochs).write_job(self.path)
            subfolder = training.folder.path.relative_to(self.path)
            jobs.append(
                [
                    *training.runs[0].overrides,  # which Hydra needs to compose its own settings
                    path_override("hydra.sweep.subdir", subfolder),
                    path_override(f"+{JOB_KEY}", job_file),
                ]
            )
        release_cells(trainings, self.path)
        if jobs:
            self._launcher.launch(jobs, initial_job_idx=self._jobs_launched)
            self._jobs_launched += len(jobs)

    def _give_up(self, cell: Run) -> None:
        """If its job was killed outright, and so could not say so, record the failure."""
        self._given_up.add(cell.name)
        folder = cell.folder
        with suppress(EartuneError), folder.locked():
            summary = folder.read_summary()
            if summary is None:
                folder.write_config(cell.config, cell.overrides)
            if summary is None or summary.status == "running":
                reason = "Its job ended without a result: it may have been killed."
                folder.write_summary(replace(summary or Summary(), status="failed", reason=reason))


def log_pruned(cell: Run, summary: Summary) -> None:
    """No job is left to tell them, and a shared cell's loggers have heard nothing of it yet."""
    from eartune.fit.loggers import Tracking, build_loggers

    run_id = (cell.folder.read_provenance() or {})["id"]
    Tracking(cell.folder, build_loggers(cell, run_id), cell.config).close(summary)


def log_ranking(sweep_path: Path, config: Config, comparison: Comparison) -> None:
    """Make one W&B run for the whole sweep, in its cells' group."""
    from eartune.training.tracking import WandbRunLogger

    verdict, table = comparison.verdict, tabulate(comparison)
    if not verdict or len(comparison.runs) < 2:
        return
    # The same each time that the sweep is run, while its first cell stays.
    first = min(comparison.runs, key=lambda run: run.name)
    run_id = f"sweep{digest([first.provenance.get('id', str(sweep_path))])}"
    for name, node in (config.get("logger") or {}).items():
        if not node or (make := build_partial(f"logger.{name}", node)).func is not WandbRunLogger:
            continue
        logger = make(
            save_dir=str(sweep_path),
            id=run_id,
            name=f"{sweep_path.name} ranking",
            group=node.get("group") or sweep_path.name,
            job_type="sweep",
        )
        if run := logger.experiment:
            with logger.surviving():
                logger.log_table("ranking", table.headings, without_local_paths(table.rows))
                said = " ".join([verdict.sentence, *verdict.remarks])
                found = {"verdict": said, "winner": verdict.winner.name}
                run.summary.update(without_local_paths(found | {"command": comparison.command}))
                run.finish()
