"""Making the objects that a config's nodes name, with advice where a setting is wrong."""

import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from eartune.errors import EartuneError
from eartune.runs.settings import Config

# A mistake in what these are given is the config's. One in any other class may be the class's own.
_LIBRARIES = {"eartune", "lightning", "torch", "transformers", "peft", *sys.stdlib_module_names}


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
        return instantiate({**node, "_convert_": "all", "_partial_": True})  # merging is slow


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
