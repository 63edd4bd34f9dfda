"""From Hydra's overrides to the run that they ask for."""

import os
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, cast

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from eartune.config.overrides import override_key, quote_paths
from eartune.demo import DEMO_CORPUS
from eartune.errors import EartuneError
from eartune.runs import RunFolder
from eartune.runs.continuation import continued_config
from eartune.runs.outputs import check_writable
from eartune.runs.past import begun_cells
from eartune.runs.privacy import without_api_key, without_api_key_overrides
from eartune.runs.request import JOB_KEY, SHARED_FOLDER, Run, Training
from eartune.runs.roles import changed_settings
from eartune.runs.settings import Config, flatten

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the configs inside the package; a checkout has them at its top.
CONFIG_FOLDER = next(
    folder
    for folder in (_PACKAGE / "configs", _PACKAGE.parents[1] / "configs")
    if (folder / "train.yaml").exists()
)

OmegaConf.register_new_resolver("demo_corpus", lambda: str(DEMO_CORPUS), replace=True)
OmegaConf.register_new_resolver("tasks_for", lambda devices: _count_or_one(devices), replace=True)
OmegaConf.register_new_resolver(
    "gpus_for",
    lambda accelerator, devices: None if accelerator == "cpu" else _count_or_one(devices),
    replace=True,
)
OmegaConf.register_new_resolver(
    "per_gpu",  # by the first of the counts that is set
    lambda amount, *counts: next((amount * gpus for gpus in counts if gpus), None),
    replace=True,
)


@dataclass(frozen=True)
class Composer:
    """Composes configs from the files that Hydra's `loader` finds, starting at `config_name`."""

    loader: Any
    config_name: str
    _commands: dict[tuple[str, ...], Config] = field(default_factory=dict)  # composing is slow

    @classmethod
    def stock(cls) -> "Composer":
        """One for eartune's own config files, which leaves Hydra's global state alone."""
        setup_globals()
        return cls(ConfigLoaderImpl(create_config_search_path(str(CONFIG_FOLDER))), "train")

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        composed: DictConfig = self.loader.load_configuration(
            self.config_name, list(overrides), RunMode.RUN, from_shell=False
        )
        return composed

    def training(self, path: Path, composed: DictConfig, overrides: Sequence[str]) -> Training:
        """What a job is to train: the cells that its sweep names, or else one run in `path`."""
        if JOB_KEY in composed:
            return Training.read_job(Path(composed[JOB_KEY]))
        if path.parent.name == SHARED_FOLDER:
            raise EartuneError(
                f"{path} is a sweep's shared training. To go on with it, run the sweep's command."
            )
        run = self.request(path, composed, overrides)
        return Training(run.folder, [run])

    def request(self, path: Path, composed: DictConfig, overrides: Sequence[str]) -> Run:
        """The run that `composed` asks for.

        One that has begun in `path` keeps its defaults. A new cell of a sweep that has begun takes
        those of the other cells, so that it compares with them.
        """
        folder, asked = RunFolder(path), resolved(composed)
        folder.refuse_if_foreign()
        earlier = folder if folder.has_begun() else next(begun_cells(path.parent), None)
        stored = earlier and earlier.read_config()
        if not (earlier and stored and changed_settings(stored, asked)):
            return Run(folder, asked, overrides)

        old_overrides = [
            o for o in earlier.read_overrides() if not override_key(o).startswith("hydra")
        ]
        try:
            old_command = self._command(old_overrides)
        except (HydraException, EartuneError):  # it named a config file that is gone
            old_command = stored
        if earlier is not folder and not changed_settings(stored, old_command):
            return Run(folder, asked, overrides)
        unresolved = flatten(cast(Config, OmegaConf.to_container(composed)))
        users_keys = [
            *(override_key(override) for override in overrides if override not in old_overrides),
            *(key for key, value in unresolved.items() if "${" in str(value)),
            *self.keys_of_users_files(overrides),
        ]
        config = continued_config(stored, old_command, asked, users_keys, self._targets())
        return Run(folder, config, overrides, changed_settings(config, asked))

    def _command(self, overrides: Sequence[str]) -> Config:
        if (key := tuple(overrides)) not in self._commands:
            self._commands[key] = resolved(self.compose(overrides))
        return self._commands[key]

    def keys_of_users_files(self, overrides: Sequence[str]) -> list[str]:
        """An experiment's file and those under --config-dir speak for the user, as overrides do."""
        keys: list[str] = []
        chosen = self.loader.compute_defaults_list(self.config_name, list(overrides), RunMode.RUN)
        for default in chosen.defaults:
            file = self.loader.repository.load_config(default.config_path)
            if default.config_path.startswith("experiment/") or file.provider == "command-line":
                content = cast(Config, OmegaConf.to_container(file.config))
                keys += flatten(content, default.package and f"{default.package}.")
        return keys

    def _targets(self) -> set[str]:
        folders = [s.path for s in self.loader.get_sources() if s.scheme() == "file"]
        texts = (file.read_text("utf-8") for f in folders for file in Path(f).rglob("*.yaml"))
        return {target for text in texts for target in re.findall(r"_target_: *([\w.]+)", text)}


