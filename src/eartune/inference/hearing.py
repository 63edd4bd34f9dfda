"""Hearing a long recording a piece at a time, as timed words."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from eartune.audio import AudioError, AudioSource, probe_audio
from eartune.language_detection import UNDETERMINED_LANGUAGE
from eartune.pauses import Piece, cut_into_pieces
from eartune.recognizers import Word, WordListener

PIECES_PER_BATCH = 16
PIECES_FOR_LANGUAGE = 4


def hear_pieces(
    listener: WordListener[Any],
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
            moved = [
                replace(w, start=piece.start + w.start, end=piece.start + w.end) for w in words
            ]
            yield piece, moved, language


def length_seconds(audio: AudioSource) -> float:
    header = probe_audio(audio)
    if header.truncated:
        raise AudioError(
            str(getattr(audio, "name", audio)),
            "the file is truncated. Copy it again, or convert it to keep what is there",
        )
    return header.seconds
