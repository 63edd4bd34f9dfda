"""Leaving out the clips that a file of ids names."""

import logging
from dataclasses import replace
from pathlib import Path

from eartune.corpora.records import Corpus
from eartune.corpora.text_files import read_lines
from eartune.errors import EartuneError

log = logging.getLogger(__name__)


def without_excluded(corpus: Corpus, path: Path, encoding: str | None) -> Corpus:
    """`path` has an id on each line. Blank lines, and those that begin with #, are skipped."""
    try:
        lines = {line.strip(): number for number, line in read_lines(path.expanduser(), encoding)}
    except EartuneError as error:
        raise EartuneError(f"data.exclude={path}: {error}") from None
    known = {clip.id for split in corpus.splits for clip in split.utterances}
    ids = {line for line in lines if line and not line.startswith("#")}
    notes = list(corpus.notes)
    if unknown := sorted(ids - known, key=lines.__getitem__):
        place = f"{path}:{lines[unknown[0]]}: {unknown[0][:80]!r} is no usable clip's id"
        if len(unknown) == len(ids):
            raise EartuneError(
                f"{place}, nor is any other line. `eartune check --list` shows the ids."
            )
        log.warning(f"{place}; {len(unknown):,} of the file's {len(ids):,} lines exclude nothing.")
    splits, excluded = {}, {}
    for role in ("train", "val", "test"):
        if split := getattr(corpus, role):
            kept = [clip for clip in split.utterances if clip.id not in ids]
            if not kept:
                raise EartuneError(f"data.exclude={path} leaves no clip of the {role} split.")
            splits[role] = replace(split, utterances=kept)
            if count := len(split.utterances) - len(kept):
                excluded[role] = count
                notes.append(f"data.exclude leaves out {count:,} of the {role} clips.")
    return Corpus(splits.get("train"), splits.get("val"), splits.get("test"), notes, excluded)


def exclusion_warning(excluded: dict[str, int]) -> str | None:
    """What to say of a run that was scored without some clips. `excluded` counts them by split."""
    counts = [f"{excluded[role]:,} {role}" for role in ("val", "test") if excluded.get(role)]
    if not counts:
        return None
    return (
        f"data.exclude left out {' and '.join(counts)} clips, so the scores don't compare with "
        "those on the whole corpus."
    )
