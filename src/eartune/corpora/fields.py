"""From a row of named values, in any layout that has them, to an Utterance."""

import functools
import math
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

from eartune.audio.decoding import AudioError, AudioHeader, probe_audio
from eartune.corpora.cache import file_stamp
from eartune.corpora.columns import OtherColumns, unit_of
from eartune.corpora.records import UNKNOWN_DURATION, BadRow, Problem, Utterance

TICKS_PER_SECOND = (1, 1_000, 8_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)
SECONDS_PER_UNIT = {"seconds": 1, "milliseconds": 0.001, "minutes": 60}
MAX_SECONDS = 1e10  # only keeps arithmetic safe; clips have a far lower limit

_CLOCK = re.compile(r"(?:(\d{1,4}):)?(\d{1,4}):(\d\d?(?:[.,]\d+)?)")
_THOUSANDS_MARK = re.compile(r"(?<=\d)[,\s'](?=\d{3}(?!\d))")
_MISSING_NUMBERS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}


class BadValueError(Exception):
    """One row is wrong; the rest of the manifest can still be read."""


def header_of(audio: str) -> AudioHeader:
    """For a reader that can't tell what its times or channels mean without the recording."""
    try:
        return _probed(audio, file_stamp(audio))
    except AudioError as error:
        raise BadValueError(str(error)) from None


@functools.lru_cache(maxsize=256)  # asked again for each segment of a recording
def _probed(audio: str, stamp: str) -> AudioHeader:
    return probe_audio(audio)


def parse_seconds(value: object, field: str) -> float | None:
    """Takes `1.5`, `1,5` and `00:00:01.500`. None for an empty cell."""
    if value is None:
        return None
    number = value
    if isinstance(value, str) and value.replace(".", "", 1).isdecimal():  # as nearly all are
        number = float(value)
    elif isinstance(value, str):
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
    row: Mapping[Any, Any],
    columns: Mapping[str, str],
    others: OtherColumns,
    where: str,
    locate: Callable[[str], str],
) -> Utterance | Problem:
    """All of the row but its channel, which `with_channels` reads from the column as a whole."""
    value, column = row.get, columns.get
    audio = value(column("audio"))
    if isinstance(audio, dict):  # as the `datasets` library writes it
        audio = audio.get("path") or audio.get("file")
    try:
        if not isinstance(audio, str) or not audio.strip():
            raise BadValueError("the audio path is missing")
        audio = locate(audio.strip())
        start = _time_in(row, column("start"), "start", audio)
        duration = _time_in(row, column("duration"), "duration", audio)
        end = _time_in(row, column("end"), "end", audio)
        if start is None and end is not None and "start" in columns:
            raise BadValueError("the row has an end, but its start is missing")
        if start and end is None and not duration and "end" in columns:
            raise BadValueError("the row has a start, but its end is missing")
        start, duration, is_segment = clip_span(start, duration, end)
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
            split=clean_label(value(columns["split"])) or "" if "split" in columns else None,
            model_labelled="model_labelled" in columns
            and _is_true(value(columns["model_labelled"])),
            columns=others.of(row),
        )
    except BadValueError as error:
        if split := clean_label(value(column("split"))):
            return BadRow(where, str(error), False, split)
        return Problem(where, str(error), usable=False)


def _is_true(value: object) -> bool:
    return str(value).strip().lower() not in ("", "0", "false", "no", "none")


def _time_in(row: Mapping[Any, Any], name: str | None, field: str, audio: str) -> float | None:
    """The column's value in seconds. A time such as 01:02.5 needs no unit."""
    if name is None:
        return None
    written, unit = row.get(name), unit_of(name)
    if unit in ("milliseconds", "samples") and isinstance(written, str) and not written.isdecimal():
        written = _THOUSANDS_MARK.sub("", written)
    number = parse_seconds(written, field)
    if unit == "seconds" or not number or ":" in str(written):
        return number
    per_unit = 1 / header_of(audio).rate_hz if unit == "samples" else SECONDS_PER_UNIT[unit]
    return round(number * per_unit, 6)
