"""A transcript whose lines begin with times: Audacity, ELAN's tab export, TIMIT, HTK, Whisper."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from eartune.audio.decoding import AudioHeader
from eartune.corpora.fields import header_of, parse_seconds
from eartune.corpora.layouts.tiers import Annotation, Tier

HTK_TICKS_PER_SECOND = 10_000_000
MIN_SHARE_COVERED = 0.8  # of the recording, before two whole numbers are believed to be times
END_TOLERANCE_SECONDS = 0.25
# Times may run past the end, and their segments are then refused. Units differ eightfold or more.
MAX_SHARE_COVERED, MAX_MARKED_SHARE_COVERED = 1.1, 2

_TIME = r"(?:\d{1,4}:){0,2}\d{1,12}(?:[.,]\d{1,15})?(?:[eE][+-]?\d\d?)?"
_PLAIN_LINE = re.compile(rf"\s*({_TIME})(\s+)({_TIME})(?:\s+(.*))?")
_CSV_TIME = r"\d{1,12}(?:\.\d{1,15})?"
_CSV_LINE = re.compile(rf"({_CSV_TIME})(,)({_CSV_TIME}),(?!\d)(.*)|({_TIME})(;)({_TIME});(.*)")
_BRACKETED_LINE = re.compile(rf"\s*[\[(]({_TIME})s?(\s*(?:-->|->|-|,)\s*)({_TIME})s?[\])]\s*(.*)")
# A tier, perhaps a participant, and then the start, the end and the duration in several forms.
_ELAN_LINE = re.compile(rf"([^\t]+)\t(?:([^\t]*)\t)??((?:{_TIME}\t){{2,9}})([^\t]*)(?:\t.*)?")
_QUOTED_START = re.compile(rf'"{_TIME}"([\t,; ])"?\d')
_NO_SEGMENT = ("\\\t", '"file:', "# ")  # Audacity's frequency ranges, and headings of exports


class _Line(NamedTuple):
    number: int
    start: str
    end: str
    text: str
    is_marked: bool  # by more than a space between two numbers, which might be speech
    tier: str = ""
    participant: str = ""


class TimedText(NamedTuple):
    tiers: list[Tier]
    unit: str


def parse_timed_text(lines: Sequence[tuple[int, str]], file: Path, audio: str) -> TimedText | None:
    """Return None unless every line has times, and they fit the recording in some unit."""
    parsed = []
    for number, written in lines:
        if written.strip() and not written.startswith(_NO_SEGMENT):
            if not (timed := _parse_line(number, written)):
                return None
            parsed.append(timed)
    if not parsed:
        return None
    spans = [(_number(line.start), _number(line.end)) for line in parsed]
    unit, ticks_per_second = _unit(parsed, max(end for _, end in spans), header_of(audio))
    if not unit or any(end < start for start, end in spans):
        return None
    tiers: dict[tuple[str, str], list[Annotation]] = {}
    for line, (start, end) in zip(parsed, spans, strict=True):
        if line.text.strip():
            start, end = (round(ticks / ticks_per_second, 6) for ticks in (start, end))
            annotation = Annotation(start, end, line.text, f"{file}:{line.number}")
            tiers.setdefault((line.tier, line.participant), []).append(annotation)
    return TimedText([Tier(name, own, who or None) for (name, who), own in tiers.items()], unit)


def first_timed_line(lines: Sequence[tuple[int, str]]) -> int | None:
    """The number of a line that plainly begins with times, in a file that can't be read so."""
    parsed = (_parse_line(number, line) for number, line in lines)
    return next((line.number for line in parsed if line and line.is_marked), None)


def _parse_line(number: int, line: str) -> _Line | None:
    if quoted := _QUOTED_START.match(line):  # as a spreadsheet or R saves it
        line = "\t".join(next(csv.reader([line], delimiter=quoted[1])))
    if match := _BRACKETED_LINE.fullmatch(line) or _PLAIN_LINE.fullmatch(line):
        start, between, end, text = match.groups("")
        return _Line(number, start, end, text, is_marked=between.strip(" ") != "")
    if match := _CSV_LINE.fullmatch(line):
        start, between, end, text = (group for group in match.groups() if group is not None)
        cells = next(csv.reader([text], delimiter=between), [])
        return _Line(number, start, end, cells[0] if len(cells) == 1 else text, is_marked=True)
    if match := _ELAN_LINE.fullmatch(line):
        tier, participant, columns, text = match.groups("")
        times = columns.split()
        # Of the forms that each time is given in, take the one that the line begins with.
        alike = [time for time in times if _form(time) == _form(times[0])]
        if len(alike) > 1:
            return _Line(number, alike[0], alike[1], text, True, tier, participant)
    return None


def _form(time: str) -> tuple[bool, bool]:
    return ":" in time, time.isdecimal()


def _number(time: str) -> float:
    """HTK's times are too large for `parse_seconds` to believe."""
    return int(time) if time.isdecimal() else parse_seconds(time, "time") or 0.0


def _unit(lines: Sequence[_Line], last_end: float, header: AudioHeader) -> tuple[str, int]:
    """Return the times' unit and its ticks in a second. The unit is empty if they aren't times."""
    is_marked = all(line.is_marked for line in lines)
    most_share = MAX_MARKED_SHARE_COVERED if is_marked else MAX_SHARE_COVERED
    most_seconds = most_share * header.seconds + END_TOLERANCE_SECONDS
    if not all(line.start.isdecimal() and line.end.isdecimal() for line in lines):
        fits = last_end <= most_seconds
        return ("seconds", 1) if is_marked or fits else ("", 0)
    units = {"milliseconds": 1000, "samples": header.rate_hz, "100 ns": HTK_TICKS_PER_SECOND}
    if is_marked or len(lines) > 1:
        units = {"seconds": 1} | units
    elif not any(map(str.isalpha, lines[0].text)):
        return "", 0  # a string of digits that was read aloud
    least_seconds = 0 if is_marked else MIN_SHARE_COVERED * header.seconds
    for unit, ticks in units.items():
        if least_seconds <= last_end / ticks <= most_seconds:
            return unit, ticks
    return "", 0
