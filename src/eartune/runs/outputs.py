"""Where a command writes: checks that are made before it does any work, and the write itself."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from eartune.corpora.detection import is_corpus_file
from eartune.errors import EartuneError

HEAD_BYTES = 4096

Written = TypeVar("Written")


def check_writable(name: str, folder: str | os.PathLike[str]) -> None:
    """Refuse a folder that can't be made or written to. `name` is the option that gave it."""
    absolute = Path(os.path.abspath(folder))  # noqa: PTH100 (resolve raises for a loop of links)
    nearest = next(path for path in (absolute, *absolute.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        cause = f"{nearest} is not a folder"
    elif not os.access(nearest, os.W_OK | os.X_OK):
        cause = f"{nearest} is read-only"
    elif any(
        len(os.fsencode(part)) > os.pathconf(nearest, "PC_NAME_MAX") for part in absolute.parts
    ):
        cause = "a name in it is too long"
    else:
        return
    raise EartuneError(f"{name} can't be written: {cause}. Give another place.")


def check_output_file(
    option: str, path: Path, inputs: Sequence[Path], is_own_kind: Callable[[bytes], bool]
) -> None:
    """Refuse to replace a manifest, a recording, or a file of the command's `inputs` or of a run.

    `is_own_kind` tells, from a file's first bytes, one that the command wrote there before.
    """
    check_writable(f"{option} {path}", path.parent)
    if path.is_dir():
        raise EartuneError(f"{option} {path} can't be written: it is a folder. Give a file.")
    if not (path.is_file() and path.stat().st_size):
        return
    with path.open("rb") as file:
        is_earlier_output = is_own_kind(file.read(HEAD_BYTES))
    real, sources = path.resolve(), [each.expanduser().resolve() for each in inputs]
    is_a_runs = real.parent.name == "predictions" and (real.parents[1] / "summary.json").exists()
    is_input = any(map(real.is_relative_to, sources)) or is_corpus_file(path)
    if is_a_runs or real in sources or (is_input and not is_earlier_output):
        raise EartuneError(
            f"{option} {path} would replace a file of a corpus or a run. Give another name."
        )


def is_a_page(head: bytes) -> bool:
    return b"<html" in head.lower()


def check_new_folder(folder: Path) -> None:
    check_writable(str(folder), folder.parent if folder.is_file() else folder)
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise EartuneError(f"{folder} exists and is not empty. Give a new folder.")


def write_output(
    option: str, path: str | os.PathLike[str], write: Callable[[Path], Written]
) -> Written:
    """Call `write`, and turn a full disk or the like into advice that names the option."""
    try:
        return write(Path(path))
    except OSError as error:
        raise EartuneError(
            f"{option} {path} can't be written ({error.strerror}). Give another place."
        ) from error
