"""JSON Lines as NeMo and WeNet write them, an object per clip; or JSON with clips nested in it.

eartune writes its own manifests in this layout. They refer to recordings, and copy no audio.
"""

import functools
import json
import re
from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path
from typing import Any

from eartune.corpora.audio_paths import AudioLocator
from eartune.corpora.columns import match_columns
from eartune.corpora.layouts.nesting import ObjectReader, Row, json_object
from eartune.corpora.layouts.rows import with_channels
from eartune.corpora.records import Embedded, Entry, Problem, ReadOptions, Utterance
from eartune.corpora.text_files import peek_lines, read_lines, read_text
from eartune.errors import EartuneError

# Not strict, since people do paste tabs into strings.
_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=json_object)
_BETWEEN_OBJECTS = re.compile(r"[\s,\[\]]*")
_KEY = re.compile(r'"([^"\\]{1,60})"\s*:')

CHANNEL_LETTERS: dict[int | None, str] = dict(enumerate("ABCD"))
LEFT_OUT_FILE = "left_out.jsonl"  # beside the manifests that `eartune align` writes


def read(path: Path, options: ReadOptions) -> Iterator[Entry]:
    return read_objects(path, options, ObjectReader(options, AudioLocator(path, options).locate))


def read_objects(
    path: Path, options: ReadOptions, reader: ObjectReader, recording: Path | None = None
) -> Iterator[Entry]:
    """The clips of a JSON file. Those that name no audio are of `recording`."""
    inherited = {"audio": ("audio", str(recording))} if recording else {}

    def clips_and_channels() -> Iterator[tuple[Entry, object]]:
        for item in json_objects(path, options):
            if isinstance(item, Problem):
                yield item, None
            else:
                yield from reader.read(item[1], item[0], inherited)

    return with_channels(clips_and_channels(), options)


def keys_among(lines: list[str]) -> list[str]:
    """The keys, at any depth, in the first lines of a file. Empty if it is not JSON."""
    is_json = any(line.lstrip("[ \t").startswith("{") for line in lines[:5])
    return list(dict.fromkeys(_KEY.findall("\n".join(lines)))) if is_json else []


def json_objects(path: Path, options: ReadOptions) -> Iterator[tuple[str, Row] | Problem]:
    """Each object with its file and line, or a Problem in place of a bad one."""
    first, second, *_ = (line.strip() for line in [*peek_lines(path, options.encoding), "", ""])
    # A line of JSON Lines that was cut short leaves a brace open too, but another object follows.
    goes_on = first.endswith("[") or not second.startswith("{")
    if first.startswith("[") or (first.count("{") > first.count("}") and goes_on):
        values = _document_values(read_text(path, options.encoding, options.log), path)
    else:
        values = _line_values(read_lines(path, options.encoding, options.log))
    for number, value in values:
        where = f"{path}:{number}"
        if isinstance(value, dict):
            yield where, value
        elif isinstance(value, Exception):
            yield Problem(where, f"not valid JSON ({_describe(value)})", usable=False)
        else:
            yield Problem(where, "not a JSON object such as {...}", usable=False)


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
        if end + 2 >= len(text):
            text = ""  # which is as large as the value that is now to be read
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
        "place_in_shard": astuple(clip.source) if isinstance(clip.source, Embedded) else None,
    }
    written = {key: value for key, value in row.items() if value is not None} | more
    others = {name: value for name, value in clip.columns if name not in written}
    return written | {name: others[name] for name in _no_fields(tuple(others))}


@functools.lru_cache(maxsize=256)
def _no_fields(names: tuple[str, ...]) -> list[str]:
    """Leave out a column that was ignored, such as `start`, or it would be read next time."""
    return [name for name in names if not match_columns([name], ReadOptions(translate=True))]


def is_aligned(clip: Utterance) -> bool:
    """Whether `eartune align` kept it because a model heard its words."""
    columns = dict(clip.columns)
    manifest = clip.where.rpartition(":")[0]
    return "aligned" in columns or (
        "score" in columns and (Path(manifest).parent / LEFT_OUT_FILE).exists()
    )
