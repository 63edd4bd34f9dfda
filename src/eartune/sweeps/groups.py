"""The cells that one training serves, and the hidden folder that holds its checkpoint."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from eartune.runs import FORMAT, RunFolder
from eartune.runs.atomic import write_json
from eartune.runs.roles import changed_settings
from eartune.stored_format import check_format
from eartune.sweeps.cells import Cell, digest
from eartune.sweeps.sharing import trajectory_key, why_not_shared

GROUPS_FOLDER = ".shared"
CELLS_FILE = "cells.json"


@dataclass(frozen=True)
class Group:
    subfolder: str  # of the sweep: a lone cell's own, or one under GROUPS_FOLDER
    cells: Sequence[Cell]

    @property
    def is_shared(self) -> bool:
        return self.subfolder.startswith(GROUPS_FOLDER)


def group_cells(cells: Sequence[Cell], sweep_path: Path, *, share: bool) -> list[Group]:
    """A cell goes on with the training that it began in; only new cells are grouped afresh."""
    begun = {
        cell.name: (f"{GROUPS_FOLDER}/{checkpoint.parent.name}", cell.config)
        for checkpoint in sorted(sweep_path.glob(f"{GROUPS_FOLDER}/*/resume.ckpt"))
        for _, cell in read_group(checkpoint.parent)
    }
    by_subfolder, by_trajectory = defaultdict(list), defaultdict(list)
    for cell in cells:
        subfolder, config = begun.get(cell.name, ("", None))
        has_checkpoint = RunFolder(sweep_path / cell.name).checkpoint_path.exists()
        if config and not changed_settings(config, cell.config):
            by_subfolder[subfolder].append(cell)
        elif not share or has_checkpoint or why_not_shared(cell.config):
            by_subfolder[cell.name].append(cell)
        else:
            by_trajectory[trajectory_key(cell.config)].append(cell)
    for key, members in by_trajectory.items():
        names = [cell.name for cell in members]
        subfolder = f"{GROUPS_FOLDER}/{digest([key, *names])}" if len(names) > 1 else names[0]
        by_subfolder[subfolder] = members
    return [Group(subfolder, members) for subfolder, members in by_subfolder.items()]


def write_group(group: Group, sweep_path: Path) -> None:
    cells = [asdict(cell) for cell in group.cells]
    write_json(sweep_path / group.subfolder / CELLS_FILE, {"format": FORMAT, "cells": cells})


def read_group(path: Path) -> list[tuple[Path, Cell]]:
    """Each cell with its run folder; nothing, if `path` is no group's folder."""
    if path.parent.name != GROUPS_FOLDER or not (path / CELLS_FILE).exists():
        return []
    stored = json.loads((path / CELLS_FILE).read_bytes())
    check_format(stored, path / CELLS_FILE)
    return [(path.parents[1] / cell["name"], Cell(**cell)) for cell in stored["cells"]]
