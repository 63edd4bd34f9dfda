"""A file of the user's terms: a word or a phrase on each line."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from eartune.corpora.text_files import read_lines
from eartune.errors import EartuneError

MAX_TERMS = 10_000
MAX_TERM_CHARACTERS = 100

Terms: TypeAlias = str | os.PathLike[str] | Sequence[str] | None  # a file, or the terms themselves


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
