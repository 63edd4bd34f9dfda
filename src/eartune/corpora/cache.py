"""Remembers what was found in audio files, until they change."""

import gc
import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

CACHE_FORMAT = 2  # raise it whenever a check changes its verdict
LINES_PER_WRITE = 500


class Finding(NamedTuple):
    stamp: str  # of the file when it was looked at
    seconds: float = 0.0
    digest: str = ""
    fault: str = ""


def cache_folder() -> Path:
    if chosen := os.environ.get("EARTUNE_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "eartune"


def file_stamp(path: str) -> str:
    """Changes with the file. Empty if there is no such file."""
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path for each of a million clips is slow)
    except (OSError, ValueError):
        return ""
    # The change time also notices an edit that put the modification time back.
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


class FindingCache:
    """An append-only log, so processes share it without locks and an interrupted check resumes.

    A torn line is skipped, and a folder that cannot be written only costs time.
    """

    def __init__(self, name: str, wanted: Callable[[str, Finding], bool]) -> None:
        digest = hashlib.sha256(os.fsencode(name)).hexdigest()[:24]
        self._path = cache_folder() / f"audio-format-{CACHE_FORMAT}" / f"{digest}.jsonl"
        self._unsaved: list[str] = []
        self.findings: dict[str, Finding] = {}
        for key, finding in self._stored():
            if wanted(key, finding):
                self.findings[key] = finding

    def get(self, key: str, stamp: str) -> Finding | None:
        finding = self.findings.get(key)
        return finding if finding and stamp and finding.stamp == stamp else None

    def put(self, key: str, finding: Finding) -> None:
        if finding.stamp and finding != self.findings.get(key):
            self._unsaved.append(json.dumps([key, *finding]))
        self.findings[key] = finding
        if len(self._unsaved) >= LINES_PER_WRITE:
            self.save()

    def save(self) -> None:
        lines, self._unsaved = self._unsaved, []
        if lines:
            with suppress(OSError):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with self._path.open("ab", buffering=0) as log:
                    log.write("".join(f"\n{line}" for line in lines).encode())

    def _stored(self) -> Iterator[tuple[str, Finding]]:
        with suppress(OSError), self._path.open("rb") as log:
            for line in log:
                try:
                    key, stamp, seconds, digest, fault = json.loads(line)
                    yield str(key), Finding(str(stamp), float(seconds), str(digest), str(fault))
                except (ValueError, TypeError):
                    continue


@contextmanager
def collector_paused() -> Iterator[None]:
    """For making millions of objects that all stay alive, which the collector would only walk."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
