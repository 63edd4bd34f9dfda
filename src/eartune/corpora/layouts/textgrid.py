"""Praat TextGrids beside their recordings. An interval with text is a clip."""

import re
from collections.abc import Iterator
from pathlib import Path

from praatio.utilities.errors import PraatioException
from praatio.utilities.textgrid_io import parseTextgridStr

from eartune.corpora.fields import BadValueError
from eartune.corpora.layouts.tiers import Annotation, Document, Tier, read_documents
from eartune.corpora.records import Entry, Problem, ReadOptions
from eartune.corpora.text_files import read_text
from eartune.errors import EartuneError

_ADVICE = "open it in Praat, and choose Save as text file"


def read(path: Path, options: ReadOptions) -> Iterator[Entry]:
    """`path` is a folder, or one TextGrid."""

    def parse(file: Path, problems: list[Problem]) -> Document:
        try:
            return _parse(read_text(file, options.encoding, problems.append), file)
        except EartuneError as error:
            raise BadValueError(f"it can't be read ({error}); {_ADVICE}") from None

    return read_documents(path, options, ".TextGrid", parse)


def _parse(text: str, file: Path) -> Document:
    # Praat skips blank lines, but praatio counts on the one below the header, and on no other.
    lines = [line.rstrip() for line in text.split("\n") if line.strip()]
    try:
        tidied = "\n".join([*lines[:2], "", *lines[2:], ""])
        grid = parseTextgridStr(tidied, includeEmptyIntervals=True)
        interval_tiers = [tier for tier in grid["tiers"] if tier["class"] == "IntervalTier"]
        tiers = []
        for tier in interval_tiers:
            annotations = [
                Annotation(float(start), float(end), label, f"{file}[{tier['name']}]:{number}")
                for number, (start, end, label) in enumerate(tier["entries"], 1)
                if label.strip()
            ]
            tiers.append(Tier(tier["name"], annotations))
    except (PraatioException, ValueError, LookupError, TypeError, AttributeError):
        raise BadValueError(f"it is no TextGrid in Praat's text format; {_ADVICE}") from None
    stated = sum(map(int, re.findall(r"^[ \t]*intervals: size = (\d{1,9})", text, re.MULTILINE)))
    if (found := sum(len(tier["entries"]) for tier in interval_tiers)) < stated:
        raise BadValueError(f"it is truncated: it has {found} of its {stated} intervals")
    return Document(tiers)
