"""NeMo's JSON Lines: an object per clip. An array of them, or SpeechBrain's by id, is read too.

eartune writes its own manifests in this layout. They refer to recordings, and copy no audio.
"""

import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from eartune.corpora.audio_paths import AudioLocator
from eartune.corpora.columns import match_columns
from eartune.corpora.layouts.rows import RowReader, with_channels
from eartune.corpora.records import Entry, Problem, ReadOptions, Utterance
from eartune.corpora.text_files import peek_lines, read_lines, read_text
from eartune.errors import EartuneError

_DECODER = json.JSONDecoder(strict=False)  # people do paste tabs into strings
_BETWEEN_OBJECTS = re.compile(r"[\s,\[\]]*")

Row = dict[str, Any]

CHANNEL_LETTERS: dict[int | None, str] = dict(enumerate("ABCD"))
LEFT_OUT_FILE = "left_out.jsonl"  # beside the manifests that `eartune align` writes


def read(path: Path, options: ReadOptions) -> Iterator[Entry]:
    return with_channels(_clips_and_channels(path, options), options.log)


def _clips_and_channels(path: Path, options: ReadOptions) -> Iterator[tuple[Entry, object]]:
    locator = AudioLocator(path.parent, options.audio_root)

    @functools.cache
    def reader_of(keys: tuple[str, ...]) -> RowReader:
        return RowReader(keys, match_columns(keys, options.columns), options)

    for item in json_objects(path, options.encoding):
        if isinstance(item, Problem):
            yield item, None
            continue
        inside = [] if "audio" in reader_of(tuple(item[1])).columns else _rows_inside(*item)
        for where, row in inside or [item]:
            reader = reader_of(tuple(row))
            if isinstance(row.get(audio := reader.columns.get("audio", "")), dict):
                row = _with_nested_fields(row, audio)
                reader = reader_of(tuple(row))
            if reader.missing:
                yield Problem(where, reader.missing, usable=False), None
            else:
                options.log.say(reader.description)
                yield reader.read(row, where, locator.locate)


def _rows_inside(where: str, outer: Row) -> list[tuple[str, Row]]:
    """Unpack the clips of `{"id": {...}, ...}`, or of `{"data": [{...}, ...]}`."""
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
    """Yield the values of a JSON array, each with its first line, which json.loads would lose."""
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


def manifest_row(clip: Utterance, **more: Any) -> Row:
    """A line of JSON Lines that reads back as the clip. An id that is empty is made on reading."""
    row = {
        "id": clip.id or None,
        "audio_filepath": str(Path(clip.audio).absolute()),
        "offset": round(clip.start, 3) if clip.is_segment else None,
        "duration": round(clip.duration, 3) or None,
        "text": clip.text,
        "speaker": clip.speaker,
        "language": clip.language,
        "channel": CHANNEL_LETTERS.get(clip.channel, clip.channel),
        "model_labelled": clip.model_labelled or None,
    }
    written = {key: value for key, value in row.items() if value is not None} | more
    return written | {name: value for name, value in clip.columns if name not in written}


def is_aligned(clip: Utterance) -> bool:
    """Whether `eartune align` kept it because a model heard its words."""
    columns = dict(clip.columns)
    manifest = clip.where.rpartition(":")[0]
    return "aligned" in columns or (
        "score" in columns and (Path(manifest).parent / LEFT_OUT_FILE).exists()
    )
