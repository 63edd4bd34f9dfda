"""From objects that hold others to clips: a recording's segments, or a whole corpus in one.

A segment takes from what holds it the audio, the speaker, the language, the channel and the split.
"""

import ast
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from eartune.corpora.columns import column_key, match_columns
from eartune.corpora.fields import BadValueError, shorten
from eartune.corpora.layouts.rows import RowReader
from eartune.corpora.records import Entry, Problem, ReadOptions
from eartune.corpora.split_names import split_of

Row = dict[str, Any]

MAX_DEPTH = 6
INHERITED_FIELDS = ("audio", "speaker", "language", "channel", "split", "model_labelled")
# These are read even beside a transcript of the whole. Any other list is read only without one.
SEGMENT_KEYS = ("segments", "chunks", "utterances", "annotations", "result")
_NOT_SEGMENTS = ("words", "wordsegments", "tokens", "predictions", "drafts")
_WRAPPERS = ("data", "value")  # Label Studio's, round a task's audio and a region's text
_CONTAINERS = frozenset((list, dict))


class RepeatedKeys(dict[str, Any]):
    """A JSON object that has a key twice, of which a plain dict would keep only the last."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def json_object(pairs: list[tuple[str, Any]]) -> Row:
    row = dict(pairs)
    return row if len(row) == len(pairs) else RepeatedKeys(pairs)


def repeated_key(row: Row) -> str | None:
    """Say what is wrong with an object that has a key twice."""
    if not isinstance(row, RepeatedKeys):
        return None
    seen: set[str] = set()
    key = next(key for key, _ in row.pairs if key in seen or seen.add(key))  # type: ignore[func-returns-value]
    return f"it has the key {shorten(key)} twice; delete one"


def is_segment_key(name: str) -> bool:
    return column_key(name) in SEGMENT_KEYS


def parse_cell(cell: str) -> Any:
    """Return the list that a table's cell holds as JSON, or as pandas writes it; else the cell."""
    if (written := cell.strip()).startswith("["):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                value = parse(written)
                if isinstance(value, list) and all(isinstance(v, str | dict) for v in value):
                    return json.loads(json.dumps(value))  # so that every key is a string
    return cell


