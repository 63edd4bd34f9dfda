"""NeMo's JSON Lines: an object per clip. An array of them, or SpeechBrain's by id, is read too."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from eartune.corpora.audio_paths import AudioLocator
from eartune.corpora.channels import with_channels
from eartune.corpora.columns import (
    OtherColumns,
    describe_columns,
    match_columns,
    missing_column_message,
)
from eartune.corpora.fields import utterance_from_row
from eartune.corpora.records import Problem, ReadOptions, Utterance
from eartune.corpora.text_files import peek_lines, read_lines, read_text
from eartune.errors import EartuneError

_DECODER = json.JSONDecoder(strict=False)  # people do paste tabs into strings
_BETWEEN_OBJECTS = re.compile(r"[\s,\[\]]*")

Row = dict[str, Any]


def read(path: Path, options: ReadOptions) -> Iterator[Utterance | Problem]:
    return with_channels(_clips_and_channels(path, options), options.log)


def _clips_and_channels(
    path: Path, options: ReadOptions
) -> Iterator[tuple[Utterance | Problem, object]]:
    locator = AudioLocator(path.parent, options.audio_root)
    matched: dict[tuple[str, ...], tuple[dict[str, str], str | None]] = {}

    def columns_of(row: Row) -> tuple[dict[str, str], str | None]:
        if (keys := tuple(row)) not in matched:
            columns = match_columns(keys, options.columns)
            matched[keys] = columns, missing_column_message(keys, columns, options.columns)
        return matched[keys]

    others: dict[int, OtherColumns] = {}  # for each set of columns that has given a clip
    for item in json_objects(path, options.encoding):
        if isinstance(item, Problem):
            yield item, None
            continue
        outer = columns_of(item[1])
        inside = [] if "audio" in outer[0] else _rows_inside(*item)
        for where, row in inside or [item]:
            columns, missing = columns_of(row) if inside else outer
            if isinstance(row.get(audio := columns.get("audio", "")), dict):
                columns, missing = columns_of(row := _with_nested_fields(row, audio))
            if missing:
                yield Problem(where, missing, usable=False), None
                continue
            if id(columns) not in others:
                others[id(columns)] = OtherColumns(row, columns)
                options.log.say(describe_columns(row, columns))
            channel = row[columns["channel"]] if "channel" in columns else None
            yield (
                utterance_from_row(row, columns, others[id(columns)], where, locator.locate),
                channel,
            )


def _rows_inside(where: str, outer: Row) -> list[tuple[str, Row]]:
    """The clips of `{"id": {...}, ...}`, or of `{"data": [{...}, ...]}`."""
    if all(isinstance(value, dict) for value in outer.values()):
        return [(f"{where}[{key}]", {"id": key} | row) for key, row in outer.items()]
    lists = {key: value for key, value in outer.items() if isinstance(value, list)}
    if len(lists) != 1:
        return []
    ((key, rows),) = lists.items()
    if not all(isinstance(row, dict) for row in rows):
        return []
    return [(f"{where}[{key} {number}]", row) for number, row in enumerate(rows, 1)]


def _with_nested_fields(row: Row, audio: str) -> Row:
    """Lift out what is said beside the path, as in `"audio": {"path": ..., "start": ...}`."""
    nested = row[audio]
    # SpeechBrain's {"file": ..., "start": ..., "stop": ...} counts samples.
    unit = "_sample" if "file" in nested else ""
    return row | {
        f"audio.{key}{unit if key in ('start', 'stop') else ''}": value
        for key, value in nested.items()
        if key not in ("path", "file")
    }


def json_objects(path: Path, encoding: str | None) -> Iterator[tuple[str, Row] | Problem]:
    """Each object with its file and line, or a Problem in place of a bad one."""
    lines = [line.strip() for line in peek_lines(path, encoding) if line.strip()]
    first_line = lines[0] if lines else ""
    is_keyed = re.match(r'\{\s*"[^"]*"\s*:\s*[{[]', first_line) and (
        len(lines) == 1 or first_line.count("{") > first_line.count("}")
    )
    assumed: list[Problem] = []
    if first_line.startswith("[") or first_line == "{" or is_keyed:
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
