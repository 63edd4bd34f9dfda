"""A clip's values as files write them: its times, its text, its speaker and its id."""

import functools
import math
import re
import sys

from eartune.audio.decoding import AudioError, AudioHeader, probe_audio
from eartune.corpora.cache import file_stamp
from eartune.corpora.records import UNKNOWN_DURATION, Utterance

TICKS_PER_SECOND = (1, 1_000, 8_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)
MAX_SECONDS = 1e10  # only keeps arithmetic safe; clips have a far lower limit

_CLOCK = re.compile(r"(?:(\d{1,4}):)?(\d{1,4}):(\d\d?(?:[.,]\d+)?)")
_MISSING_NUMBERS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_NO_LABELS = frozenset(("", "None", "N/A", "n/a", "null", "NaN"))  # nan is a language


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
    label = str(value).strip()
    return None if label in _NO_LABELS else sys.intern(label)


def id_from_file(audio: str, start: float = 0.0) -> str:
    """Free of folders, so that it survives a move."""
    name = audio.rpartition("/")[2]
    stem = name.rpartition(".")[0] or name
    return f"{stem}@{start:.3f}" if start else stem


def segment(
    audio: str, start: float, duration: float, text: str, speaker: str | None, where: str
) -> Utterance:
    """Make a clip of a part of a recording, for the layouts that give it no id."""
    name, text, speaker = id_from_file(audio, start), clean_text(text), clean_label(speaker)
    return Utterance(name, audio, text, duration, start, speaker, where=where, is_segment=True)


def parse_span(start: str, end: str) -> tuple[float, float]:
    """Return the start and the duration of a segment, from its two times as they are written."""
    return clip_span(parse_seconds(start, "start"), None, parse_seconds(end, "end"))[:2]


def clip_span(
    start: float | None, duration: float | None, end: float | None
) -> tuple[float, float, bool]:
    """The start, the duration, and whether they cut the clip out of a longer file."""
    if start is not None and duration == 0 and end is None:
        raise BadValueError(f"the clip at {start:g} s has a duration of 0")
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
