"""The user's lists, with an item on each line: clips to exclude, and terms to favour."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from eartune.corpora.records import Corpus
from eartune.corpora.text_files import read_lines
from eartune.errors import EartuneError

log = logging.getLogger(__name__)


MAX_TERMS = 10_000
MAX_TERM_CHARACTERS = 100

Terms: TypeAlias = str | os.PathLike[str] | Sequence[str] | None  # a file, or the terms themselves


def read_excluded(
    corpus: Corpus, path: Path, encoding: str | None, from_every_split: bool = False
) -> dict[str, set[str]]:
    """The ids to leave out of each split.

    `path` has an id on each line, or `SPLIT/id`. Blank lines, and those that begin with #, are
    skipped. A bare id that several splits have is refused, unless it is meant `from_every_split`.
    """
    try:
        lines = {line.strip(): number for number, line in read_lines(path.expanduser(), encoding)}
    except EartuneError as error:
        raise EartuneError(f"data.exclude={path}: {error}") from None
    lines = {line: number for line, number in lines.items() if line and not line.startswith("#")}
    known = {s.name: {*s.unusable, *(clip.id for clip in s.utterances)} for s in corpus.splits}

    excluded: dict[str, set[str]] = {name: set() for name in known}
    unknown = []
    for line, number in lines.items():
        named_split, _, rest = line.partition("/")
        splits = [name for name, ids in known.items() if line in ids]
        if len(splits) > 1 and not from_every_split:
            raise EartuneError(
                f"{path}:{number}: {line[:80]!r} is the id of a clip in each of "
                f"{' and '.join(splits)}. Say which, as in {splits[0]}/{line[:80]}."
            )
        for name in splits:
            excluded[name].add(line)
        if not splits and rest in known.get(named_split, ()):
            excluded[named_split].add(rest)
        elif not splits:
            unknown.append(line)
    if unknown:
        place = f"{path}:{lines[unknown[0]]}: {unknown[0][:80]!r} is no usable clip's id"
        if len(unknown) == len(lines):
            raise EartuneError(
                f"{place}, nor is any other line. `eartune check --list` shows the ids."
            )
        log.warning(f"{place}; {len(unknown):,} of the {len(lines):,} lines exclude nothing.")
    return excluded


def exclusion_warning(excluded: Mapping[str, int]) -> str | None:
    """What to say of a run that was scored without some clips. `excluded` counts them by split."""
    counts = [f"{excluded[role]:,} {role}" for role in ("val", "test") if excluded.get(role)]
    if not counts:
        return None
    return (
        f"data.exclude or data.skip_unusable left out {' and '.join(counts)} clips, so the scores "
        "don't compare with those on the whole corpus."
    )


def read_terms(given: Terms, encoding: str | None = None) -> list[str]:
    """Blank lines, and those that begin with #, are skipped."""
    if given is None:
        return []
    if isinstance(given, str | os.PathLike):
        name, lines = os.fspath(given), read_lines(Path(given).expanduser(), encoding)
    else:
        name, lines = "terms", enumerate(given, 1)
    terms: dict[str, None] = {}
    for number, line in lines:
        if len(term := " ".join(line.split())) > MAX_TERM_CHARACTERS:
            raise EartuneError(
                f"{name}:{number}: a term is over the limit of {MAX_TERM_CHARACTERS} characters. "
                "Put one word or phrase on each line."
            )
        if term and not term.startswith("#"):
            terms[term] = None
        if len(terms) > MAX_TERMS:
            raise EartuneError(f"{name} is over the limit of {MAX_TERMS:,} terms. Keep the rarest.")
    if not terms and isinstance(given, str | os.PathLike):
        raise EartuneError(f"{name} holds no terms. Put a word or a phrase on each line.")
    return list(terms)
