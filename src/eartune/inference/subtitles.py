"""Cutting what was heard into cues, and writing them as SRT or WebVTT."""

import html
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from eartune.audio.pauses import MIN_PAUSE_SECONDS, Piece, find_pauses
from eartune.console import printable
from eartune.inference.long_audio import pauses_between
from eartune.recognizers.protocol import Segment, Transcript, Word, WordedSegment
from eartune.scoring.writing import count_sentence_marks

MAX_CUE_SECONDS = 7.0
# In choosing where to cut a long cue, these count as so many seconds of pause.
MARK_SECONDS = 0.3
SECONDS_PER_SECOND_OFF_CENTRE = 0.05


def cut_into_cues(piece: Piece, heard: Transcript) -> Iterator[WordedSegment]:
    """At each pause between two words, and wherever else a cue would be too long."""
    if not heard.words:
        if heard.text:
            yield WordedSegment(piece.start, piece.end, heard.text, [])
        return
    words, places = heard.words, [0, *heard.word_places()[1:], len(heard.text)]
    pauses = [pause for pause in piece.pauses if pause[1] - pause[0] >= MIN_PAUSE_SECONDS]
    # The detector hears a breath or a word's echo as speech, so quiet counts as a pause too.
    pauses += [(piece.start + a, piece.start + b) for a, b in find_pauses(piece.samples)]
    cuts = [at for at in range(1, len(words)) if pauses_between(words[at - 1], words[at], pauses)]
    for span in pairwise([0, *cuts, len(words)]):
        for first, last in _short_enough(words, *span):
            text, own = heard.text[places[first] : places[last]].strip(), words[first:last]
            yield WordedSegment(own[0].start, own[-1].end, text, own)


def to_srt(segments: Iterable[Segment]) -> str:
    # SRT has no escapes: what players would read as a tag or a time gets a look-alike.
    harmless = str.maketrans("<>{}", "‹›()")
    return "".join(
        f"{number}\n{_times(segment, ',')}\n{one_line(segment).translate(harmless)}\n\n"
        for number, segment in enumerate(segments, start=1)
    )


def to_vtt(segments: Iterable[Segment]) -> str:
    cues = (f"{_times(s, '.')}\n{html.escape(one_line(s), quote=False)}\n\n" for s in segments)
    return "WEBVTT\n\n" + "".join(cues)


def one_line(segment: Segment) -> str:
    """Its text, after the number of its channel if they were heard apart."""
    side = "" if segment.channel is None else f"[channel {segment.channel}] "
    return side + printable(" ".join(segment.text.split()))


def _short_enough(words: Sequence[Word], first: int, last: int) -> list[tuple[int, int]]:
    start, end = words[first].start, words[last - 1].end
    if end - start <= MAX_CUE_SECONDS or last - first == 1:
        return [(first, last)]

    def merit(at: int) -> float:
        before, after = words[at - 1], words[at]
        mark = MARK_SECONDS * count_sentence_marks(before.text[-1:])
        off_centre = SECONDS_PER_SECOND_OFF_CENTRE * abs(after.start - (start + end) / 2)
        return after.start - before.end + mark - off_centre

    cut = max(range(first + 1, last), key=merit)
    return [*_short_enough(words, first, cut), *_short_enough(words, cut, last)]


def _times(segment: Segment, decimal_mark: str) -> str:
    def stamp(seconds: float) -> str:
        minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
        whole, fraction = divmod(milliseconds, 1000)
        return f"{minutes // 60:02}:{minutes % 60:02}:{whole:02}{decimal_mark}{fraction:03}"

    return f"{stamp(segment.start)} --> {stamp(segment.end)}"
