"""From config nodes to objects, with errors that name the key."""

from collections.abc import Mapping
from typing import Any, cast

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from eartune.errors import EartuneError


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
