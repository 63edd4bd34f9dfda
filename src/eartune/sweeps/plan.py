"""What each cell's settings come to, worked out before anything trains."""

import json
import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.table import Table

from eartune.batching.buckets import limited_batches
from eartune.batching.clip_set import ClipSet
from eartune.config.building import build, device_count
from eartune.config.checks import check_settings
from eartune.config.overrides import train_command, typed_arguments
from eartune.console import make_console, printable
from eartune.corpora import ModelLimits, fingerprint
from eartune.errors import USER_ERROR_EXIT_CODE, EartuneError
from eartune.recognizers.families import read_model_limits
from eartune.runs import RunFolder
from eartune.runs.past import RecordedPast
from eartune.runs.request import Run, Training
from eartune.runs.roles import ADAPTIVE_SCHEDULE, EARLY_STOPPING, PLATEAU, Role, settings_of
from eartune.runs.settings import Config, callback_nodes, translates
from eartune.sweeps.trainings import training_key, why_not_shared
from eartune.training.stopping import planned_epochs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class InEffect:
    interval: int | None = None
    patience: int | None = None
    plateau_patience: int | None = None


@dataclass(frozen=True)
class CorpusFacts:
    batches: int  # in an epoch, before any limit
    hours: float  # of the main corpus's training audio
    fingerprints: dict[str, list[str]]  # as a run's provenance has them


class Planner:
    """Works out what cells will do. Each distinct corpus and callback is built only once."""

    def __init__(self, sweep_path: Path) -> None:
        self._sweep_path = sweep_path
        self._facts: dict[str, CorpusFacts] = {}
        self._callbacks: dict[str, Any] = {}

    def in_effect(self, config: Config) -> InEffect:
        check_settings(config)
        trainer, scheduler = config["trainer"], config["scheduler"]
        interval = trainer.get("check_val_every_n_epoch", 1)
        stoppers = [self._callback(node) for node in callback_nodes(config, EARLY_STOPPING)]
        patience = stoppers[0].patience if stoppers else None
        plateau = scheduler.get("patience") if scheduler.get("_target_") == PLATEAU else None
        for node in callback_nodes(config, ADAPTIVE_SCHEDULE):
            if interval is None or str(trainer.get("val_check_interval")) not in ("None", "1.0"):
                break
            schedule, batches = self._callback(node).schedule, self.batches_per_epoch(config)
            steps = math.ceil(batches / trainer["accumulate_grad_batches"])
            epochs = planned_epochs(trainer["max_epochs"], trainer["max_steps"], steps)
            if (spaced := schedule.interval(batches, epochs)) != interval:
                interval = spaced
                patience = patience and schedule.stopping_patience(patience, interval)
                if isinstance(plateau, int):
                    plateau = schedule.plateau_patience(plateau, interval)
        return InEffect(interval, patience, plateau)

    def first_validated_epoch(self, cells: Sequence[Run]) -> int:
        """By the end of this epoch, counted from 1, every cell has validated."""
        intervals = [1]
        for cell in cells:
            with suppress(EartuneError):  # it will fail alone
                intervals.append(self.in_effect(cell.config).interval or 1)
        return max(intervals)

    def batches_per_epoch(self, config: Config) -> int:
        batches = self.corpus_facts(config).batches
        return max(limited_batches(batches, config["trainer"].get("limit_train_batches")), 1)

    def corpus_facts(self, config: Config) -> CorpusFacts:
        """From the manifests and the tokenizer; the model itself isn't loaded."""
        model, ranks = config["model"], device_count(config)
        key = json.dumps([config["data"], model, config["adapter"].get("start_from"), ranks])
        if key not in self._facts:
            data, limits = _data_and_limits(config)
            past = RecordedPast.of_cell(self._sweep_path, config)
            corpora = data.read(limits, past, translates(config))
            named = zip(data.sources, corpora, strict=True)
            sets = [ClipSet(source.name, c.train.utterances, {}) for source, c in named if c.train]
            batches = len(data.training_mix(sets, model.get("bucket_seconds", 1), 0, ranks))
            fingerprints = {
                role: [fingerprint(s.utterances) for c in corpora if (s := getattr(c, role))]
                for role in ("train", "val")
            }
            if test := corpora[0].test:
                fingerprints["test"] = [fingerprint(test.utterances)]
            self._facts[key] = CorpusFacts(
                batches, float(sets[0].durations_seconds.sum()) / 3600, fingerprints
            )
        return self._facts[key]

    def fold_count(self, config: Config) -> int:
        data, limits = _data_and_limits(config)
        return len(data.folds.divide(data.listed(limits, translates(config))[0]))

    def _callback(self, node: Config) -> Any:
        if (key := json.dumps(node)) not in self._callbacks:
            self._callbacks[key] = build("callbacks", node)
        return self._callbacks[key]


