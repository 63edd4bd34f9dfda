"""Find a corpus's splits, by the names of its files and folders, by a column or by its paths."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath

from eartune.console import printable_errors
from eartune.corpora.cache import collector_paused
from eartune.corpora.columns import IGNORE_COLUMN
from eartune.corpora.detection import Manifest, find_manifests
from eartune.corpora.fields import shorten
from eartune.corpora.layouts import READERS, TREE_LAYOUTS
from eartune.corpora.records import BadRow, Entry, ReadingLog, ReadOptions, Utterance
from eartune.corpora.split_names import is_plain_name, may_name_a_person, meaning_of_eval, split_of
from eartune.errors import EartuneError

SPLITS = ("train", "val", "test")
COMMON_VOICE_REJECTS = ("invalidated.tsv", "other.tsv")


@printable_errors()
@collector_paused()
def find_splits(
    root: Path, options: ReadOptions, by_paths: bool = True
) -> tuple[dict[str, list[Manifest]], list[str]]:
    """The manifests of train, val and test, and notes. What names no split is train.

    With `by_paths`, a manifest that names none is divided by the splits in its audio's paths.
    """
    everything = find_manifests(root, options)
    found: dict[str | None, list[Manifest]] = {}
    people = _folders_of_people(everything, root)
    notes = [
        f"{folder.relative_to(root)} is taken for a speaker's folder. If it is the validation "
        "split, name it with data.val."
        for folder in people
    ]
    for manifest in everything:
        name = _split_by_name(manifest.path, root, people) if root.is_dir() else None
        found.setdefault(name, []).append(manifest)
    if "eval" in found:
        found.setdefault(meaning_of_eval(found), []).extend(found.pop("eval"))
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
        if name in splits and len(splits) > 1 and all(_is_empty(m, options) for m in splits[name]):
            empty = _listing(splits.pop(name), root)
            notes.append(f"{empty} lists no clips, so the corpus has no {name} split.")
    if root.is_dir() or split_of(Path(root.name)) in (None, "train"):
        for manifest in splits.pop("train", []):
            is_named = split_of(manifest.path.relative_to(root if root.is_dir() else root.parent))
            for name, part in _divide(manifest, options, by_paths and not is_named).items():
                splits.setdefault(name, []).append(part)
    for name, manifests in splits.items():
        if len(manifests) > 1 and manifests[0].layout not in (*TREE_LAYOUTS, "stm"):
            notes.append(f"The {name} split joins {_listing(manifests, root)}.")
    return {name: splits[name] for name in SPLITS if name in splits}, notes


def _folders_of_people(manifests: Sequence[Manifest], root: Path) -> list[Path]:
    """Find folders such as val_smith that lie among speakers' folders, and beside no split."""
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
        is_annotations = READERS[manifest.layout].is_annotations
        return f"the {manifest.layout} files in {path}" if is_annotations else str(path)

    names = ", ".join(map(name, manifests[:limit]))
    return names if len(manifests) <= limit else f"{names} and {len(manifests) - limit} more"


def _divide(manifest: Manifest, options: ReadOptions, by_paths: bool) -> dict[str, Manifest]:
    """Divide a table by its column of splits, or else by the splits that its paths name."""
    is_ignored = (options.columns or {}).get("split") == IGNORE_COLUMN
    may_divide = READERS[manifest.layout].is_table and not is_ignored
    if not (may_divide and (by_paths or _has_split_column(manifest, options))):
        return {"train": manifest}
    log = ReadingLog()
    items = list(manifest.read(replace(options, log=log)))
    written = [item.split if isinstance(item, Utterance | BadRow) else None for item in items]
    if any(written):
        roles = _roles_by_column(items, written, log)
    else:
        roles = _roles_by_path(items, log) if by_paths else ["train"] * len(items)
    parts: dict[str | None, list[Entry]] = defaultdict(list)
    for role, item in zip(roles, items, strict=True):
        parts[role].append(item)
    divided = {name: manifest._replace(rows=rows, log=log) for name, rows in parts.items() if name}
    return divided or {"train": manifest}


def _roles_by_column(
    items: Sequence[Entry], written: Sequence[str | None], log: ReadingLog
) -> list[str | None]:
    """Give each row its split. One that names none trains, unless other rows are marked train."""
    counts = Counter(value or "" for value in written)
    role_of = {value: split_of(PurePath(value)) for value in counts}
    named = set(role_of.values())
    if "train" not in named and (strange := next((v for v in counts if v and not role_of[v]), "")):
        raise EartuneError(
            f"{items[written.index(strange)].where}: the split {shorten(strange)} is not train, "
            "dev or test. Write one of those; or, to ignore that column, set "
            "data.columns.split=none (--column split=none)."
        )
    for value, role in role_of.items():
        if role == "eval":
            role_of[value] = meaning_of_eval(named)
        elif role is None and "train" not in named:
            role_of[value] = "train"
    first = next(name for name in SPLITS if name in role_of.values())
    roles = [
        role_of[value or ""] if isinstance(item, Utterance | BadRow) else first
        for item, value in zip(items, written, strict=True)
    ]
    for name, count in Counter(v for v, r in zip(written, roles, strict=True) if not r).items():
        marked = f"whose split is {shorten(name)}" if name else "that name no split"
        log.left_out[f"rows {marked}"] += count
    return roles


def _roles_by_path(items: Sequence[Entry], log: ReadingLog) -> list[str | None]:
    """Give each row the split that its audio's folders name, or else that all files' names do.

    Only the part in which the paths differ counts, and a row that names none trains.
    """
    paths = [
        item.audio if isinstance(item, Utterance) and not item.source else "" for item in items
    ]
    folders = {path.rpartition("/")[0] for path in paths if path}
    top = min(folders, default="")
    while top and not all(f"{folder}/".startswith(f"{top}/") for folder in folders):
        top = top.rpartition("/")[0]
    role_of = {}
    for folder in folders:
        names = folder[len(top) :].split("/")
        role_of[folder] = split_of(PurePath(*(n for n in names if not may_name_a_person(n))))
    roles = [role_of.get(path.rpartition("/")[0]) for path in paths]
    if not any(roles) and all(split_of(PurePath(PurePath(path).name)) for path in paths if path):
        roles = [split_of(PurePath(path)) for path in paths]
        roles = roles if "train" in roles else [None] * len(paths)
    if not (named := set(roles)) - {None, "train"}:
        return ["train"] * len(items)
    log.say(
        "The splits are those that the audio's paths name; data.columns.split=none "
        "(--column split=none) ignores them."
    )
    meanings: dict[str | None, str] = {"eval": meaning_of_eval(named), None: "train"}
    return [meanings.get(role, role) for role in roles]


def _is_empty(manifest: Manifest, options: ReadOptions) -> bool:
    """Tell whether it is a table with no rows, as a small Common Voice language's dev.tsv is."""
    if not READERS[manifest.layout].is_table:
        return False
    with suppress(EartuneError):  # it is raised again when the split is read
        return next(_peek(manifest, options), None) is None
    return False


def _has_split_column(manifest: Manifest, options: ReadOptions) -> bool:
    if manifest.layout == "workbook":  # whose later sheets may have one
        return True
    with suppress(EartuneError):
        for item in _peek(manifest, options):
            if isinstance(item, Utterance):
                return item.split is not None
    return False


def _peek(manifest: Manifest, options: ReadOptions) -> Iterator[Entry]:
    """Read without channels, which would make a reader read every row before it gave the first."""
    columns = {**(options.columns or {}), "channel": IGNORE_COLUMN}
    return manifest.read(replace(options, columns=columns, log=ReadingLog()))
