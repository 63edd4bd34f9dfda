"""Hearing a recording of any length: its stretches of speech, decoded a batch at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from eartune.audio.decoding import AudioSource, probe_audio
from eartune.audio.pauses import Piece
from eartune.recognizers.base import BaseListener
from eartune.recognizers.fallback import decode_with_fallback
from eartune.recognizers.protocol import Transcript, Waveform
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
    while batch := list(islice(pieces, PIECES_PER_BATCH)):
        clips = [piece.samples for piece in batch]
        longest = sorted(clips, key=len)[-PIECES_FOR_LANGUAGE:]
        language = language or listener.detect_language(longest) or UNDETERMINED_LANGUAGE
        transcripts = decode_with_fallback(partial(_decode, listener, language, timed), clips)
        for piece, heard in zip(batch, transcripts, strict=True):
            yield piece, _within(heard, piece.end - piece.start).moved(piece.start), language


def channels_of(audio: AudioSource, apart: bool) -> Sequence[int | None]:
    """Those to hear in turn, where None is the mix of them all."""
    return range(probe_audio(audio).channels) if apart else [None]


def _decode(
    listener: BaseListener[Any], language: str, timed: bool, clips: Sequence[Waveform]
) -> list[Transcript]:
    if timed:
        return listener.transcribe_words(clips, language)
    return listener.transcribe(listener.encode(clips, [language] * len(clips)))


def _within(heard: Transcript, seconds: float) -> Transcript:
    """A model's last frame may reach past the clip, into the next one."""
    words = [replace(w, start=min(w.start, seconds), end=min(w.end, seconds)) for w in heard.words]
    return replace(heard, words=words)
