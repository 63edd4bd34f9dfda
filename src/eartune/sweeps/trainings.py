"""Which cells share a training, and the hidden folder that holds its checkpoint.

Cells share one only if they are sure to pass through the same weights.
"""

import json
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eartune.errors import EartuneError
from eartune.runs import FORMAT, RunFolder
from eartune.runs.atomic import remove_folder, replacing_file, write_json
from eartune.runs.migration import read_stored_json
from eartune.runs.request import SHARED_FOLDER, Run, Training
from eartune.runs.roles import (
    ADAPTER_CHECKPOINT,
    ADAPTIVE_SCHEDULE,
    EARLY_STOPPING,
    FORGETTING_GUARD,
    PLATEAU,
    Role,
    settings_of,
)
from eartune.runs.settings import Config, flatten
from eartune.sweeps.cells import digest
from eartune.sweeps.slurm import queued_job

CELLS_FILE = "cells.json"

MODULE = "eartune.training.module.SpeechModule"
EVENTS = "eartune.callbacks.TrainingEvents"
PROGRESS = "eartune.callbacks.TerminalProgress"
ANNEALED_VALUE = "eartune.callbacks.AnnealedValue"

BLIND_SCHEDULERS = (
    "eartune.training.schedulers.WarmupCosine",
    "eartune.training.schedulers.WarmupConstant",
)
# With these, a run's end or its validations don't fall on the epochs that cells keep track of.
UNSHARED_TRAINER_SETTINGS = ("max_time", "val_check_interval", "min_epochs", "min_steps")


@dataclass(frozen=True)
class PlannedTraining(Training):
    """A training of a sweep, with where its checkpoint is to come from if it has none yet."""

    forked_from: RunFolder | None = None  # a training whose checkpoint it copies
    joins_branch: bool = False  # whether it joins its cells' own checkpoints
    is_new: bool = False

    def prepare_folder(self) -> None:
        """Give a shared training its checkpoint, and record which cells are in it."""
        if not self.is_shared:
            return
        if self.forked_from:
            with replacing_file(self.folder.checkpoint_path) as draft:
                shutil.copyfile(self.forked_from.checkpoint_path, draft)
        elif self.joins_branch:
            from eartune.fit.shared import join_checkpoints  # late, since it needs torch

            join_checkpoints([cell.folder for cell in self.runs], self.folder)
        elif self.is_new:
            self.folder.checkpoint_path.unlink(missing_ok=True)  # of cells since deleted
        _write_members(self.folder, [cell.name for cell in self.runs])


def plan_trainings(cells: Sequence[Run], sweep_path: Path, *, share: bool) -> list[PlannedTraining]:
    """A cell goes on with the training that it began in; only new cells are grouped afresh.

    Cells that go on without the rest of their training take a copy of its checkpoint, so that the
    others lose nothing. Cells that have left a training go on with the others of their branch.
    """
    begun = _begun_trainings(sweep_path)
    source_of = {name: source for source, names in begun.items() for name in names}
    by_training = defaultdict(list)
    for cell in cells:
        source, reason = source_of.get(cell.name), why_not_shared(cell.config)
        if source and reason:
            raise EartuneError(
                f"{cell.name} began in a shared training, which can't go on now that {reason}. "
                "Change that back, or set hydra.sweep.dir to a new folder."
            )
        summary = cell.folder.read_summary()
        branch = summary.branch if summary and summary.is_set_aside and not reason else None
        may_join = share and not reason and not cell.folder.checkpoint_path.exists()
        key = training_key(cell.config) if source or branch or may_join else cell.name
        by_training[source, branch, key].append(cell)

    trainings = []
    for (source, branch, key), members in by_training.items():
        names = [cell.name for cell in members]
        if source and set(names) == set(begun[source]):
            training = PlannedTraining(source, members)
        elif source or branch or len(members) > 1:
            origin = source.path.name if source else branch or ""
            folder = RunFolder(sweep_path / SHARED_FOLDER / digest([key, origin, *names]))
            training = PlannedTraining(
                folder, members, forked_from=source, joins_branch=bool(branch), is_new=True
            )
        else:
            training = PlannedTraining(members[0].folder, members)
        trainings.append(training)
    return trainings


def release_cells(trainings: Sequence[Training], sweep_path: Path) -> None:
    """Take these trainings' cells out of any earlier one, and remove those left with none."""
    current = {training.folder for training in trainings}
    taken = {cell.name for training in trainings for cell in training.runs}
    for folder, names in _begun_trainings(sweep_path).items():
        if folder in current or queued_job(folder.path):
            continue
        if remaining := [name for name in names if name not in taken]:
            _write_members(folder, remaining)
        else:
            remove_folder(folder.path)


def why_not_shared(config: Config) -> str | None:
    if config["module"]["_target_"] != MODULE:
        return "the module may depend on validation"
    if config["scheduler"].get("_target_") not in (*BLIND_SCHEDULERS, PLATEAU):
        return "the scheduler may depend on validation"
    trainer = config["trainer"]
    for key in UNSHARED_TRAINER_SETTINGS:
        if trainer.get(key) is not None:
            return f"trainer.{key} is set"
    if trainer.get("check_val_every_n_epoch", 1) is None or trainer.get("limit_val_batches") == 0:
        return "validation is not by epochs"
    for name, node in (config.get("callbacks") or {}).items():
        if node is not None and not _is_understood(node):
            return f"callbacks.{name} may depend on validation or on its folder"
    return None


def training_key(config: Config) -> str:
    """Equal for configs that differ only in when they validate and stop, and in their plateaus."""
    settings = settings_of(config, Role.FIXED, Role.INPUT, Role.ADJUSTABLE)
    return json.dumps({k: v for k, v in settings.items() if v is not None}, sort_keys=True)


def _begun_trainings(sweep_path: Path) -> dict[RunFolder, list[str]]:
    """Each shared training that has a checkpoint, and the cells whose progress is in it."""

    def is_inside(name: str) -> bool:
        summary = RunFolder(sweep_path / name).read_summary()
        return bool(summary and summary.shared and not summary.is_at_rest)

    begun = {}
    for checkpoint in sorted(sweep_path.glob(f"{SHARED_FOLDER}/[!.]*/resume.ckpt")):
        file = checkpoint.with_name(CELLS_FILE)
        cells = read_stored_json(file)["cells"] if file.exists() else []
        begun[RunFolder(file.parent)] = [cell["name"] for cell in cells if is_inside(cell["name"])]
    return begun


def _write_members(training: RunFolder, names: Sequence[str]) -> None:
    cells = [{"name": name} for name in names]
    write_json(training.path / CELLS_FILE, {"format": FORMAT, "cells": cells})


def _is_understood(node: Any) -> bool:
    target = node.get("_target_") if isinstance(node, Mapping) else None
    if target == ADAPTER_CHECKPOINT:
        return node.get("dirpath") is None
    if target == FORGETTING_GUARD:
        return bool(node.get("action") != "stop")
    if target == EVENTS:
        entries = node.get("anneal") or []
        entries = entries.values() if isinstance(entries, Mapping) else entries
        hooks = [flatten(entry).get("hook._target_") for entry in entries]
        return node.keys() <= {"_target_", "anneal"} and set(hooks) <= {ANNEALED_VALUE}
    return target in (EARLY_STOPPING, ADAPTIVE_SCHEDULE, PROGRESS)
