"""Find the manifests under a folder, and tell which split each belongs to."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from eartune.console import printable_errors
from eartune.corpora.audio_paths import AUDIO_SUFFIXES
from eartune.corpora.cache import collector_paused
from eartune.corpora.detection import (
    UNTRANSCRIBED,
    Manifest,
    has_manifest_suffix,
    manifest_of_file,
    manifests_in,
)
from eartune.corpora.layouts import READERS, TREE_LAYOUTS
from eartune.corpora.records import ReadOptions
from eartune.corpora.split_column import divide_by_column, is_empty
from eartune.corpora.split_names import is_plain_name, may_name_a_person, split_of
from eartune.corpora.text_files import check_encoding_name
from eartune.corpora.unread_files import files_under, list_by_kind
from eartune.errors import EartuneError

SPLITS = ("train", "val", "test")
MAX_DEPTH = 6
MAX_BARE_FOLDERS = 20_000  # in a row: this is a home folder, not a corpus
COMMON_VOICE_REJECTS = ("invalidated.tsv", "other.tsv")


@printable_errors()
@collector_paused()
def find_splits(root: Path, options: ReadOptions) -> tuple[dict[str, list[Manifest]], list[str]]:
    """The manifests of train, val and test, and notes. What names no split is train."""
    everything = _manifests_at(root, options)
    found: dict[str | None, list[Manifest]] = {}
    notes: list[str] = []
    people = _folders_of_people(everything, root)
    notes += [
        f"{folder.relative_to(root)} is taken for a speaker's folder. If it is the validation "
        "split, name it with data.val."
        for folder in people
    ]
    for manifest in everything:
        name = _split_by_name(manifest.path, root, people) if root.is_dir() else None
        found.setdefault(name, []).append(manifest)
    if "eval" in found:  # it means whichever of the two is missing
        role = "val" if "test" in found and "val" not in found else "test"
        found.setdefault(role, []).extend(found.pop("eval"))
    unnamed = found.pop(None, [])
    accepted = [manifest for manifest in unnamed if manifest.path.name not in COMMON_VOICE_REJECTS]
    if "train" not in found and (accepted or not found):
        found["train"] = accepted or unnamed

    splits: dict[str, list[Manifest]] = {}
    for name in (name for name in SPLITS if name in found):
        manifests = _without_variations(_without_earlier_forms(found[name]))
        _refuse_rival_layouts(manifests)
        splits[name] = _with_speakers(manifests, people)
    used = {(manifest.path, manifest.layout) for each in splits.values() for manifest in each}
    if unused := [m for m in everything if (m.path, m.layout) not in used]:
        notes.append(f"Not read: {_listing(unused, root)}. To use one, give its own path.")

    for name in ("val", "test"):
        if name in splits and len(splits) > 1 and all(is_empty(m, options) for m in splits[name]):
            empty = _listing(splits.pop(name), root)
            notes.append(f"{empty} lists no clips, so the corpus has no {name} split.")
    if root.is_dir() or split_of(Path(root.name)) in (None, "train"):
        for manifest in splits.pop("train", []):
            for name, part in divide_by_column(manifest, options).items():
                splits.setdefault(name, []).append(part)
    for name, manifests in splits.items():
        if len(manifests) > 1 and manifests[0].layout not in (*TREE_LAYOUTS, "stm"):
            notes.append(f"The {name} split joins {_listing(manifests, root)}.")
    return {name: splits[name] for name in SPLITS if name in splits}, notes


def _folders_of_people(manifests: Sequence[Manifest], root: Path) -> list[Path]:
    """Those such as val_smith that lie among other speakers' folders, and beside no split."""
    siblings: dict[Path, set[str]] = defaultdict(set)
    for manifest in manifests if root.is_dir() else ():
        relative = manifest.path.relative_to(root)
        for folder in (relative, *relative.parents)[:-1] if manifest.layout in TREE_LAYOUTS else ():
            siblings[folder.parent].add(folder.name)
    people = []
    for parent, names in siblings.items():
        named = {name for name in names if split_of(Path(name))}
        is_inside_a_split = split_of(parent) is not None
        if all(map(may_name_a_person, named)) and (is_inside_a_split or len(names - named) > 1):
            people += [root / parent / name for name in sorted(named)]
    return people


def _split_by_name(path: Path, root: Path, people: Sequence[Path]) -> str | None:
    inside = (path, *path.parents)[: len(path.relative_to(root).parts)]
    return split_of(Path(*(each.name for each in reversed(inside) if each not in people)))


