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
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep, Transformer
from optuna import Trial
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from eartune.config.building import build, build_partial
from eartune.config.overrides import override_key
from eartune.console import at_level
from eartune.errors import EartuneError
from eartune.runs import RunFolder
from eartune.runs.atomic import write_text
from eartune.runs.request import Run
from eartune.runs.settings import FOLD
from eartune.sweeps.plan import Planner, refuse_changed_corpus, refuse_ddp_in_one_process
from eartune.sweeps.rungs import RUNG_GROWTH, Standing
from eartune.sweeps.study import open_study
from eartune.sweeps.sweep import Sweep

log = logging.getLogger(__name__)

RESULTS_FILE = "optimization_results.yaml"

Distribution = CategoricalDistribution | FloatDistribution | IntDistribution


@dataclass(frozen=True)
class SearchSettings:
    """`hydra.sweeper`; `configs/hydra/sweeper/optuna.yaml` explains each key."""

    sampler: Mapping[str, Any]
    pruner: Mapping[str, Any] | None
    storage: str | None
    study_name: str | None
    n_trials: int
    n_jobs: int
    params: Mapping[str, Any] | None


class Search:
    """Trains `n_jobs` trials at a time. They halt at rungs, where the pruner may end them."""

    def __init__(self, sweep: Sweep, settings: SearchSettings, arguments: Sequence[str]) -> None:
        if settings.n_jobs < 1:
            raise EartuneError(f"hydra.sweeper.n_jobs={settings.n_jobs} must be 1 or more.")
        preset = [f"{key}={values}" for key, values in (settings.params or {}).items()]
        self._space, self._fixed = read_search_space([*preset, *arguments])
        self._sweep, self._settings, self._planner = sweep, settings, Planner(sweep.path)
        self._trials_wanted = settings.n_trials
        self._grid = {}
        if settings.sampler["_target_"].endswith(".GridSampler"):
            self._grid = {key: grid_values(key, values) for key, values in self._space.items()}
            self._trials_wanted = min(settings.n_trials, math.prod(map(len, self._grid.values())))

    def run(self) -> bool:
        """Returns whether the search has a best trial."""
        with at_level("optuna", logging.WARNING):
            study = self._open_study()
            while trials := self._next_trials(study):
                self._train(study, trials)
        if has_best := bool(study.get_trials(states=[TrialState.COMPLETE])):
            results = {
                "name": "optuna",
                "best_params": study.best_params,
                "best_value": study.best_value,
            }
            write_text(self._sweep.path / RESULTS_FILE, yaml.safe_dump(results, sort_keys=False))
        folders = [self._folder(trial.number) for trial in study.trials]
        self._sweep.report([Run(f, config, []) for f in folders if (config := f.read_config())])
        return has_best

    def _open_study(self) -> optuna.Study:
        settings = self._settings
        pruner = build("hydra.sweeper.pruner", settings.pruner) if settings.pruner else None
        place = self._sweep.path, settings.storage, settings.study_name
        return open_study(*place, sampler=self._sampler(0), pruner=pruner)

    def _sampler(self, trial_number: int) -> Any:
        """Seeded by the trial's number, or a resumed search would draw its first values again."""
        node = {key: value for key, value in self._settings.sampler.items() if value is not None}
        if self._grid:
            return build_partial("hydra.sweeper.sampler", node)(self._grid)
        if "seed" in node:
            node["seed"] += trial_number
        return build("hydra.sweeper.sampler", node)

    def _next_trials(self, study: optuna.Study) -> dict[optuna.Trial, Run]:
        """The trials that an earlier command left unfinished; if there are none, new ones."""
        unfinished = study.get_trials(states=[TrialState.RUNNING])
        trials = [optuna.Trial(study, frozen._trial_id) for frozen in unfinished]
        cells = {trial: self._cell_of(study, trial) for trial in trials}
        first = len(study.get_trials()) - len(study.get_trials(states=[TrialState.WAITING]))
        last = first if cells else min(first + self._settings.n_jobs, self._trials_wanted)
        for number in range(first, last):
            study.sampler = self._sampler(number)
            trial = study.ask()
            cells[trial] = self._cell_of(study, trial)
        return cells

    def _cell_of(self, study: optuna.Study, trial: optuna.Trial) -> Run:
        for key, distribution in self._space.items():
            try:
                suggest(trial, key, distribution)
            except ValueError as error:
                raise EartuneError(
                    f"The study {study.study_name} can't search {key} like that ({error}). Change "
                    "it back, or set hydra.sweep.dir to a new folder."
                ) from error
        drawn = [f"{key}={'null' if v is None else v}" for key, v in trial.params.items()]
        return self._sweep.cell_maker.cell(
            self._folder(trial.number).path.name, [*drawn, *self._fixed]
        )

    def _folder(self, number: int) -> RunFolder:
        pattern = str(self._sweep.config.hydra.sweep._get_node("subdir"))
        name = pattern.replace("${hydra.job.num}", str(number))
        is_plain = name != pattern and "${" not in name and "/" not in name
        return RunFolder(self._sweep.path / (name if is_plain else f"trial-{number}"))

    def _train(self, study: optuna.Study, trials: Mapping[optuna.Trial, Run]) -> None:
        """Take the trials to their ends or to their pruning."""
        sweep, live = self._sweep, dict(trials)
        refuse_changed_corpus(sweep.path, list(live.values()), self._planner)
        for trial, cell in live.items():
            refuse_ddp_in_one_process(sweep.config.hydra, cell.config)
            if cell.config["data"].get("folds") and FOLD not in map(override_key, self._fixed):
                raise EartuneError("A search can't pool data.folds. Give sweep=folds a grid.")
            log.info(f"{cell.name}: {', '.join(f'{k}={v}' for k, v in trial.params.items())}")
        rung = self._settings.pruner and self._planner.first_validated_epoch(list(live.values()))
        while live:
            frozen = study.trials
            unreported = [t for t in live if rung not in frozen[t.number].intermediate_values]
            sweep.train([live[trial] for trial in unreported], halt_after_epochs=rung or None)
            for trial, cell in list(live.items()):
                summary = sweep.summary_of(cell)
                if summary.status == "interrupted" and sweep.has_failed(cell):
                    raise EartuneError(f"{cell.name} was cancelled. Run the search again to go on.")
                if sweep.is_finished(cell):
                    _tell(study, trial, TrialState.COMPLETE, summary.objective)
                elif sweep.has_failed(cell):
                    _tell(study, trial, TrialState.FAIL)
                else:
                    assert rung
                    if trial in unreported:
                        trial.report(summary.progress, rung)
                    has_chance = summary.epochs > rung or self._may_catch_up(study, cell, rung)
                    if has_chance or not trial.should_prune():
                        continue
                    sweep.prune(cell, f"Optuna's pruner ended it after epoch {rung}.")
                    _tell(study, trial, TrialState.PRUNED)
                del live[trial]
            rung = rung and rung * RUNG_GROWTH

    def _may_catch_up(self, study: optuna.Study, cell: Run, rung: int) -> bool:
        """By halving's rule, against the trial that has reported the best at this rung."""
        leader = min(study.trials, key=lambda trial: trial.intermediate_values.get(rung, math.inf))
        ahead = Standing.of([self._folder(leader.number)], rung)
        return Standing.of([cell.folder], rung).may_catch(ahead)