class ObjectReader:
    """Reads objects with any keys. Each is a clip, or holds clips."""

    def __init__(self, options: ReadOptions, locate: Callable[[str], str]) -> None:
        self._options, self._locate = options, locate
        self._reader_of = functools.lru_cache(maxsize=1024)(self._new_reader)

    def read(
        self, row: Row, where: str, inherited: Mapping[str, tuple[str, Any]] = {}, depth: int = 0
    ) -> Iterator[tuple[Entry, object]]:
        """Yield each clip and its written channel. `inherited` gives a field its key and value.

        The lists that it reads are emptied, since a million clips held twice are too many.
        """
        try:
            parts = None
            if type(row) is not dict or not _CONTAINERS.isdisjoint(map(type, row.values())):
                row, parts = self._unpack(row, depth)
        except BadValueError as error:
            yield Problem(where, str(error), usable=False), None
            return
        reader = self._reader_of(tuple(row))
        if parts is not None:
            own = dict(reader.own_columns)
            if "id" in own and "audio" not in inherited:
                own.setdefault("audio", own["id"])
            fields = (f for f in INHERITED_FIELDS if f in own and row[own[f]] is not None)
            handed = {**inherited, **{f: (self._key_for(f), row[own[f]]) for f in fields}}
            for place, part in parts:
                yield from self.read(part, f"{where}[{place}]", handed, depth + 1)
            return
        if inherited:
            lacking = inherited.keys() - reader.own_columns.keys()
            row = dict(pair for field, pair in inherited.items() if field in lacking) | row
            reader = self._reader_of(tuple(row))
        if reader.missing:
            yield Problem(where, reader.missing, usable=False), None
        else:
            self._options.log.say(reader.description)
            yield reader.read(row, where, self._locate)

    def _new_reader(self, keys: tuple[str, ...]) -> RowReader:
        return RowReader(keys, match_columns(keys, self._options), self._options)

    def _key_for(self, field: str) -> str:
        return (self._options.columns or {}).get(field) or field

    def _unpack(self, row: Row, depth: int) -> tuple[Row, Iterable[tuple[str, Row]] | None]:
        """Return the row with what it wraps lifted out, and its parts if it has any."""
        if depth > MAX_DEPTH:
            raise BadValueError(f"it is nested over the limit of {MAX_DEPTH} levels")
        is_keyed = all(isinstance(value, dict) for value in row.values())
        if is_keyed and "audio" not in self._reader_of(tuple(row)).own_columns:
            pairs = row.pairs if isinstance(row, RepeatedKeys) else row.items()
            return {}, ((key, _with_id(key, value)) for key, value in pairs)
        if problem := repeated_key(row):
            raise BadValueError(problem)
        row = self._lifted(row)
        columns = self._reader_of(tuple(row)).own_columns
        text_key = columns.get("text", "")
        text = row.get(text_key)
        lists = {
            key: value
            for key, value in row.items()
            if _holds_objects(value) and column_key(key) not in _NOT_SEGMENTS
        }
        regions = next((value for value in lists.values() if _is_region(value[0])), None)
        if regions and isinstance(text, str | list) and text_key not in lists:
            return row, _with_texts(regions, text, text_key)
        if isinstance(text, list) and len(text) == 1 and isinstance(text[0], str):
            return row | {text_key: text[0]}, None
        key = next((key for key in lists if is_segment_key(key)), None)
        is_cut = bool(row.get(columns.get("start", "")))
        if isinstance(text, str):
            inner = self._reader_of(tuple(lists[key][0])).own_columns if key else {}
            has_times = key and ("start" in inner or "timestamp" in lists[key][0])
            if not (key and has_times and "text" in inner) or is_cut:
                return row, None
        if key is None and (splits := [key for key in lists if split_of(PurePath(key))]):
            return row, (
                (place, {"split": key} | part)
                for key in splits
                for place, part in _numbered(key, lists[key])
            )
        key = key or next(iter(sorted(lists, key=lambda key: -self._fields_in(lists[key]))), None)
        if key and is_cut:
            raise BadValueError("it has a start and segments too; count their times from 0 s")
        if key == "annotations":
            lists[key] = [each for each in lists[key] if not each.get("was_cancelled")] or [{}]
        if key == "result":
            lists[key] = _merged_by_id(lists[key])
        return row, _numbered(key, lists[key]) if key else None

    def _fields_in(self, parts: list[Row]) -> int:
        """Rate a list as the one that holds the clips."""
        first = parts[0]
        holds_more = any(map(_holds_objects, first.values()))
        return (
            len({"audio", "text"} & self._reader_of(tuple(first)).own_columns.keys()) + holds_more
        )

    def _lifted(self, row: Row) -> Row:
        """Lift out the fields that tools write a level down, such as the times inside `audio`."""
        for key in _WRAPPERS:
            if isinstance(inner := row.get(key), dict):
                row = inner | row
        if _is_region(row) and row.get("channel") == 0:
            del row["channel"]  # which Label Studio writes even where it played them all
        if isinstance(offsets := row.get("offsets"), dict):  # whisper.cpp's
            row = {"start_ms": offsets.get("from"), "end_ms": offsets.get("to")} | row
        if isinstance(times := row.get("timestamp"), list) and len(times) == 2:  # transformers'
            row = {"start": times[0], "end": times[1]} | row
        audio = self._reader_of(tuple(row)).own_columns.get("audio", "")
        if isinstance(nested := row.get(audio), dict):
            # SpeechBrain's {"file": ..., "start": ..., "stop": ...} counts samples.
            unit = "_sample" if "file" in nested else ""
            row = row | {
                f"audio.{key}{unit if key in ('start', 'stop') else ''}": value
                for key, value in nested.items()
                if key not in ("path", "file")
            }
        return row


def _holds_objects(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, dict) for v in value)


def _is_region(row: Row) -> bool:
    """Tell whether Label Studio wrote it for a stretch of the recording."""
    return "start" in row and "end" in row and ("labels" in row or "original_length" in row)


def _with_id(key: str, row: Row) -> Row:
    row.setdefault("id", key)
    return row


def _numbered(key: str, parts: list[Row]) -> Iterator[tuple[str, Row]]:
    parts.reverse()
    for number in range(1, len(parts) + 1):
        part = parts.pop()
        if is_segment_key(key) and type(part.get("id")) is int:
            del part["id"]  # which counts from 0 again in each recording
        yield f"{key} {number}", part


def _with_texts(regions: list[Row], text: str | list[Any], key: str) -> Iterator[tuple[str, Row]]:
    """Pair Label Studio's regions with their transcripts, which its tables list apart."""
    texts = text if isinstance(text, list) else [text]
    if len(texts) != len(regions):
        raise BadValueError(
            f"it has {len(regions)} regions but {len(texts)} transcripts; export it as JSON, "
            "which says which belong together"
        )
    return _numbered("region", [each | {key: t} for each, t in zip(regions, texts, strict=True)])


def _merged_by_id(results: list[Row]) -> list[Row]:
    """Label Studio gives a region's label and its text as two results with one id."""
    regions: dict[object, Row] = {}
    for number, result in enumerate(results):
        if not isinstance(value := result.get("value", result), dict) or "from_id" in result:
            continue  # a relation between two regions
        # Those without times, such as a choice of accent, are all about the whole recording.
        key = str(result.get("id", number)) if "start" in value or value is result else None
        regions.setdefault(key, {"original_length": None}).update(value)
    if len(regions) > 1 and "text" not in regions.get(None, {"text": ""}):
        del regions[None]
    return list(regions.values()) or [{}]
