"""Captions that scroll or grow on the screen, turned into cues that hold each word once."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from eartune.corpora.records import ReadingLog

MAX_HOLD_SECONDS = 0.05  # YouTube holds a finished line for 10 ms before it scrolls
MIN_ROLLING_SHARE = 0.3  # of the cues; a chorus repeats fewer of its lines in this way


class Cue(NamedTuple):
    start: float  # seconds
    end: float
    lines: list[str]
    speaker: str | None
    where: str


def unrolled(cues: Sequence[Cue], log: ReadingLog) -> Sequence[Cue]:
    """Ordinary subtitles come back as they are."""
    least = max(MIN_ROLLING_SHARE * (len(cues) - 1), 1)
    carried = [0, *(_lines_carried(before, cue) for before, cue in pairwise(cues))]
    if sum(map(bool, carried)) >= least:
        log.say("The captions roll, so each line is taken once, when it first appears.")
        cues = [
            c._replace(lines=c.lines[n:]) for c, n in zip(cues, carried, strict=True) if c.lines[n:]
        ]

    if sum(_grows(before, cue) for before, cue in pairwise(cues)) >= max(len(cues) / 2, 2):
        log.say("The captions grow word by word, so each is taken once it is whole.")
        whole = [cues[0]]
        for before, cue in pairwise(cues):
            whole.append(cue._replace(start=whole.pop().start) if _grows(before, cue) else cue)
        cues = whole

    if sum(_lingers(before, cue) for before, cue in pairwise(cues)) >= max(len(cues) / 2, 2):
        log.say("Each caption stays on while the next is spoken, so it ends where that begins.")
        cut = [a._replace(end=b.start) if _lingers(a, b) else a for a, b in pairwise(cues)]
        cues = [*cut, cues[-1]]
    return cues


def _lines_carried(before: Cue, cue: Cue) -> int:
    """How many of the cue's first lines are the last ones of the cue before."""
    is_hold = cue.end - cue.start <= MAX_HOLD_SECONDS
    # Any other cue brings a new line, even one that says the same again.
    most = min(len(cue.lines) - (not is_hold), len(before.lines))
    return next((n for n in range(most, 0, -1) if before.lines[-n:] == cue.lines[:n]), 0)


def _grows(before: Cue, cue: Cue) -> bool:
    follows_at_once = abs(cue.start - before.end) <= MAX_HOLD_SECONDS
    return follows_at_once and " ".join(cue.lines).startswith(" ".join([*before.lines, ""]) or " ")


def _lingers(before: Cue, cue: Cue) -> bool:
    return (
        before.speaker == cue.speaker and before.start < cue.start < before.end - MAX_HOLD_SECONDS
    )