def _tell(
    study: optuna.Study, trial: optuna.Trial, state: TrialState, value: float | None = None
) -> None:
    is_grid = isinstance(study.sampler, optuna.samplers.GridSampler)
    # At its last point, the grid sampler tries to stop a loop that ask and tell don't have.
    with suppress(RuntimeError) if is_grid else nullcontext():
        study.tell(trial, value, state)


def read_search_space(arguments: Sequence[str]) -> tuple[dict[str, Distribution], list[str]]:
    """What to search, and the overrides that every trial gets. The later of a key's two wins."""
    space: dict[str, Distribution] = {}
    fixed: list[str] = []
    for override in OverridesParser.create().parse_overrides(list(arguments)):
        key = override.get_key_element()
        if override.is_sweep_override():
            space[key] = _swept(override)
            fixed = [earlier for earlier in fixed if earlier.partition("=")[0] != key]
        else:
            space.pop(key, None)
            fixed.append(str(override.input_line))
    return space, fixed


def suggest(trial: Trial, key: str, distribution: Distribution) -> None:
    """Have the sampler fill in `trial.params[key]`, unless the trial has that already."""
    if isinstance(distribution, CategoricalDistribution):
        trial.suggest_categorical(key, distribution.choices)
    else:
        ask = (
            trial.suggest_int if isinstance(distribution, IntDistribution) else trial.suggest_float
        )
        bounds: Any = vars(distribution)
        ask(key, **bounds)


def grid_values(key: str, distribution: Distribution) -> list[Any]:
    if isinstance(distribution, CategoricalDistribution):
        return list(distribution.choices)
    if not (step := distribution.step):
        raise EartuneError(f"The grid sampler needs choices or a range for {key}, not an interval.")
    count = round((distribution.high - distribution.low) / step) + 1
    return [distribution.low + index * step for index in range(count)]


def _swept(override: Override) -> Distribution:
    sweep: Any = override.value()
    if isinstance(sweep, IntervalSweep):
        return _numbers(sweep.start, sweep.end, log="log" in sweep.tags)
    if isinstance(sweep, RangeSweep) and not sweep.shuffle:
        return _numbers(sweep.start, sweep.stop, step=sweep.step)
    choices: Any = list(override.sweep_iterator(transformer=Transformer.encode))
    return CategoricalDistribution(choices)


def _numbers(low: Any, high: Any, step: Any = None, *, log: bool = False) -> Distribution:
    if all(isinstance(number, int) for number in (low, high, step or 1)):
        return IntDistribution(low, high, log=log, step=step or 1)
    return FloatDistribution(low, high, log=log, step=step)
