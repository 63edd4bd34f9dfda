"""An Optuna search, by ask and tell: its study lies in the sweep's folder, so it can resume."""

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import optuna
import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.utils import get_method
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from eartune.config import build, build_partial
from eartune.errors import EartuneError
from eartune.messages import at_level
from eartune.runs import RunFolder
from eartune.runs.atomic import write_text
from eartune.sweeps.cells import Cell
from eartune.sweeps.halving_rule import RUNG_GROWTH
from eartune.sweeps.plan import Planner
from eartune.sweeps.preflight import refuse_changed_corpus, refuse_ddp_in_one_process
from eartune.sweeps.search_space import grid_values, read_search_space, suggest
from eartune.sweeps.sweep import Sweep

log = logging.getLogger(__name__)

STUDY_FILE = "optuna.journal"  # unlike SQLite, a journal is safe on a network file system
RESULTS_FILE = "optimization_results.yaml"


@dataclass(frozen=True)
class SearchSettings:
    """`hydra.sweeper`; `configs/hydra/sweeper/optuna.yaml` explains each key."""

    sampler: Mapping[str, Any]
    pruner: Mapping[str, Any] | None
    direction: str
    storage: str | None
    study_name: str | None
    n_trials: int
    n_jobs: int
    max_failure_rate: float
    params: Mapping[str, Any] | None
    search_space: Mapping[str, Any] | None
    custom_search_space: str | None


