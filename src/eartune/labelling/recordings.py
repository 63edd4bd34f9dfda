"""Hearing long recordings as timed words, and counting how much of them a corpus keeps."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from eartune.audio.decoding import AudioSource
from eartune.audio.pauses import Piece, cut_into_pieces
from eartune.corpora import Problem
from eartune.recognizers.base import BaseListener
from eartune.recognizers.protocol import Word
from eartune.training.language_detection import UNDETERMINED_LANGUAGE

PIECES_PER_BATCH = 16
PIECES_FOR_LANGUAGE = 4


@dataclass
class MadeCorpus:
    """How much of the recordings went into the corpus at `path`."""

    path: Path
    recordings: int = 0
    clips: int = 0
    seconds: float = 0.0
    kept_seconds: float = 0.0
    problems: list[Problem] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        seconds = {"seconds": round(self.seconds, 3), "kept_seconds": round(self.kept_seconds, 3)}
        return asdict(self) | {"path": str(self.path)} | seconds


def hear_pieces(
    listener: BaseListener[Any],
    audio: AudioSource,
    span: tuple[float, float],
    language: str | None,
    channel: int | None = None,
) -> Iterator[tuple[Piece, list[Word], str]]:
    """Each stretch between pauses, its words and its language. Times are the recording's.

    With no `language`, that is detected from the longest of the first pieces.
    """
    pieces = cut_into_pieces(audio, span, listener.limits.max_seconds, channel)
    while batch := list(islice(pieces, PIECES_PER_BATCH)):
        clips = [piece.samples for piece in batch]
        longest = sorted(clips, key=len)[-PIECES_FOR_LANGUAGE:]
        language = language or listener.detect_language(longest) or UNDETERMINED_LANGUAGE
        for piece, words in zip(batch, listener.hear_words(clips, language), strict=True):
            offset = piece.start
            moved = [replace(w, start=offset + w.start, end=offset + w.end) for w in words]
            yield piece, moved, language
