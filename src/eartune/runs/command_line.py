"""Commands to print for the user, or to start a job with."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path


def path_override(key: str, path: str | Path) -> str:
    """Quoted where the override grammar would read commas, brackets or `=` as syntax."""
    text = str(path)
    is_another_type = re.fullmatch(r"[\d._e-]*\d[\d._e-]*|-?inf|nan|true|false|null", text, re.I)
    if re.fullmatch(r"[\w./-]+", text, re.ASCII) and not is_another_type:
        return f"{key}={text}"
    # Backslashes are doubled only before a quote, the closing one included.
    escaped = re.sub(
        r'(\\*)("|\Z)', lambda m: 2 * m[1] + (m[2] and '\\"'), text.replace("${", "\\${")
    )
    return f'{key}="{escaped}"'


def short_path(path: Path) -> str:
    """Relative to the working folder, if it lies inside it."""
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def train_command(arguments: Sequence[str]) -> str:
    """A line to paste into a shell, in the form that the user started with."""
    started_as = Path(sys.argv[0])
    program = ["python", sys.argv[0]] if started_as.name == "train.py" else ["eartune", "train"]
    return shlex.join([*program, *arguments])


def typed_arguments(without: str) -> list[str]:
    """What the user gave the training command, less any override of one key."""
    typed = sys.argv[2:] if sys.argv[1:2] == ["train"] else sys.argv[1:]
    return [argument for argument in typed if not argument.startswith(f"{without}=")]
