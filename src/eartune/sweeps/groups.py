"""The cells that one training serves, and the hidden folder that holds its checkpoint."""

import json
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from omegaconf import DictConfig

from eartune.config import Composer, RunRequest, Training
from eartune.errors import EartuneError
from eartune.runs import FORMAT, RunFolder
from eartune.runs.atomic import remove_folder, replacing_file, write_json
from eartune.runs.migration import migrate_config
from eartune.stored_format import check_format
from eartune.sweeps.cells import Cell, digest
from eartune.sweeps.sharing import trajectory_key, why_not_shared
from eartune.sweeps.slurm_queue import queued_job

GROUPS_FOLDER = ".shared"
CELLS_FILE = "cells.json"


@dataclass(frozen=True)
class Group:
    subfolder: str  # of the sweep: a lone cell's own, or one under GROUPS_FOLDER
    cells: Sequence[Cell]
    forked_from: str | None = None  # the subfolder whose checkpoint it goes on from
    branch: str | None = None  # set if its cells go on from their own checkpoints, joined
    is_new: bool = False  # whether its folder is to be made afresh

    @property
    def is_shared(self) -> bool:
        return self.subfolder.startswith(GROUPS_FOLDER)


def group_cells(cells: Sequence[Cell], sweep_path: Path, *, share: bool) -> list[Group]:
    """A cell goes on with the training that it began in; only new cells are grouped afresh.

    Cells that go on without the rest of their training take a copy of its checkpoint, so that the
    others lose nothing. Cells that have left a training go on with the others of their branch.
    """
    begun = _begun_trainings(sweep_path)
    source_of = {cell.name: source for source, members in begun.items() for cell in members}
    by_training = defaultdict(list)
    for cell in cells:
        folder, reason = RunFolder(sweep_path / cell.name), why_not_shared(cell.config)
        source = source_of.get(cell.name)
        if source and reason:
            raise EartuneError(
                f"{cell.name} began in a shared training, which can't go on now that {reason}. "
                "Change that back, or set hydra.sweep.dir to a new folder."
            )
        summary = folder.read_summary()
        branch = summary.branch if summary and summary.is_set_aside and not reason else None
        may_join = share and not reason and not folder.checkpoint_path.exists()
        key = trajectory_key(cell.config) if source or branch or may_join else cell.name
        by_training[source, branch, key].append(cell)

    groups = []
    for (source, branch, key), members in by_training.items():
        names = [cell.name for cell in members]
        if source and set(names) == {cell.name for cell in begun[source]}:
            groups.append(Group(source, members))
        elif source or branch or len(members) > 1:
            subfolder = f"{GROUPS_FOLDER}/{digest([key, source or branch or '', *names])}"
            groups.append(Group(subfolder, members, source, branch, is_new=True))
        else:
            groups.append(Group(names[0], members))
    return groups


def write_group(group: Group, sweep_path: Path) -> None:
    """Prepare a shared training's folder, from which its job learns its cells."""
    folder = RunFolder(sweep_path / group.subfolder)
    if group.forked_from:
        with replacing_file(folder.checkpoint_path) as draft:
            shutil.copyfile(RunFolder(sweep_path / group.forked_from).checkpoint_path, draft)
    elif group.branch:
        from eartune.fit.cells import join_checkpoints  # late, since it needs torch

        join_checkpoints([RunFolder(sweep_path / cell.name) for cell in group.cells], folder)
    elif group.is_new:
        folder.checkpoint_path.unlink(missing_ok=True)  # of cells that have since been deleted
    _write_cells(folder.path, group.cells)


def release_cells(groups: Sequence[Group], sweep_path: Path) -> None:
    """Take the cells of `groups` out of any earlier training, and remove those left with none."""
    current = {group.subfolder for group in groups}
    taken = {cell.name for group in groups for cell in group.cells}
    for subfolder, members in _begun_trainings(sweep_path).items():
        if subfolder in current or queued_job(sweep_path / subfolder):
            continue
        remaining = [cell for cell in members if cell.name not in taken]
        if not remaining:
            remove_folder(sweep_path / subfolder)
        else:
            _write_cells(sweep_path / subfolder, remaining)


def read_training(
    path: Path, composer: Composer, composed: DictConfig, overrides: Sequence[str]
) -> Training:
    """What the job that runs in `path` is to train: a shared training's cells, or its own run."""
    if cells := read_group(path):
        runs = [RunRequest(RunFolder(p), cell.config, cell.overrides) for p, cell in cells]
        return Training(RunFolder(path), runs)
    request = composer.request(path, composed, overrides)
    return Training(request.folder, [request])


def _begun_trainings(sweep_path: Path) -> dict[str, list[Cell]]:
    """Each shared training that has a checkpoint, and the cells whose progress is in it."""

    def is_inside(path: Path) -> bool:
        summary = RunFolder(path).read_summary()
        return bool(summary and summary.shared and not summary.is_at_rest)

    return {
        f"{GROUPS_FOLDER}/{checkpoint.parent.name}": [
            cell for path, cell in read_group(checkpoint.parent) if is_inside(path)
        ]
        for checkpoint in sorted(sweep_path.glob(f"{GROUPS_FOLDER}/[!.]*/resume.ckpt"))
    }


def _write_cells(path: Path, cells: Sequence[Cell]) -> None:
    write_json(path / CELLS_FILE, {"format": FORMAT, "cells": [asdict(cell) for cell in cells]})


def read_group(path: Path) -> list[tuple[Path, Cell]]:
    """Each cell with its run folder; nothing, if `path` is no group's folder."""
    if path.parent.name != GROUPS_FOLDER or not (path / CELLS_FILE).exists():
        return []
    stored = json.loads((path / CELLS_FILE).read_bytes())
    check_format(stored, path / CELLS_FILE)
    cells = [
        Cell(cell["name"], cell["overrides"], migrate_config(cell["config"], stored["format"]))
        for cell in stored["cells"]
    ]
    return [(path.parents[1] / cell.name, cell) for cell in cells]
