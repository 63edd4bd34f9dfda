"""From Hydra's overrides to a run's config, and from its nodes to objects."""

import logging
import os
import re
import secrets
import sys
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, cast

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, InstantiationException
from hydra.types import RunMode
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from eartune.demo import DEMO_CORPUS
from eartune.errors import EartuneError
from eartune.runs import RunFolder
from eartune.runs.continuation import continued_config
from eartune.runs.outputs import check_writable
from eartune.runs.past import begun_cells
from eartune.runs.privacy import without_api_key, without_api_key_overrides
from eartune.runs.roles import changed_settings
from eartune.runs.settings import Config, flatten
from eartune.typed_paths import quote_paths

log = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parent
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
    "per_gpu", lambda amount, gpus: (gpus and amount * gpus) or None, replace=True
)
# A mistake in what these are given is the config's. One in any other class may be the class's own.
_LIBRARIES = {"eartune", "lightning", "torch", "transformers", "peft", *sys.stdlib_module_names}


@dataclass(frozen=True)
class RunRequest:
    """A run to make: its folder, its config as plain values, and the overrides that led to it."""

    folder: RunFolder
    config: Config
    overrides: Sequence[str]
    kept: Sequence[str] = ()  # keys at which `config` is the folder's and not today's default

    def report_kept(self) -> None:
        if self.kept:
            flat = flatten(self.config)
            kept = (f"{key}={flat[key]}" if key in flat else f"no {key}" for key in self.kept)
            log.info(
                f"The configs have changed since {self.folder.path.name} began, and it keeps its "
                f"own: {', '.join(kept)}. To change one of these, give it on the command line."
            )


@dataclass(frozen=True)
class Training:
    """One pass through the weights, and the runs that it serves: one, or a sweep's cells."""

    folder: RunFolder  # holds its checkpoint: a single run's own, or a hidden one of the sweep
    runs: Sequence[RunRequest]
    pause_after_epochs: int | None = None  # where a sweep wants to look at it before it goes on
    started_at: float = field(default_factory=time.perf_counter)

    @property
    def config(self) -> Config:
        """The runs' configs agree on all that they share, so any will do."""
        return self.runs[0].config

    @property
    def is_shared(self) -> bool:
        return self.folder is not self.runs[0].folder

    @property
    def folders(self) -> list[RunFolder]:
        return list(dict.fromkeys([self.folder, *(run.folder for run in self.runs)]))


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

    def request(self, path: Path, composed: DictConfig, overrides: Sequence[str]) -> RunRequest:
        """The run that `composed` asks for.

        One that has begun in `path` keeps its defaults. A new cell of a sweep that has begun takes
        those of the other cells, so that it compares with them.
        """
        folder, asked = RunFolder(path), resolved(composed)
        folder.refuse_if_foreign()
        earlier = folder if folder.has_begun() else next(begun_cells(path.parent), None)
        stored = earlier and earlier.read_config()
        if not (earlier and stored and changed_settings(stored, asked)):
            return RunRequest(folder, asked, overrides)

        old_overrides = [
            o for o in earlier.read_overrides() if not override_key(o).startswith("hydra")
        ]
        try:
            old_command = self._command(old_overrides)
        except (HydraException, EartuneError):  # it named a config file that is gone
            old_command = stored
        if earlier is not folder and not changed_settings(stored, old_command):
            return RunRequest(folder, asked, overrides)
        unresolved = flatten(cast(Config, OmegaConf.to_container(composed)))
        users_keys = [
            *(override_key(override) for override in overrides if override not in old_overrides),
            *(key for key, value in unresolved.items() if "${" in str(value)),
            *self._keys_of_users_files(overrides),
        ]
        config = continued_config(stored, old_command, asked, users_keys, self._targets())
        return RunRequest(folder, config, overrides, changed_settings(config, asked))

    def _command(self, overrides: Sequence[str]) -> Config:
        if (key := tuple(overrides)) not in self._commands:
            self._commands[key] = resolved(self.compose(overrides))
        return self._commands[key]

    def _keys_of_users_files(self, overrides: Sequence[str]) -> list[str]:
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


def override_key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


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
    request = composer.request(path, composed, list(composed.hydra.overrides.task))
    return Training(request.folder, [request])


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


def build(key: str, node: Any, **arguments: Any) -> Any:
    """Make the object that the config's `node` at `key` describes, with further `arguments`."""
    make = build_partial(key, node)  # first, or Hydra would copy `arguments` into a config
    with naming_mistakes(key, node):
        return make(**arguments)


def build_partial(key: str, node: Any) -> Any:
    """The class or function that `node` names, with the node's settings bound to it."""
    if not isinstance(node, Mapping) or "_target_" not in node:
        raise EartuneError(
            f"{key} is {node!r}, which has no _target_ to say what it is. If you meant a setting "
            "of another entry, check its spelling; to switch an entry off, set it to null."
        )
    with naming_mistakes(key, node):
        return instantiate(node, _convert_="all", _partial_=True)


@contextmanager
def naming_mistakes(key: str, node: Config) -> Iterator[None]:
    """Turn a wrong setting into advice. An error in the user's own code keeps its traceback."""
    try:
        yield
    except (InstantiationException, TypeError, ValueError, ImportError) as error:
        packages = set(re.findall(r"'_target_': '(\w+)", str(node))) - _LIBRARIES
        cause: BaseException | None = error
        while cause and not isinstance(cause, EartuneError):
            frames = traceback.walk_tb(cause.__traceback__)
            modules = {frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames}
            if packages & modules or isinstance(cause, SyntaxError):
                raise cause from cause.__cause__
            cause = cause.__cause__
        shown = error.__cause__ if isinstance(error, InstantiationException) else None
        message = str(shown or error).splitlines()[0]
        if message.startswith("Error loading"):  # Hydra's, for a target that it can't import
            message = (
                f"{' '.join(str(shown or error).split())} Name a _target_ as module.Name, where "
                "Python can import the module; the running script is __main__."
            )
        raise EartuneError(f"{key}: {message}") from error


def devices_per_node(devices: Any) -> int | list[int] | None:
    """Read `trainer.devices`: a count, particular GPUs, or None for all that there are."""
    text = str(devices).strip("[] ")
    if text in ("auto", "-1"):
        return None
    if re.fullmatch(r"[1-9]\d*", text) and not isinstance(devices, list):
        return int(text)
    if re.fullmatch(r"\d+( *, *\d+)*,?", text) and (isinstance(devices, list) or "," in text):
        return [int(number) for number in re.findall(r"\d+", text)]
    raise EartuneError(
        f"trainer.devices={devices} must be a count such as 2, auto, or a list such as [2,3]."
    )


def device_count(config: Config) -> int:
    """How many processes train, over all nodes. `auto` counts this machine's GPUs."""
    trainer = config["trainer"]
    devices = devices_per_node(trainer.get("devices", "auto"))
    if devices is None:
        import torch

        devices = 1 if trainer.get("accelerator") == "cpu" else torch.cuda.device_count() or 1
    per_node = len(devices) if isinstance(devices, list) else devices
    return per_node * int(trainer.get("num_nodes", 1))


def _count_or_one(devices: Any) -> int:
    """Slurm's settings must be numbers; its launcher refuses other `trainer.devices` by name."""
    return int(devices) if str(devices).isdecimal() else 1
