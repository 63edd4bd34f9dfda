"""A sweep's grid, as named cells."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig

from eartune.config import Composer
from eartune.runs.settings import short_names

MAX_NAME_CHARACTERS = 100


@dataclass(frozen=True)
class Cell:
    name: str  # of its folder and its W&B run: the swept values
    overrides: list[str]
    config: dict[str, Any]


def expand_grid(composer: Composer, sweep_config: DictConfig, arguments: list[str]) -> list[Cell]:
    """A cell that has begun in the sweep's folder keeps the defaults that it began with."""
    loader, sweep_path = composer.loader, Path(sweep_config.hydra.sweep.dir)
    parsed = OverridesParser.create(config_loader=loader).parse_overrides(arguments)
    # A later override of a key replaces an earlier one, as the command line does a preset's.
    is_swept = {override.get_key_element(): override.is_sweep_override() for override in parsed}
    swept = [key for key in is_swept if is_swept[key]]
    (grid,) = BasicSweeper.split_arguments(parsed, max_batch_size=None)
    cells: dict[str, Cell] = {}
    for overrides in dict.fromkeys(map(tuple, grid)):
        values = dict(override.split("=", 1) for override in overrides)
        name = cell_name({key.lstrip("+~"): values[key] for key in swept})
        composed = loader.load_sweep_config(sweep_config, list(overrides))
        request = composer.request(sweep_path / name, composed, overrides)
        request.report_kept()
        cells[name] = Cell(name, list(overrides), dict(request.config))
    return list(cells.values())


def cell_name(swept: Mapping[str, str]) -> str:
    """The same for the same values, so that a grid can be extended in its folder."""
    labels = short_names(list(swept))
    name = ",".join(f"{labels[key]}={value}" for key, value in swept.items()) or "run"
    safe = re.sub(r"[^\w=,.+-]+", "_", name)
    return name if safe == name[:MAX_NAME_CHARACTERS] == name else _with_digest(safe, name)


def digest(parts: Sequence[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:8]


def _with_digest(safe: str, original: str) -> str:
    return f"{safe[:MAX_NAME_CHARACTERS]}-{digest([original])}"