def _data_and_limits(config: Config) -> tuple[Any, ModelLimits]:
    check_settings(config)
    data, model = build("data", config["data"]), config["model"]
    return data, read_model_limits(model["name"], model.get("revision"))


def print_plan(
    planner: Planner,
    cells: Sequence[Run],
    trainings: Sequence[Training],
    queued: Mapping[str, str],
    *,
    share: bool,
) -> None:
    """Show which training serves each cell. `queued` has the Slurm jobs of those under way."""
    training_of = {cell.name: str(n) for n, each in enumerate(trainings, 1) for cell in each.runs}
    training_of |= {name: f"Slurm job {job_id}" for name, job_id in queued.items()}
    first_alike: dict[str, str] = {}
    table = Table("cell", "interval", "patience", "training", "", box=None, header_style="dim")
    table.columns[0].overflow = "fold"
    for cell in cells:
        try:
            in_effect = planner.in_effect(cell.config)
        except EartuneError as error:
            in_effect, note = InEffect(), f"will fail: {error}"
        else:
            twin = first_alike.setdefault(_outcome_key(cell, in_effect), cell.name)
            reason = why_not_shared(cell.config) if share else None
            note = f"alone: {reason}" if reason else ""
            note = f"duplicate of {twin}" if twin != cell.name else note
        figures = (str(value or "-") for value in (in_effect.interval, in_effect.patience))
        table.add_row(cell.name, *figures, training_of.get(cell.name, "done"), printable(note))
    console = make_console()
    console.print(table)
    how_many = "1 training" if len(trainings) == 1 else f"{len(trainings)} trainings"
    counts = {"done": len(cells) - len(training_of), "already with Slurm": len(queued)}
    asides = "".join(f", {count} of them {state}" for state, count in counts.items() if count)
    forks = any(t.is_shared and t.config["scheduler"]["_target_"] == PLATEAU for t in trainings)
    forking = ", and fork where learning rates part" if forks else ""
    console.print(f"{len(cells)} cells{asides}: {how_many} will run{forking}.")


def _outcome_key(cell: Run, in_effect: InEffect) -> str:
    """Equal for cells that must end alike."""
    if why_not_shared(cell.config):
        return cell.name
    stopping = [
        {**node, "patience": None} if index == 0 else node
        for index, node in enumerate(callback_nodes(cell.config, EARLY_STOPPING))
    ]
    scheduler = {**cell.config["scheduler"], "patience": None}
    return json.dumps([training_key(cell.config), stopping, scheduler, vars(in_effect)])


def refuse_ddp_in_one_process(hydra_config: Any, config: Config) -> None:
    """Under the basic launcher, each new rank would start the whole sweep again."""
    if hydra_config.launcher["_target_"].endswith(".BasicLauncher") and device_count(config) > 1:
        command = train_command(
            [*typed_arguments(without="hydra/launcher"), "hydra/launcher=local"]
        )
        log.error(
            "A sweep over runs on several devices needs a process for each run. Use "
            f"hydra/launcher=slurm, or on this machine:\n  {command}"
        )
        raise SystemExit(USER_ERROR_EXIT_CODE)  # an exception would fail only this one job


def refuse_changed_corpus(sweep_path: Path, cells: Sequence[Run], planner: Planner) -> None:
    """New cells would train on other clips than the sweep's earlier ones, and not compare.

    A cell that has begun checks its own clips when it resumes.
    """

    def inputs(config: Config) -> str:
        return json.dumps(settings_of(config, Role.INPUT), sort_keys=True)

    # A class of the user's own may read the same files differently than the planner does.
    configs = {
        inputs(cell.config): cell.config
        for cell in cells
        if not cell.folder.has_begun()
        and all(cell.config[key]["_target_"].startswith("eartune.") for key in ("model", "data"))
    }
    for file in sorted(sweep_path.glob("*/provenance.json")):
        run = RunFolder(file.parent)
        if not (config := configs.get(inputs(run.read_config() or {}))):
            continue
        then = (run.read_provenance() or {})["corpora"]
        now = planner.corpus_facts(config).fingerprints
        if changed := [split for split in now if now[split] != then[split]]:
            raise EartuneError(
                f"The corpus has changed since {run.path.name} began: its {' and '.join(changed)} "
                "clips differ, so the cells could not be compared. Restore it, or set "
                "hydra.sweep.dir to a new folder."
            )
