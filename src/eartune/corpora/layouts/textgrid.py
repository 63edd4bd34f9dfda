"""Praat TextGrids beside their recordings. An interval with text is a clip.

Both text formats are read as Praat reads them: as numbers and strings, with all else ignored.
praatio fails on exponents and on some labels, and doesn't notice that a file was cut short.
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from eartune.corpora.fields import BadValueError
from eartune.corpora.layouts.tiers import Annotation, Document, Tier, read_documents
from eartune.corpora.records import Entry, ReadOptions
from eartune.corpora.text_files import read_text
from eartune.errors import EartuneError

SUFFIX = ".textgrid"

_ADVICE = "open it in Praat, and choose Save as text file"
_TOKEN = re.compile(r'"((?:[^"]++|"")*+)"|(?<![^\s=])([-+]?\.?\d[\d.eE+-]*+)(?!\S)|\[[ \d]*\]|!.*')


def read(path: Path, options: ReadOptions) -> Iterator[Entry]:
    """`path` is a folder, or one TextGrid."""
    return read_documents(path, options, ".TextGrid", _parse)


def _parse(file: Path, options: ReadOptions) -> Document:
    try:
        values = _Values(read_text(file, options.encoding, options.log))
        if not values.string().startswith("ooTextFile") or values.string() != "TextGrid":
            raise ValueError
        values.skip_numbers(2)
        tiers = [_tier(values, file) for _ in range(int(values.number()))]
        if not values.are_used_up():
            raise BadValueError(f"it has more intervals or tiers than it counts; {_ADVICE}")
    except EartuneError as error:
        raise BadValueError(f"it can't be read ({error}); {_ADVICE}") from None
    except (ValueError, EOFError):
        raise BadValueError(f"it is no whole TextGrid in Praat's text format; {_ADVICE}") from None
    return Document(tiers)


def _tier(values: "_Values", file: Path) -> Tier:
    """Read the next tier. One of points gets no annotations."""
    annotations, done, count = [], 0, 0
    try:
        has_intervals, name = values.string() == "IntervalTier", values.string()
        values.skip_numbers(2)
        for done in range(count := int(values.number())):
            start = values.number()
            end, label = values.number() if has_intervals else None, values.string()
            if end is not None and label.strip():
                annotations.append(Annotation(start, end, label, f"{file}[{name}]:{done + 1}"))
    except EOFError:
        finding = f"it has {done} of its {count} intervals" if count else "it lacks a tier"
        raise BadValueError(f"it is truncated: {finding}") from None
    return Tier(name, annotations)


class _Values:
    """A TextGrid's strings and numbers, in turn. Taking one of the wrong kind is a ValueError."""

    def __init__(self, text: str) -> None:
        self._tokens = (match for match in _TOKEN.finditer(text) if match.lastindex)

    def string(self) -> str:
        return self._take(1).replace('""', '"')

    def number(self) -> float:
        if not math.isfinite(number := float(self._take(2))):
            raise ValueError
        return number

    def skip_numbers(self, count: int) -> None:
        for _ in range(count):
            self.number()

    def are_used_up(self) -> bool:
        return next(self._tokens, None) is None

    def _take(self, group: int) -> str:
        if (token := next(self._tokens, None)) is None:
            raise EOFError
        if token.lastindex != group:
            raise ValueError
        return token[group]
