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
    for item in json_objects(path, options.encoding):
        if isinstance(item, Problem):
            yield item
            continue
        where, row = item
        keys = tuple(row)
        if keys not in matched:
            columns = match_columns(keys, options.columns)
            matched[keys] = columns, missing_column_message(keys, columns, options.columns)
        columns, missing = matched[keys]
        if missing:
            yield Problem(where, missing, usable=False)
        else:
            yield utterance_from_row(row, columns, where, locator.locate)


def json_objects(
    path: Path, encoding: str | None
) -> Iterator[tuple[str, dict[str, Any]] | Problem]:
    """Each object with its file and line, or a Problem in place of a bad one."""
    first_line = next((line.strip() for line in peek_lines(path, encoding) if line.strip()), "")
    assumed: list[Problem] = []
    if first_line.startswith("[") or first_line == "{":
        values = _document_values(read_text(path, encoding, assumed.append), path)
    else:
        values = _line_values(read_lines(path, encoding, assumed.append))
    for number, value in values:
        where = f"{path}:{number}"
        if isinstance(value, dict):
            yield where, value
        elif isinstance(value, Exception):
            yield Problem(where, f"not valid JSON ({_describe(value)})", usable=False)
        else:
            yield Problem(where, "not a JSON object such as {...}", usable=False)
    yield from assumed


def _line_values(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, object]]:
    for number, line in lines:
        if line := line.strip().removesuffix(","):
            try:
                yield number, _DECODER.decode(line)
            except (ValueError, RecursionError) as error:
                yield number, error


def _document_values(text: str, path: Path) -> Iterator[tuple[int, object]]:
    """The values of a JSON array, each with the line it starts on, which json.loads loses."""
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
