"""NeMo's JSON Lines: an object per clip. A JSON array of such objects is read too."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from eartune.corpora.audio_paths import AudioLocator
from eartune.corpora.fields import match_columns, missing_column_message, utterance_from_row
from eartune.corpora.records import Problem, ReadOptions, Utterance
from eartune.corpora.text_files import peek_lines, read_lines, read_text
from eartune.errors import EartuneError

_DECODER = json.JSONDecoder(strict=False)  # people do paste tabs into strings
_BETWEEN_OBJECTS = re.compile(r"[\s,\[\]]*")


def read(path: Path, options: ReadOptions) -> Iterator[Utterance | Problem]:
    locator = AudioLocator(path.parent, options.audio_root)
    matched: dict[tuple[str, ...], tuple[dict[str, str], str | None]] = {}
    for where, row in json_objects(path):
        if isinstance(row, str):
            yield Problem(where, row, usable=False)
            continue
        keys = tuple(row)
        if keys not in matched:
            columns = match_columns(keys, options.columns)
            matched[keys] = columns, missing_column_message(keys, columns, options.columns)
        columns, missing = matched[keys]
        if missing:
            yield Problem(where, missing, usable=False)
        else:
            yield utterance_from_row(row, columns, where, locator.locate)


def json_objects(path: Path) -> Iterator[tuple[str, dict[str, Any] | str]]:
    """Each object with its file and line; in place of a bad one, what is wrong with it."""
    first_line = next((line.strip() for line in peek_lines(path) if line.strip()), "")
    is_document = first_line.startswith("[") or first_line == "{"
    name = str(path)
    for number, value in _document_values(path) if is_document else _line_values(path):
        if isinstance(value, dict):
            yield f"{name}:{number}", value
        elif isinstance(value, Exception):
            yield f"{name}:{number}", f"not valid JSON ({_describe(value)})"
        else:
            yield f"{name}:{number}", "not a JSON object such as {...}"


def _line_values(path: Path) -> Iterator[tuple[int, object]]:
    for number, line in read_lines(path):
        if line := line.strip().removesuffix(","):
            try:
                yield number, _DECODER.decode(line)
            except (ValueError, RecursionError) as error:
                yield number, error


def _document_values(path: Path) -> Iterator[tuple[int, object]]:
    text = read_text(path)
    number, counted_to, end = 1, 0, 0
    while (gap := _BETWEEN_OBJECTS.match(text, end)) and (start := gap.end()) < len(text):
        number += text.count("\n", counted_to, start)
        counted_to = start
        try:
            value, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            line = getattr(error, "lineno", number)
            raise EartuneError(f"{path}:{line}: not valid JSON ({_describe(error)}).") from None
        yield number, value


def _describe(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg.removesuffix(' at')} at column {error.colno}"
    return "nested too deeply, or a number is too long"