class Search:
    """Trains `n_jobs` trials at a time. They pause at rungs, where the pruner may end them."""

    def __init__(self, sweep: Sweep, settings: SearchSettings, arguments: Sequence[str]) -> None:
        if settings.direction not in ("minimize", "maximize"):
            raise EartuneError(
                f"hydra.sweeper.direction={settings.direction} must be minimize or maximize."
            )
        if settings.n_jobs < 1:
            raise EartuneError(f"hydra.sweeper.n_jobs={settings.n_jobs} must be 1 or more.")
        preset = [f"{key}={values}" for key, values in (settings.params or {}).items()]
        self._space, self._fixed = read_search_space(
            settings.search_space or {}, [*preset, *arguments]
        )
        self._sweep, self._settings, self._planner = sweep, settings, Planner(sweep.path)
        self._trials_wanted = settings.n_trials
        self._grid = {}
        if settings.sampler["_target_"].endswith(".GridSampler"):
            self._grid = {key: grid_values(key, values) for key, values in self._space.items()}
            self._trials_wanted = min(settings.n_trials, math.prod(map(len, self._grid.values())))

    def run(self) -> bool:
        """Returns whether the search has a best trial, and did not end for too many failures."""
        with at_level("optuna", logging.WARNING):
            study = self._open_study()
            went_well = True
            while went_well and (trials := self._next_trials(study)):
                failures = self._train(study, trials)
                went_well = failures / len(trials) <= self._settings.max_failure_rate
        if not went_well:
            log.error("More trials failed than hydra.sweeper.max_failure_rate allows.")
        if has_best := bool(study.get_trials(states=[TrialState.COMPLETE])):
            results = {
                "name": "optuna",
                "best_params": study.best_params,
                "best_value": study.best_value,
            }
            write_text(self._sweep.path / RESULTS_FILE, yaml.safe_dump(results, sort_keys=False))
        folders = [self._folder(trial.number) for trial in study.trials]
        self._sweep.report(
            [Cell(f.path.name, [], config) for f in folders if (config := f.read_config())]
        )
        return went_well and has_best

    def _open_study(self) -> optuna.Study:
        settings = self._settings
        self._sweep.path.mkdir(parents=True, exist_ok=True)
        journal = str(self._sweep.path / STUDY_FILE)
        return optuna.create_study(
            storage=settings.storage or JournalStorage(JournalFileBackend(journal)),
            # In a database that many sweeps share, each needs a name of its own.
            study_name=settings.study_name
            or (self._sweep.path.name if settings.storage else "eartune"),
            direction=settings.direction,  # type: ignore[arg-type]
            sampler=self._sampler(0),
            pruner=build("hydra.sweeper.pruner", settings.pruner) if settings.pruner else None,
            load_if_exists=True,
        )

    def _sampler(self, trial_number: int) -> Any:
        """Seeded by the trial's number, or a resumed search would draw its first values again."""
        node = {key: value for key, value in self._settings.sampler.items() if value is not None}
        if self._grid:
            return build_partial("hydra.sweeper.sampler", node)(self._grid)
        if "seed" in node:
            node["seed"] += trial_number
        return build("hydra.sweeper.sampler", node)

    def _next_trials(self, study: optuna.Study) -> dict[optuna.Trial, Cell]:
        """The trials that an earlier command left unfinished; if there are none, new ones."""
        unfinished = study.get_trials(states=[TrialState.RUNNING])
        trials = [optuna.Trial(study, frozen._trial_id) for frozen in unfinished]
        cells = {trial: self._cell_of(study, trial) for trial in trials}
        first = len(study.get_trials()) - len(study.get_trials(states=[TrialState.WAITING]))
        last = first if cells else min(first + self._settings.n_jobs, self._trials_wanted)
        for number in range(first, last):
            if number == len(study.trials) and (values := self._values_in_folder(number)):
                study.enqueue_trial(values)
            study.sampler = self._sampler(number)
            trial = study.ask()
            cells[trial] = self._cell_of(study, trial)
        return cells

    def _values_in_folder(self, number: int) -> dict[str, Any]:
        """Those of a trial that began before its sweep had a study, as under release 0.1."""
        overrides = OverridesParser.create().parse_overrides(self._folder(number).read_overrides())
        values = {override.get_key_element(): override.value() for override in overrides}
        return {key: values[key] for key in self._space if key in values}

    def _cell_of(self, study: optuna.Study, trial: optuna.Trial) -> Cell:
        for key, distribution in self._space.items():
            try:
                suggest(trial, key, distribution)
            except ValueError as error:
                raise EartuneError(
                    f"The study {study.study_name} can't search {key} like that ({error}). Change "
                    "it back, or set hydra.sweep.dir to a new folder."
                ) from error
        if extend := self._settings.custom_search_space:
            get_method(extend)(self._sweep.config, trial)
        drawn = [f"{key}={'null' if v is None else v}" for key, v in trial.params.items()]
        return self._sweep.cell_maker.cell(
            self._folder(trial.number).path.name, [*drawn, *self._fixed]
        )

    def _folder(self, number: int) -> RunFolder:
        pattern = str(self._sweep.config.hydra.sweep._get_node("subdir"))
        name = pattern.replace("${hydra.job.num}", str(number))
        is_plain = name != pattern and "${" not in name and "/" not in name
        return RunFolder(self._sweep.path / (name if is_plain else f"trial-{number}"))

    def _train(self, study: optuna.Study, trials: Mapping[optuna.Trial, Cell]) -> int:
        """Take the trials to their ends or to their pruning. Returns how many failed."""
        sweep, live, failures = self._sweep, dict(trials), 0
        refuse_changed_corpus(sweep.path, list(live.values()), self._planner)
        for trial, cell in live.items():
            refuse_ddp_in_one_process(sweep.config.hydra, cell.config)
            log.info(f"{cell.name}: {', '.join(f'{k}={v}' for k, v in trial.params.items())}")
        rung = self._settings.pruner and self._planner.first_validated_epoch(list(live.values()))
        while live:
            frozen = study.trials
            unreported = [t for t in live if rung not in frozen[t.number].intermediate_values]
            sweep.train([live[trial] for trial in unreported], pause_after_epochs=rung or None)
            for trial, cell in list(live.items()):
                summary = sweep.summary_of(cell)
                if summary.status == "interrupted" and sweep.has_failed(cell):
                    raise EartuneError(f"{cell.name} was cancelled. Run the search again to go on.")
                if sweep.is_finished(cell):
                    _tell(study, trial, TrialState.COMPLETE, summary.objective)
                elif sweep.has_failed(cell):
                    _tell(study, trial, TrialState.FAIL)
                    failures += 1
                else:
                    assert rung
                    if trial in unreported:
                        trial.report(summary.progress, rung)
                    if summary.epochs > rung or not trial.should_prune():
                        continue
                    sweep.prune(cell, f"Optuna's pruner ended it after epoch {rung}.")
                    _tell(study, trial, TrialState.PRUNED)
                del live[trial]
            rung = rung and rung * RUNG_GROWTH
        return failures


def _tell(
    study: optuna.Study, trial: optuna.Trial, state: TrialState, value: float | None = None
) -> None:
    is_grid = isinstance(study.sampler, optuna.samplers.GridSampler)
    # At its last point, the grid sampler tries to stop a loop that ask and tell don't have.
    with suppress(RuntimeError) if is_grid else nullcontext():
        study.tell(trial, value, state)
