"""Hearing a recording of any length: its stretches of speech, decoded a batch at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from eartune.audio.decoding import AudioSource, probe_audio
from eartune.audio.pauses import Pause, Piece
from eartune.recognizers.base import BaseListener
from eartune.recognizers.fallback import decode_with_fallback
from eartune.recognizers.protocol import Transcript, Word
from eartune.training.language_detection import UNDETERMINED_LANGUAGE

PIECES_PER_BATCH = 16
PIECES_FOR_LANGUAGE = 4


def hear_pieces(
    listener: BaseListener[Any], pieces: Iterator[Piece], language: str | None, *, timed: bool
) -> Iterator[tuple[Piece, Transcript, str]]:
    """Each piece, its transcript and its language. One on which the model loops is decoded again.

    Args:
        listener: The model.
        pieces: Of one recording, from `cut_into_pieces`.
        language: If None, it is detected from the longest of the first pieces.
        timed: Whether each transcript has its words, with their times in the recording.
    """
    decode = listener.transcribe_words if timed else listener.transcribe_clips
    while batch := list(islice(pieces, PIECES_PER_BATCH)):
        clips = [piece.samples for piece in batch]
        longest = sorted(clips, key=len)[-PIECES_FOR_LANGUAGE:]
        language = language or listener.detect_language(longest) or UNDETERMINED_LANGUAGE
        transcripts = decode_with_fallback(partial(decode, language=language), clips)
        for piece, heard in zip(batch, transcripts, strict=True):
            yield piece, _within(heard, piece.end - piece.start).moved(piece.start), language


def channels_of(audio: AudioSource, apart: bool) -> Sequence[int | None]:
    """Those to hear in turn, where None is the mix of them all."""
    return range(probe_audio(audio).channels) if apart else [None]


def pauses_between(before: Word, after: Word, pauses: Sequence[Pause]) -> list[Pause]:
    """Judged by the middles of all three, since a word's edges are rough."""
    return [
        (a, b) for a, b in pauses if before.start + before.end < a + b < after.start + after.end
    ]


def _within(heard: Transcript, seconds: float) -> Transcript:
    """A model's last frame may reach past the clip, into the next one."""
    words = [replace(w, start=min(w.start, seconds), end=min(w.end, seconds)) for w in heard.words]
    return replace(heard, words=words)
