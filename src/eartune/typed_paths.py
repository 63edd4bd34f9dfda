"""Overrides of paths and names, quoted so that Hydra takes them as they were typed."""

import os
import re
from collections.abc import Sequence

from eartune.runs.command_line import path_override

_FOLDER_KEYS = ("hydra.run.dir", "hydra.sweep.dir")
_LITERAL_KEY = re.compile(
    r"data(\.extra\.[^.]+)?\.(root|train|val|test|audio_root|exclude|name|tier|columns\.\w+)"
    r"|model\.name|adapter\.start_from|replay\.root"
    r"|callbacks\.[^.]+\.(dirpath|root)|logger\.[^.]+\.save_dir"
)
# What Hydra's grammar is meant to read: quotes, an interpolation, null, an escape or a function.
_MEANT_AS_SYNTAX = re.compile(
    r"""(['"]).*\1|.*\$\{.*|null|.*\\[ (),=:\[\]{}].*|\[.*\]"""
    r"|(choice|glob|sort|shuffle|range)\(.*\)|",
    re.IGNORECASE | re.DOTALL,
)


def quote_paths(overrides: Sequence[str]) -> list[str]:
    """`data.root=rec (1)` would be a syntax error, and `data.root=2024_01` the number 202401."""
    return [_quoted(override) for override in overrides]


def _quoted(override: str) -> str:
    key, equals, value = override.partition("=")
    name = key.lstrip("+")
    if not equals or not (name in _FOLDER_KEYS or _LITERAL_KEY.fullmatch(name)):
        return override
    path = os.path.expanduser(value)  # noqa: PTH111 (Path raises for an unknown ~name)
    exists = value != "null" and os.path.lexists(path)
    if not exists and _MEANT_AS_SYNTAX.fullmatch(value):
        return override
    # Commas make a sweep of several paths, except in the name of a sweep's own cell.
    if exists or name in _FOLDER_KEYS or "=" in value:
        return path_override(key, path)
    parts = (os.path.expanduser(part.strip()) for part in value.split(","))  # noqa: PTH111
    return f"{key}={','.join(map(_as_choice, parts))}"


def _as_choice(path: str) -> str:
    """Quoted only if it must be, since a sweep names its cells after what it is given."""
    is_plain = "/" in path and re.fullmatch(r"[\w./+@:%-]+", path, re.ASCII)
    return path if is_plain or _MEANT_AS_SYNTAX.fullmatch(path) else path_override("", path)[1:]
