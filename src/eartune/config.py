"""From Hydra's overrides to a run's config, and from its nodes to objects."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from hydra.errors import HydraException, InstantiationException
from hydra.types import RunMode
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from eartune.demo import DEMO_CORPUS
from eartune.errors import EartuneError
from eartune.runs import RunFolder
from eartune.runs.continuation import continued_config
from eartune.runs.roles import changed_settings
from eartune.runs.settings import Config, flatten

log = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parent
# A wheel carries the configs inside the package; a checkout has them at its top.
CONFIG_FOLDER = next(
    folder
    for folder in (_PACKAGE / "configs", _PACKAGE.parents[1] / "configs")
    if (folder / "train.yaml").exists()
)

OmegaConf.register_new_resolver("demo_corpus", lambda: str(DEMO_CORPUS), replace=True)
OmegaConf.register_new_resolver(
    "gpus_for", lambda accelerator, devices: None if accelerator == "cpu" else devices, replace=True
)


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
class Composer:
    """Composes configs from the files that Hydra's `loader` finds, starting at `config_name`."""

    loader: Any
    config_name: str

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        composed: DictConfig = self.loader.load_configuration(
            self.config_name, list(overrides), RunMode.RUN, from_shell=False
        )
        return composed

    def request(self, path: Path, composed: DictConfig, overrides: Sequence[str]) -> RunRequest:
        """The run that `composed` asks for; one that has begun in `path` keeps its defaults."""
        folder, asked = RunFolder(path), resolved(composed)
        stored = folder.read_config() if folder.has_begun() else None
        if stored is None or not changed_settings(stored, asked):
            return RunRequest(folder, asked, overrides)
        old_overrides = [o for o in folder.read_overrides() if not _key(o).startswith("hydra")]
        try:
            old_command = resolved(self.compose(old_overrides))
        except (HydraException, EartuneError):  # it named a config file that is gone
            old_command = stored
        unresolved = flatten(cast(Config, OmegaConf.to_container(composed)))
        users_keys = [
            *(_key(override) for override in overrides if override not in old_overrides),
            *(key for key, value in unresolved.items() if "${" in str(value)),
            *self._keys_of_users_files(overrides),
        ]
        config = continued_config(stored, old_command, asked, users_keys, self._targets())
        return RunRequest(folder, config, overrides, changed_settings(config, asked))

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


def _key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def resolved(config: DictConfig) -> dict[str, Any]:
    """The config as plain values, without Hydra's own section."""
    without_hydra = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    try:
        plain = OmegaConf.to_container(without_hydra, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        raise EartuneError(f"{cause}. Give {error.full_key}=... on the command line.") from error
    return cast(dict[str, Any], plain)


def build(key: str, node: Any, **arguments: Any) -> Any:
    if not isinstance(node, Mapping) or "_target_" not in node:
        raise EartuneError(
            f"{key} is {node!r}, which has no _target_ to say what it is. If you meant a setting "
            "of another entry, check its spelling; to switch an entry off, set it to null."
        )
    try:
        # Partial first: Hydra would copy `arguments` into a config.
        return instantiate(node, _convert_="all", _partial_=True)(**arguments)
    except InstantiationException as error:
        cause = str(error.__cause__ or error).splitlines()[0]
        raise EartuneError(f"{key}: {cause}") from error
    except (TypeError, ValueError, ImportError) as error:
        raise EartuneError(f"{key}: {error}") from error


def build_partial(key: str, node: Any) -> Any:
    try:
        return instantiate(node, _convert_="all", _partial_=True)
    except InstantiationException as error:
        raise EartuneError(f"{key}: {str(error).splitlines()[0]}") from error
