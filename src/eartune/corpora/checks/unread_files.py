"""The files in a corpus's folder that no split uses."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePath

from eartune.console import printable
from eartune.corpora.audio_paths import is_audio
from eartune.corpora.checks.draft import DraftSplit
from eartune.corpora.split_names import is_plain_name, split_of
from eartune.errors import EartuneError

MAX_ENTRIES = 50_000  # listing more would hold up the start of a run
KINDS_SHOWN = 8
NO_CORPUS_SUFFIXES = (
    *(".py", ".ipynb", ".sh", ".bat", ".log", ".out", ".err", ".md", ".html", ".pdf", ".png"),
    *(".jpg", ".svg", ".cfg", ".ini", ".toml", ".lock"),
)


def note_unread_files(root: Path, drafts: Sequence[DraftSplit], said: Sequence[str]) -> list[str]:
    """A note of those that `said` doesn't name. One that is named like a split is refused."""
    found = files_under(root)
    unread = {_tail(path): path for path in found}
    for draft in drafts:
        for path in (*draft.log.files, *(problem.where for problem in draft.problems)):
            unread.pop(_tail(os.path.abspath(path)), None)  # noqa: PTH100 (keeps symlinks)
        for clip in draft.clips:
            unread.pop(_tail(clip.audio), None)
    notes = " ".join(said)
    others = [path for path in unread.values() if is_audio(path) or Path(path).name not in notes]
    _refuse_missed_splits(others, drafts)
    among = f", among the first {MAX_ENTRIES:,} files" if len(found) >= MAX_ENTRIES else ""
    return [f"Files not read{among}: {list_by_kind(others, root)}."] if others else []


def files_under(root: Path) -> list[str]:
    """Absolute paths, without hidden files."""
    paths: list[str] = []
    for count, (folder, subfolders, names) in enumerate(os.walk(os.path.abspath(root))):  # noqa: PTH100
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__")))
        paths += [f"{folder}/{name}" for name in sorted(names) if name[0] not in ".~"]
        if max(len(paths), count) >= MAX_ENTRIES:
            break
    return paths[:MAX_ENTRIES]


def list_by_kind(paths: Sequence[str], root: Path) -> str:
    """Such as `notes.docx, 12 .wav files such as takes/1.wav`."""
    by_suffix = defaultdict(list)
    for path in paths:
        by_suffix[PurePath(path).suffix.lower()].append(path)
    parts = []
    for suffix, own in sorted(by_suffix.items(), key=lambda kind: -len(kind[1]))[:KINDS_SHOWN]:
        first, *rest = (os.path.relpath(path, root) for path in own[:2])
        many = f"{len(own):,} {suffix or 'other'} files such as {first}"
        parts.append(many if len(own) > 2 else ", ".join([first, *rest]))
    return ", ".join(parts) + (", and more" if len(by_suffix) > KINDS_SHOWN else "")


def _refuse_missed_splits(paths: Sequence[str], drafts: Sequence[DraftSplit]) -> None:
    present = {draft.name for draft in drafts}
    for path in paths:
        name = path.rpartition("/")[2]
        if is_audio(name) or not is_plain_name(name) or name.lower().endswith(NO_CORPUS_SUFFIXES):
            continue
        if (split := split_of(PurePath(name))) in ("val", "test") and split not in present:
            raise EartuneError(
                f"{printable(path)} is named like a {split} split, but is in no layout that "
                "eartune reads, so its clips might be trained on. Save it as CSV (UTF-8); or, if "
                "it is none, give the corpus as data.train (to `check`: its manifest's own path)."
            )


def _tail(path: str) -> str:
    """Keep only the last folder and the name, since a manifest may reach it by another route."""
    return path[path.rfind("/", 0, max(path.rfind("/"), 0)) + 1 :]
