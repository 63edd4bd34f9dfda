"""The words heard in a piece of a recording, grouped between its pauses."""

from collections.abc import Sequence
from typing import Protocol

from eartune.audio.pauses import PIECE_MARGIN_SECONDS, Piece
from eartune.labelling.matching import Burst
from eartune.labelling.typed_text import comparable
from eartune.scoring import remove_tags
from eartune.scoring.writing import close_up_unspaced, split_words


class TimedText(Protocol):
    @property
    def start(self) -> float: ...
    @property
    def end(self) -> float: ...
    @property
    def text(self) -> str: ...


def bursts_of(piece: Piece, words: Sequence[TimedText]) -> list[Burst]:
    """Between two words, the piece is cut at the longest pause, if there is one."""
    if not remove_tags(" ".join(word.text for word in words)):
        words = []  # Whisper's [Music]
    bursts, own = [], list[TimedText]()
    start, pause_seconds = piece.start, piece.pause_before_seconds
    for word in words:
        between = [
            (ended - began, began, ended)
            for began, ended in piece.pauses
            if own and own[-1].start + own[-1].end < began + ended < word.start + word.end
        ]
        if between:
            seconds, began, ended = max(between)
            margin = min(PIECE_MARGIN_SECONDS, seconds / 2)
            bursts.append(_burst(start, began + margin, pause_seconds, own))
            start, pause_seconds, own = ended - margin, seconds, []
        own.append(word)
    return [*bursts, _burst(start, piece.end, pause_seconds, own)]


def _burst(start: float, end: float, pause_seconds: float, words: Sequence[TimedText]) -> Burst:
    text = " ".join(word.text for word in words)
    keys = tuple(filter(None, map(comparable, split_words(text))))
    return Burst(start, end, pause_seconds, close_up_unspaced(text), keys)
