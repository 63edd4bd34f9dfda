"""The config with which a run goes on, when the defaults have changed since it began.

Only what the user has changed is taken from today's config. `migration.py` has already given a
key that is newer than the run the value that the run had.
"""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from eartune.errors import EartuneError
from eartune.runs.folder import RunFolder
from eartune.runs.roles import Role, role_of
from eartune.runs.settings import Config, is_under

_ABSENT: Any = object()
# A run folder may be a stranger's, so it never says where to read or write, or what may be run.
_NEVER_FROM_THE_FOLDER = {"root", "train", "val", "test", "audio_root", "start_from", "dirpath"}
_NEVER_FROM_THE_FOLDER |= {"allow_commands", "exclude"}


def continued_config(
    stored: Config,
    old_command: Config,
    new_command: Config,
    users_keys: Collection[str],
    known_targets: Collection[str],
) -> dict[str, Any]:
    """Apply the user's changes to the config that a run has stored.

    Args:
        stored: The config that the run last started with.
        old_command: What the overrides of that start compose to today.
        new_command: What this start's overrides compose to.
        users_keys: Keys that take `new_command`'s value even where the two commands agree.
        known_targets: The only `_target_`s that may be taken from `stored`.
    """

    def merge(key: str, kept: Any, old: Any, new: Any) -> Any:
        is_users = key in users_keys or key.rpartition(".")[2] in _NEVER_FROM_THE_FOLDER
        if is_users or role_of(key, {}) is Role.NEUTRAL or _target(old) != _target(new):
            return new
        if isinstance(kept, Mapping) and isinstance(old, Mapping) and isinstance(new, Mapping):
            return merge_nodes(f"{key}.", kept, old, new)
        if old != new or any(is_under(users_key, [key]) for users_key in users_keys):
            return new
        if isinstance(kept, Mapping) and old is _ABSENT:  # an entry that is no longer a default
            return merge_nodes(f"{key}.", kept, {}, {})
        if kept is not _ABSENT and kept != new:
            _refuse_unknown_code(key, kept, known_targets)
        return kept

    def merge_nodes(prefix: str, *nodes: Config) -> dict[str, Any]:
        names = dict.fromkeys([*nodes[0], *nodes[2]])
        merged = {
            n: merge(f"{prefix}{n}", *(node.get(n, _ABSENT) for node in nodes)) for n in names
        }
        return {name: value for name, value in merged.items() if value is not _ABSENT}

    return merge_nodes("", stored, old_command, new_command)


def refuse_shorter_run(run: RunFolder, config: Config) -> None:
    """Training can't be taken back. An unfinished run may be ended early by `max_steps`, though."""
    summary, trainer = run.read_summary(), config["trainer"]
    if summary is None:
        return
    done = {"max_epochs": summary.epochs, "max_steps": summary.steps if summary.finished else 0}
    for key, count in done.items():
        if isinstance(limit := trainer.get(key), int | float) and 0 < limit < count:
            raise EartuneError(
                f"{run.path} has already trained for {count} {key.removeprefix('max_')}, more than "
                f"trainer.{key}={limit}. Give {count} or more, or a new folder for a shorter run."
            )


def _target(node: Any) -> Any:
    return node.get("_target_") if isinstance(node, Mapping) else None


def _refuse_unknown_code(key: str, value: Any, known_targets: Collection[str]) -> None:
    text = json.dumps({key.rpartition(".")[2]: value}, default=str)
    targets = re.findall(r'"_target_": "([^"]*)"', text)
    if "${" in text or not set(targets) <= set(known_targets):
        raise EartuneError(
            f"This run began with {key}={value}, which no config file has now. Code is never "
            "taken from a run folder: to go on, give that value on the command line."
        )
