"""Find the manifests under a folder, and tell which split each belongs to."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from eartune.corpora.detection import layout_of_file, layouts_of_folder
from eartune.corpora.layouts import FOLDER_LAYOUTS, READERS
from eartune.corpora.records import ReadOptions
from eartune.errors import EartuneError

MAX_DEPTH = 6
MAX_BARE_FOLDERS = 20_000  # without finding anything: this is a home folder, not a corpus
SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "devel", "development"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("eval", "evaluation"), "eval"),
}
COMMON_VOICE_LEFTOVERS = ("invalidated.tsv", "other.tsv", "reported.tsv")


@dataclass(frozen=True)
class Manifest:
    path: Path  # a file, or a folder for the layouts that are made of several files
    layout: str


def find_splits(root: Path, options: ReadOptions) -> tuple[dict[str, list[Manifest]], list[str]]:
    """The manifests of train, val and test, and notes. With no split named, all is train."""
    found: dict[str | None, list[Manifest]] = {}
    for manifest in _manifests_at(root, options):
        found.setdefault(_split_of(manifest.path.relative_to(root)), []).append(manifest)
    if "eval" in found:  # it means whichever of the two is missing
        role = "val" if "test" in found and "val" not in found else "test"
        found.setdefault(role, []).extend(found.pop("eval"))
    notes = []
    unnamed = found.pop(None, [])
    wanted = [manifest for manifest in unnamed if manifest.path.name not in COMMON_VOICE_LEFTOVERS]
    if "train" not in found and (wanted or not found):
        found["train"] = wanted or unnamed
        unnamed = [manifest for manifest in unnamed if wanted and manifest not in wanted]
    if unnamed:
        notes.append(f"Not read, as they belong to no split: {_listing(unnamed, root)}.")
    splits = {name: found[name] for name in ("train", "val", "test") if name in found}
    for name, manifests in splits.items():
        _refuse_rival_layouts(manifests)
        if len(manifests) > 1 and manifests[0].layout in ("jsonl", "csv", "kaldi", "lhotse"):
            notes.append(f"The {name} split joins {_listing(manifests, root)}.")
    return splits, notes


def _manifests_at(root: Path, options: ReadOptions) -> list[Manifest]:
    if options.layout is not None and options.layout not in READERS:
        raise EartuneError(
            f"There is no layout {options.layout!r}. "
            f"Set data.layout (--layout) to one of {', '.join(READERS)}."
        )
    if os.path.isfile(root):  # noqa: PTH113 (Path raises on names that are too long)
        return [Manifest(root, options.layout or layout_of_file(root, options))]
    if not os.path.isdir(root):  # noqa: PTH112
        raise EartuneError(f"There is no corpus at {root}: no such file or folder.")
    manifests = list(_walk(root, options))
    # Audio without any text is worth reporting only among audio that has its text beside it.
    stray = "sidecar" if any(manifest.layout == "sidecar" for manifest in manifests) else None
    manifests = [Manifest(m.path, m.layout or stray) for m in manifests if m.layout or stray]  # type: ignore[arg-type]
    if not manifests:
        raise EartuneError(
            f"Found no {options.layout or 'corpus'} in {root}. The layouts are {', '.join(READERS)}"
            " (see docs/corpora.md). Give the manifest's own path to learn why it is not read, or "
            "name its columns with data.columns.audio and data.columns.text (--column text=NAME)."
        )
    return manifests


def _walk(root: Path, options: ReadOptions) -> Iterator[Manifest]:
    visited: set[str] = set()
    bare_folders = 0
    for name, subfolders, files in os.walk(root, followlinks=True):
        folder, real = Path(name), os.path.realpath(name)
        if real in visited:
            subfolders.clear()
            continue
        visited.add(real)
        visible = sorted(file for file in files if not file.startswith("."))
        here = [Manifest(*found) for found in layouts_of_folder(folder, visible, options)]
        yield from here
        bare_folders = 0 if any(manifest.layout for manifest in here) else bare_folders + 1
        if bare_folders > MAX_BARE_FOLDERS:
            return
        below = [name for name in subfolders if not name.startswith((".", "__"))]
        if any(manifest.layout not in ("", *FOLDER_LAYOUTS) for manifest in here):
            # What lies below a manifest is its audio, unless it is a split not yet found.
            known = {_split_of(manifest.path.relative_to(root)) for manifest in here}
            below = [name for name in below if _split_of(Path(name)) not in (None, *known)]
        too_deep = len(folder.relative_to(root).parts) >= MAX_DEPTH
        subfolders[:] = [] if too_deep else sorted(below)


def _split_of(relative: Path) -> str | None:
    """By the innermost name that mentions one: train.tsv, dev-clean, cuts_test.jsonl.gz."""
    for part in reversed(relative.parts):
        for word in re.findall(r"[a-z]+", part.lower()):
            if word in SPLIT_OF_WORD:
                return SPLIT_OF_WORD[word]
    return None


def _refuse_rival_layouts(manifests: Sequence[Manifest]) -> None:
    """train.csv beside train.jsonl is most likely the same clips twice."""
    first_in: dict[Path, Manifest] = {}
    for manifest in manifests:
        folder = manifest.path if manifest.path.is_dir() else manifest.path.parent
        first = first_in.setdefault(folder, manifest)
        if first.layout != manifest.layout:
            raise EartuneError(
                f"{folder} can be read in two ways: as {first.layout} ({first.path.name}) or as "
                f"{manifest.layout} ({manifest.path.name}). Choose with data.layout (--layout), "
                "or give the manifest's own path."
            )


def _listing(manifests: Sequence[Manifest], root: Path, limit: int = 6) -> str:
    names = ", ".join(str(manifest.path.relative_to(root)) for manifest in manifests[:limit])
    return names if len(manifests) <= limit else f"{names} and {len(manifests) - limit} more"