def _manifests_at(root: Path, options: ReadOptions) -> list[Manifest]:
    if options.layout is not None and options.layout not in READERS:
        raise EartuneError(
            f"There is no layout {options.layout!r}. "
            f"Set data.layout (--layout) to one of {', '.join(READERS)}."
        )
    check_encoding_name(options.encoding, root)
    # os.path, because Path raises for a name that is too long or a folder that is closed to us.
    if os.path.isfile(root):  # noqa: PTH113
        return [manifest_of_file(root, options)]
    if not os.path.isdir(root):  # noqa: PTH112
        raise EartuneError(f"There is no corpus at {root}: it is not a file or a folder.")
    found = list(_walk(root, options))
    layouts = {manifest.layout for manifest in found if not manifest.gives_way} - {UNTRANSCRIBED}
    if len(layouts) == 1 and layouts <= set(TREE_LAYOUTS):
        # Here a folder of audio without any text is a fault, and its reader will report it.
        (layout,) = layouts
        return [Manifest(m.path, layout) if m.layout == UNTRANSCRIBED else m for m in found]
    if transcribed := [manifest for manifest in found if manifest.layout != UNTRANSCRIBED]:
        return transcribed
    tables = [
        path
        for path in sorted([*root.glob("*"), *root.glob("*/metadata.*")])
        if has_manifest_suffix(path.name) and path.name[0] not in ".~" and path.is_file()
    ]
    if tables and options.layout is None and not tables[0].name.endswith(".json"):
        return [manifest_of_file(tables[0], options)]  # its reader will say what it lacks
    what = "audio, but no transcripts," if found else "no corpus"
    chosen = f" with the layout {options.layout}" if options.layout else ""
    others = [path for path in files_under(root) if not path.lower().endswith(AUDIO_SUFFIXES)]
    unknown = f" It can't read {list_by_kind(others, root)}." if found and others else ""
    raise EartuneError(
        f"Found {what} in {root}{chosen}.{unknown} The simplest corpus is a "
        "metadata.csv with the columns file_name and text; docs/corpora.md shows every layout "
        f"({', '.join(READERS)})."
    )


def _walk(root: Path, options: ReadOptions) -> Iterator[Manifest]:
    def refuse_unless_aside(error: OSError) -> None:
        path = Path(error.filename)
        if path == root or split_of(path.relative_to(root)):
            raise EartuneError(f"Cannot read {path}: {error.strerror}.")

    visited: set[str] = set()
    bare_folders = 0
    for name, subfolders, files in os.walk(root, onerror=refuse_unless_aside, followlinks=True):
        folder, real = Path(name), os.path.realpath(name)
        if real in visited:
            subfolders.clear()
            continue
        visited.add(real)
        here = manifests_in(folder, sorted(f for f in files if not f.startswith(".")), options)
        yield from here
        bare_folders = 0 if here else bare_folders + 1
        if bare_folders > MAX_BARE_FOLDERS:
            raise EartuneError(
                f"Gave up after {MAX_BARE_FOLDERS:,} folders under {root} that hold no corpus. "
                "Give the corpus's own folder."
            )
        below = [name for name in subfolders if not name.startswith((".", "__"))]
        if any(not (m.gives_way or m.layout in (UNTRANSCRIBED, *TREE_LAYOUTS)) for m in here):
            # What lies below a manifest is its audio, unless it is a split not yet found.
            known = {split_of(manifest.path.relative_to(root)) for manifest in here}
            below = [name for name in below if split_of(Path(name)) not in (None, *known)]
        too_deep = len(folder.relative_to(root).parts) >= MAX_DEPTH
        subfolders[:] = [] if too_deep else sorted(below)


def _without_earlier_forms(manifests: Sequence[Manifest]) -> Sequence[Manifest]:
    """Beside metadata.csv, metadata.xlsx is most likely what it was saved from."""
    return [manifest for manifest in manifests if not manifest.gives_way] or manifests


def _without_variations(manifests: Sequence[Manifest]) -> list[Manifest]:
    """Beside train.jsonl, train_small.jsonl is most likely a copy of part of it."""
    has_plain = {m.path.parent for m in manifests if is_plain_name(m.path.name)}
    return [
        manifest
        for manifest in manifests
        if manifest.layout in TREE_LAYOUTS
        or manifest.path.parent not in has_plain
        or is_plain_name(manifest.path.name)
    ]


def _refuse_rival_layouts(manifests: Sequence[Manifest]) -> None:
    """train.csv beside train.jsonl is most likely the same clips twice."""
    first_in: dict[Path, Manifest] = {}
    for manifest in manifests:
        folder = manifest.path if manifest.path.is_dir() else manifest.path.parent
        first = first_in.setdefault(folder, manifest)
        if first.layout != manifest.layout:
            raise EartuneError(
                f"{folder} can be read in two ways: as {first.layout} or as {manifest.layout}. "
                "Choose with data.layout (--layout), or give a manifest's own path."
            )


def _with_speakers(manifests: list[Manifest], people: Sequence[Path]) -> list[Manifest]:
    """Where transcripts lie beside the audio in several folders, the top ones are speakers."""
    if len(manifests) < 2 or any(manifest.layout != "sidecar" for manifest in manifests):
        return manifests
    top = os.path.commonpath([manifest.path for manifest in manifests])
    return [
        manifest._replace(speaker=_speaker_of(manifest.path.relative_to(top), Path(top), people))
        for manifest in manifests
    ]


def _speaker_of(relative: Path, top: Path, people: Sequence[Path]) -> str | None:
    for part in relative.parts:
        if (top := top / part) in people or split_of(Path(part)) is None:
            return part
    return None


def _listing(manifests: Sequence[Manifest], root: Path, limit: int = 6) -> str:
    def name(manifest: Manifest) -> str:
        path = manifest.path.relative_to(root) if root.is_dir() else manifest.path
        is_annotations = manifest.layout in ("textgrid", "elan")
        return f"the {manifest.layout} files in {path}" if is_annotations else str(path)

    names = ", ".join(map(name, manifests[:limit]))
    return names if len(manifests) <= limit else f"{names} and {len(manifests) - limit} more"
