"""From config nodes to objects, with errors that name the key."""

from collections.abc import Mapping
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from eartune.errors import EartuneError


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
