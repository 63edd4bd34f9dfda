"""Writes that a kill or a full disk can't leave half done."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


@contextmanager
def replacing_file(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which then takes the place of `path` in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _draft_of(path)
    try:
        yield draft
        _flush(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def replacing_folder(path: Path, superseded: Sequence[str] = ()) -> Iterator[Path]:
    """Yields a folder to fill. A new `path` appears whole; an old one is never absent.

    No portable call swaps two folders, so an old one has its files replaced one by one. Those that
    match a pattern in `superseded` and have no successor are then deleted.
    """
    draft = _draft_of(path)
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        yield draft
        files = sorted(draft.iterdir())
        for file in files:
            with suppress(OSError):  # not every file system has modes
                file.chmod(draft.stat().st_mode & 0o666)  # safetensors writes for its owner alone
            _flush(file)
        if path.is_dir():
            for file in files:
                file.replace(path / file.name)
            stale = {old for pattern in superseded for old in path.glob(pattern)}
            for old in stale - {path / file.name for file in files}:
                old.unlink()
        else:
            draft.rename(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def remove_folder(path: Path) -> None:
    """Takes the folder out of sight first, so that nobody finds half of it."""
    if path.is_dir():
        shutil.rmtree(_draft_of(path), ignore_errors=True)
        shutil.rmtree(path.rename(_draft_of(path)))


def write_text(path: Path, text: str) -> None:
    with replacing_file(path) as draft:
        # A file's name that isn't UTF-8 gets the escapes by which JSON gives it back.
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def write_lines(path: Path, lines: Iterable[Mapping[str, Any]]) -> None:
    write_text(path, "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines))


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def _flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
