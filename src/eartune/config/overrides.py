"""Writing overrides and commands, quoted so that Hydra reads each value as it was meant."""

import json
import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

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


def path_override(key: str, path: str | Path) -> str:
    return f"{key}={_written_text(str(path))}"


def _written_text(text: str) -> str:
    """Quoted where Hydra would read it as a number, or its commas, brackets or `=` as syntax."""
    is_another_type = re.fullmatch(r"[\d._e-]*\d[\d._e-]*|-?inf|nan|true|false|null", text, re.I)
    if re.fullmatch(r"[\w./-]+", text, re.ASCII) and not is_another_type:
        return text
    # Backslashes are doubled only before a quote, the closing one included.
    escaped = re.sub(
        r'(\\*)("|\Z)', lambda m: 2 * m[1] + (m[2] and '\\"'), text.replace("${", "\\${")
    )
    return f'"{escaped}"'


def train_command(arguments: Sequence[str]) -> str:
    """A line to paste into a shell, in the form that the user started with."""
    started_as = Path(sys.argv[0])
    program = ["python", sys.argv[0]] if started_as.name == "train.py" else ["eartune", "train"]
    return shlex.join([*program, *arguments])


def typed_arguments(without: str) -> list[str]:
    """What the user gave the training command, less any override of one key."""
    typed = sys.argv[2:] if sys.argv[1:2] == ["train"] else sys.argv[1:]
    return [argument for argument in typed if not argument.startswith(f"{without}=")]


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
    return path if is_plain or _MEANT_AS_SYNTAX.fullmatch(path) else _written_text(path)


def override_key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def written_value(value: Any) -> str:
    """Any of a config's values, in the grammar of overrides."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{written_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(written_value, value))}]"
    if isinstance(value, str):
        return _written_text(value)
    return json.dumps(value)
