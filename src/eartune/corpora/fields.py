"""From a row of named values, in any layout that has them, to an Utterance."""

import math
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from eartune.corpora.records import UNKNOWN_DURATION, Problem, Utterance
from eartune.errors import EartuneError

# The first name present wins.
USUAL_COLUMNS = {
    "audio": (
        *("audio_filepath", "audio", "audio_path", "audio_file", "audio_filename", "file_name"),
        *("filename", "file_path", "filepath", "wav", "wav_path", "wav_filename", "path", "file"),
    ),
    "text": (
        *("text", "sentence", "transcription", "transcript", "wrd", "words", "normalized_text"),
        *("raw_text", "raw_transcription"),
    ),
    "id": ("id", "utt_id", "utterance_id", "clip_id", "segment_id", "audio_id"),
    "duration": ("duration", "duration_seconds", "duration_sec", "duration_s", "seconds"),
    "start": ("offset", "start", "start_time", "start_seconds", "begin", "begin_time"),
    "end": ("end", "end_time", "end_seconds", "stop"),
    "speaker": ("speaker", "speaker_id", "spk_id", "spk", "client_id", "speaker_name"),
    "language": ("language", "lang", "locale", "source_lang"),
}
TICKS_PER_SECOND = (1, 1_000, 8_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)
IGNORE_COLUMN = "none"
MAX_SECONDS = 1e10  # only keeps arithmetic safe; clips have a far lower limit

_CLOCK = re.compile(r"(?:(\d{1,4}):)?(\d{1,4}):(\d\d?(?:[.,]\d+)?)")
_MISSING_NUMBERS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}


class BadValueError(Exception):
    """One row is wrong; the rest of the manifest can still be read."""


def column_key(name: str) -> str:
    """`File Name`, ` file_name` and `FileName` are one column."""
    return re.sub(r"[\W_]+", "", name.casefold())


def match_columns(names: Iterable[str], chosen: Mapping[str, str] | None) -> dict[str, str]:
    """For each field that is present, the name that it has in this file."""
    name_of = {column_key(name): name for name in reversed(list(names))}
    chosen = {field: name for field, name in (chosen or {}).items() if name is not None}
    if unknown := chosen.keys() - USUAL_COLUMNS.keys():
        raise EartuneError(
            f"data.columns (--column) has no field {min(unknown)!r}. "
            f"The fields are {', '.join(USUAL_COLUMNS)}."
        )
    taken = {column_key(str(name)) for name in chosen.values()}
    columns = {}
    for field, usual in USUAL_COLUMNS.items():
        if chosen.get(field) == IGNORE_COLUMN:
            keys = []
        elif field in chosen:
            keys = [column_key(str(chosen[field]))]
        else:
            keys = [key for key in map(column_key, usual) if key not in taken]
        if present := [name_of[key] for key in keys if key in name_of]:
            columns[field] = present[0]
    return columns


def missing_column_message(
    names: Iterable[str], columns: Mapping[str, str], chosen: Mapping[str, str] | None
) -> str | None:
    named = {
        field: name for field, name in (chosen or {}).items() if name not in (None, IGNORE_COLUMN)
    }
    for field in ("audio", "text", *named):
        if field not in columns:
            wanted = f"column {named[field]!r}" if field in named else f"column for the {field}"
            present = ", ".join(repr(name[:40]) for name in list(names)[:20])
            return (
                f"no {wanted} among {present or 'no columns at all'}; "
                f"name it with data.columns.{field}=NAME (--column {field}=NAME)"
            )
    return None


def parse_seconds(value: object, field: str) -> float | None:
    """Takes `1.5`, `1,5` and `00:00:01.500`. None for an empty cell."""
    if value is None:
        return None
    number = value
    if isinstance(value, str):
        text = value.strip().lower()
        if text in _MISSING_NUMBERS:
            return None
        if clock := _CLOCK.fullmatch(text):
            hours, minutes, rest = clock.groups("0")
            return int(hours) * 3600 + int(minutes) * 60 + float(rest.replace(",", "."))
        try:
            number = float(_with_decimal_point(text))
        except ValueError:
            number = None
    if isinstance(number, float) and math.isnan(number):
        return None
    if isinstance(number, int | float) and number is not True and 0 <= number < MAX_SECONDS:
        return float(number)
    raise BadValueError(f"the {field} {shorten(value)} is not a number of seconds, such as 1.5")


def _with_decimal_point(text: str) -> str:
    """Of a comma and a point, the later is the decimal mark and the other groups thousands."""
    if text.rfind(",") > text.rfind("."):
        return text.replace(".", "").replace(",", ".")
    return text.replace(",", "")


def shorten(value: object) -> str:
    shown = repr(value)
    return shown if len(shown) <= 60 else f"{shown[:57]}..."


def clean_text(value: object) -> str:
    if value is None:
        raise BadValueError("the transcript is missing")
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise BadValueError(f"the transcript {shorten(value)} is not text")
    text = " ".join(str(value).split())
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise BadValueError("the transcript holds half of a Unicode character") from None
    return text


def clean_label(value: object) -> str | None:
    """A speaker or a language. Interned, as a million clips share a few."""
    return None if value is None else sys.intern(str(value).strip()) or None


def id_from_file(audio: str, start: float = 0.0) -> str:
    """Free of folders, so that it survives a move."""
    name = audio.rpartition("/")[2]
    stem = name.rpartition(".")[0] or name
    return f"{stem}@{start:.3f}" if start else stem


def clip_span(
    start: float | None, duration: float | None, end: float | None
) -> tuple[float, float, bool]:
    """The start, the duration, and whether they cut the clip out of a longer file."""
    if start is not None and end is not None and duration:
        start /= _ticks_per_second(start, duration, end)
    elif end is not None and not duration:
        if end <= (start or 0.0):
            raise BadValueError(
                f"the clip ends at {end:g} s, not after its start at {start or 0:g} s"
            )
        duration = round(end - (start or 0.0), 6)
    return start or 0.0, duration or UNKNOWN_DURATION, start is not None or end is not None


def _ticks_per_second(start: float, duration: float, end: float) -> int:
    """SpeechBrain gives the duration in seconds, but the start and the end in samples."""
    ticks = min(TICKS_PER_SECOND, key=lambda ticks: abs((end - start) / ticks - duration))
    if abs((end - start) / ticks - duration) <= max(0.11, 0.02 * duration):
        return ticks
    raise BadValueError(f"from {start:g} to {end:g} is not the duration given, {duration:g} s")


def utterance_from_row(
    row: Mapping[Any, Any], columns: Mapping[str, str], where: str, locate: Callable[[str], str]
) -> Utterance | Problem:
    value, column = row.get, columns.get
    audio = value(column("audio"))
    if isinstance(audio, dict):  # as the `datasets` library writes it
        audio = audio.get("path")
    try:
        if not isinstance(audio, str) or not audio.strip():
            raise BadValueError("the audio path is missing")
        start, duration, is_segment = clip_span(
            parse_seconds(value(column("start")), "start"),
            parse_seconds(value(column("duration")), "duration"),
            parse_seconds(value(column("end")), "end"),
        )
        audio = locate(audio.strip())
        given_id = value(column("id"))
        return Utterance(
            id=("" if given_id is None else str(given_id).strip()) or id_from_file(audio, start),
            audio=audio,
            text=clean_text(value(column("text"))),
            duration=duration,
            start=start,
            speaker=clean_label(value(column("speaker"))),
            language=clean_label(value(column("language"))),
            where=where,
            is_segment=is_segment,
        )
    except BadValueError as error:
        return Problem(where, str(error), usable=False)
