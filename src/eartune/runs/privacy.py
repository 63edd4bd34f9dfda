"""What must not be written down or sent: an API key, and the paths of this machine."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

_KEY_IN_AN_OVERRIDE = re.compile(r"(?:(?<=[{,])\s*api_key:|^\+*logger\.[\w.]*\.api_key=)([^,}]*),?")
_FOLDERS = re.compile(r"(?<![\w/.:])~?/(?:[^\s/]+/)+")  # of an absolute path, up to its last part


def without_api_key_overrides(overrides: Sequence[str]) -> list[str]:
    """Move W&B's key from the overrides to the environment, where jobs and ranks find it too."""

    def moved(match: re.Match[str]) -> str:
        os.environ["WANDB_API_KEY"] = match[1].strip(" '\"")
        return ""

    def cleared(override: str) -> str:
        holds_key = "api_key" in override and "${" not in override
        return (
            _KEY_IN_AN_OVERRIDE.sub(moved, override).replace(",}", "}") if holds_key else override
        )

    return [override for override in map(cleared, overrides) if override]


def without_api_key(config: dict[str, Any]) -> dict[str, Any]:
    """The same for a config, in place, since a file or an interpolation may bring the key."""
    for logger in (config.get("logger") or {}).values():
        settings = logger.get("settings") if isinstance(logger, dict) else None
        key = settings.pop("api_key", None) if isinstance(settings, dict) else None
        if key and "${" not in str(key):
            os.environ["WANDB_API_KEY"] = str(key)
    return config


def without_local_paths(value: Any) -> Any:
    """A text, or all those in a nest of values, with each absolute path cut to its last part."""
    if isinstance(value, Mapping):
        return {key: without_local_paths(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(without_local_paths, value))
    if not isinstance(value, str):
        return value
    if value.startswith(("/", "~/")):  # then its spaces are part of it
        return value.rstrip("/").rpartition("/")[2]
    return _FOLDERS.sub("", re.sub(r'"~?/[^"]*/', '"', value))
