"""A sweep's grid, as named cells."""

import copy
import hashlib
import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.defaults_list import Overrides
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import DictConfig, open_dict

from eartune.config.composing import Composer, key_probably_meant, resolved
from eartune.console import showing_progress
from eartune.errors import EartuneError
from eartune.runs.request import Run
from eartune.runs.settings import short_names

log = logging.getLogger(__name__)

MAX_NAME_CHARACTERS = 100
# From a callback's key to the option of `callbacks=` that selects it.
CALLBACK_OPTIONS = {
    "early_stopping": "wer_early_stop",
    **{name: name for name in ("adaptive_schedule", "adapter_checkpoint", "forgetting_guard")},
}


class CellMaker:
    """Composes a sweep's cells. Config files are slow to read, so each choice is read once."""

    def __init__(self, composer: Composer, sweep_config: DictConfig) -> None:
        self._composer, self._sweep_config = composer, sweep_config
        self._parse = OverridesParser.create(config_loader=composer.loader).parse_overrides
        self._parsed: dict[str, tuple[Override, bool]] = {}  # with whether it sets a value
        self._from_files: dict[tuple[str, ...], DictConfig] = {}

    def expand_grid(self, arguments: Sequence[str]) -> list[Run]:
        swept, grid = self._combinations(arguments)
        log.info(f"Planning {len(grid)} cells." if len(grid) > 1 else "Planning 1 cell.")
        cells: dict[str, Run] = {}
        with showing_progress() as progress:
            for done, overrides in enumerate(grid):
                progress("planning", done, len(grid))
                values = dict(override.partition("=")[::2] for override in overrides)
                name = cell_name({key.lstrip("+~"): values[key] for key in swept})
                cells[name] = self.cell(name, overrides)
        return list(cells.values())

    def cell(self, name: str, overrides: Sequence[str]) -> Run:
        """A cell that has begun in the sweep's folder keeps the defaults that it began with."""
        path = Path(self._sweep_config.hydra.sweep.dir).resolve() / name
        cell = self._composer.request(path, self._compose(overrides), list(overrides))
        cell.report_kept()
        return cell

    def first_config(self, arguments: Sequence[str]) -> dict[str, Any]:
        """That of the first cell of the grid."""
        return resolved(self._compose(self._combinations(arguments)[1][0]))

    def _combinations(self, arguments: Sequence[str]) -> tuple[list[str], list[tuple[str, ...]]]:
        """The swept keys, and each cell's overrides."""
        parsed = self._parse(list(arguments))
        # A later override of a key replaces an earlier one, as the command line does a preset's.
        is_swept = {override.get_key_element(): override.is_sweep_override() for override in parsed}
        (grid,) = BasicSweeper.split_arguments(parsed, max_batch_size=None)
        return [key for key in is_swept if is_swept[key]], list(dict.fromkeys(map(tuple, grid)))

    def _compose(self, overrides: Sequence[str]) -> DictConfig:
        """In Hydra's order: first the choices of config files, and then the values."""
        loader = self._composer.loader
        for text in set(overrides) - self._parsed.keys():
            (override,) = self._parse([text])
            sets_value = Overrides(loader.repository, [override]).config_overrides
            self._parsed[text] = override, bool(sets_value) and not override.is_hydra_override()
        choices = tuple(text for text in overrides if not self._parsed[text][1])
        if choices not in self._from_files:
            from_files = loader.load_sweep_config(self._sweep_config, list(choices))
            with open_dict(from_files):
                del from_files["hydra"]  # it is most of what a copy costs
            self._from_files[choices] = from_files
        config = copy.deepcopy(self._from_files[choices])
        for override in (self._parsed[text][0] for text in overrides if text not in choices):
            try:
                ConfigLoaderImpl._apply_overrides_to_config([override], config)
            except HydraException as error:
                raise _advice(config, override.key_or_group, error) from None
        return config


def missing_callback(config: DictConfig, key: str) -> str | None:
    """The option of `callbacks=` that `key` is a setting of, if the config lacks that callback."""
    section, name, *_ = [*key.lstrip("+").split("."), ""]
    is_missing = section == "callbacks" and not (config.get("callbacks") or {}).get(name)
    return CALLBACK_OPTIONS.get(name) if is_missing else None


def _advice(config: DictConfig, key: str, error: HydraException) -> EartuneError:
    if option := missing_callback(config, key):
        selected = [
            CALLBACK_OPTIONS[n] for n in config.get("callbacks") or () if n in CALLBACK_OPTIONS
        ]
        return EartuneError(
            f"The sweep sets {key}, but that callback is not selected. Add it: "
            f"'callbacks=[{','.join([*selected, option])}]'."
        )
    meant = key_probably_meant(error)
    return EartuneError(f"{error}\nDid you mean {meant}?" if meant else str(error))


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
