"""A table whose rows name their splits, divided into a manifest for each."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePath

from eartune.corpora.columns import IGNORE_COLUMN
from eartune.corpora.detection import Manifest
from eartune.corpora.fields import shorten
from eartune.corpora.layouts import READERS, TABLE_LAYOUTS
from eartune.corpora.records import BadRow, Problem, ReadingLog, ReadOptions, Utterance
from eartune.corpora.split_names import split_of
from eartune.errors import EartuneError

HOW_TO_IGNORE = "data.columns.split=none (--column split=none) ignores that column"


def divide_by_column(manifest: Manifest, options: ReadOptions) -> dict[str, Manifest]:
    """By split. A manifest with no such column is all training clips, and is not read here."""
    if manifest.layout not in TABLE_LAYOUTS or not _has_split_column(manifest, options):
        return {"train": manifest}
    log = ReadingLog()
    items = list(READERS[manifest.layout](manifest.path, replace(options, log=log)))
    if not items:
        return {"train": manifest}
    counts = Counter(item.split or "" for item in items if isinstance(item, Utterance | BadRow))
    role_of = _roles(counts)
    parts: dict[str | None, list[Utterance | Problem]] = defaultdict(list)
    first = next((name for name in ("train", "val", "test") if name in role_of.values()), "train")
    for item in items:
        role = role_of[item.split or ""] if isinstance(item, Utterance | BadRow) else first
        parts[role].append(item)

    if strange := [value for value in counts if value and not split_of(PurePath(value))]:
        fate = "left out" if role_of[strange[0]] is None else "trained on"
        doubt = (
            f"the split {shorten(strange[0])} is not train, dev or test, so its rows are {fate}; "
            f"{HOW_TO_IGNORE}"
        )
        parts[first].append(Problem(str(manifest.path), doubt, usable=True))
    if left_out := parts.pop(None, None):
        log.say(f"Rows left out because they are in no split: {len(left_out):,}.")
    return {
        name: manifest._replace(rows=rows, reading=list(log.statements))
        for name, rows in parts.items()
        if name
    }


def is_empty(manifest: Manifest, options: ReadOptions) -> bool:
    """Whether it is a table with no rows, as the dev.tsv of a small Common Voice language is."""
    if manifest.layout not in TABLE_LAYOUTS:
        return False
    with suppress(EartuneError):  # it is raised again when the split is read
        return next(READERS[manifest.layout](manifest.path, _for_a_peek(options)), None) is None
    return False


def _has_split_column(manifest: Manifest, options: ReadOptions) -> bool:
    if manifest.layout == "workbook":  # whose later sheets may have one
        return (options.columns or {}).get("split") != IGNORE_COLUMN
    with suppress(EartuneError):
        for item in READERS[manifest.layout](manifest.path, _for_a_peek(options)):
            if isinstance(item, Utterance):
                return item.split is not None
    return False


def _for_a_peek(options: ReadOptions) -> ReadOptions:
    """With a column of channels, a reader would read every row before it gave the first."""
    columns = {**(options.columns or {}), "channel": IGNORE_COLUMN}
    return replace(options, columns=columns, log=ReadingLog())


def _roles(values: Counter[str]) -> dict[str, str | None]:
    """Each value's split. What names none trains, unless other rows are marked for training."""
    roles = {value: split_of(PurePath(value)) for value in values}
    named = set(roles.values())
    # As in the names of files, eval means whichever of the two is missing.
    meanings = {"eval": "val" if "test" in named and "val" not in named else "test"}
    otherwise = None if "train" in named else "train"
    return {value: meanings.get(role, role) if role else otherwise for value, role in roles.items()}