def resolved(config: DictConfig) -> dict[str, Any]:
    """The config as plain values, without Hydra's own section."""
    if "hydra" in config:  # a copy is slow, and a sweep's cells have none
        config = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    try:
        plain = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        raise EartuneError(f"{cause}. Give {error.full_key}=... on the command line.") from error
    return _with_languages_as_text(without_api_key(cast(dict[str, Any], plain)))


def _with_languages_as_text(node: dict[str, Any]) -> dict[str, Any]:
    """Hydra reads `nan`, the code of Min Nan, as a number that isn't even equal to itself."""
    for key, value in node.items():
        if isinstance(value, dict):
            _with_languages_as_text(value)
        elif key in ("language", "target_lang") and isinstance(value, float):
            node[key] = str(value)
    return node


def compose_training(overrides: Sequence[str], folder: str | os.PathLike[str] | None) -> Training:
    """A single run from `overrides`, composed without touching Hydra's global state."""
    if isinstance(overrides, str):
        raise EartuneError(f"Give the overrides as a list, such as {overrides.split()}.")
    composer = Composer.stock()
    try:
        composed = composer.compose(quote_paths(without_api_key_overrides(overrides)))
    except HydraException as error:
        meant = key_probably_meant(error)
        cause = str(error).partition("\nConfig search path")[0].strip()
        raise EartuneError(f"{cause}\nDid you mean {meant}?" if meant else cause) from None
    if composed.hydra.mode == RunMode.MULTIRUN:
        raise EartuneError("These overrides make a sweep. Start it with `eartune train`.")
    path = Path(folder or composed.hydra.run.dir).expanduser().resolve()
    if not folder and not any(override_key(override) == "hydra.run.dir" for override in overrides):
        path = Path(f"{path}_{secrets.token_hex(2)}")  # a loop may start several in one second
    check_writable(f"The run's folder {path}", path)
    return composer.training(path, composed, list(composed.hydra.overrides.task))


def key_probably_meant(hydra_error: BaseException | None) -> str | None:
    """The config's nearest key, if an override named one that isn't there.

    Hydra's own advice is to add the key with `+`, which is wrong for a slip.
    """
    error = hydra_error and hydra_error.__cause__
    if not isinstance(error, ConfigAttributeError | ConfigKeyError) or error.parent_node is None:
        return None
    typed = str(error.key)
    nearest = get_close_matches(typed, [str(key) for key in error.parent_node], n=1)
    return str(error.full_key).removesuffix(typed) + nearest[0] if nearest else None


def _count_or_one(devices: Any) -> int:
    """Slurm's settings must be numbers; its launcher refuses other `trainer.devices` by name."""
    return int(devices) if str(devices).isdecimal() else 1
