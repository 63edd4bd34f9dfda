"""Hearing a recording of any length: its stretches of speech, decoded a batch at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from eartune.audio.decoding import AudioSource, probe_audio
from eartune.audio.pauses import Piece, cut_into_pieces
from eartune.recognizers.base import BaseListener
from eartune.recognizers.fallback import decode_with_fallback
from eartune.recognizers.protocol import Transcript, Waveform
from eartune.training.language_detection import UNDETERMINED_LANGUAGE

PIECES_PER_BATCH = 16
PIECES_FOR_LANGUAGE = 4


def hear_pieces(
    listener: BaseListener[Any],
    audio: AudioSource,
    span: tuple[float, float],
    channel: int | None,
    language: str | None,
    vad: bool,
    *,
    timed: bool,
) -> Iterator[tuple[Piece, Transcript, str]]:
    """Each stretch between pauses, its transcript and its language.

    Args:
        listener: The model.
        audio: The recording.
        span: The part of it to hear, in seconds.
        channel: The one to hear, or None for their mix.
        language: If None, it is detected from the longest of the first pieces.
        vad: Whether speech is found by the voice activity detector, or else by its loudness.
        timed: Whether each transcript has its words, with their times in the recording.
    """
    pieces = cut_into_pieces(audio, span, listener.limits.max_seconds, channel, vad)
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
