"""Timed segments as SRT and WebVTT."""

import html
from collections.abc import Iterable

from eartune.console import printable
from eartune.recognizers.records import Segment


def to_srt(segments: Iterable[Segment]) -> str:
    # SRT has no escapes: what players would read as a tag or a time gets a look-alike.
    harmless = str.maketrans("<>{}", "‹›()")
    return "".join(
        f"{number}\n{_times(segment, ',')}\n{_one_line(segment).translate(harmless)}\n\n"
        for number, segment in enumerate(segments, start=1)
    )


def to_vtt(segments: Iterable[Segment]) -> str:
    cues = (f"{_times(s, '.')}\n{html.escape(_one_line(s), quote=False)}\n\n" for s in segments)
    return "WEBVTT\n\n" + "".join(cues)


def _one_line(segment: Segment) -> str:
    return printable(" ".join(segment.text.split()))


def _times(segment: Segment, decimal_mark: str) -> str:
    def stamp(seconds: float) -> str:
        minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
        whole, fraction = divmod(milliseconds, 1000)
        return f"{minutes // 60:02}:{minutes % 60:02}:{whole:02}{decimal_mark}{fraction:03}"

    return f"{stamp(segment.start)} --> {stamp(segment.end)}"
