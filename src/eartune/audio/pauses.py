"""Finding where a speaker pauses, and cutting a long recording into pieces there.

A pause is where the voice activity detector hears no speech or, without it, where it is quiet.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np
from numpy.typing import NDArray

from eartune.audio.decoding import SAMPLE_RATE_HZ, AudioSource, Samples, load_audio

FRAME_SECONDS = 0.02
QUIET_SHARE_OF_RANGE = 0.5  # in decibels, from the noise floor up to loud speech
SILENT_DECIBELS = -70
MAX_SILENT_RANGE = 2 / 32_768  # the dither of 16-bit samples
MIN_PAUSE_SECONDS = 0.3
PAUSE_MARGIN_SECONDS = 0.1  # soft sounds at a word's edge count as quiet

# For cutting into pieces.
PASSAGE_SECONDS = 60.0
MAX_RANGE_DECIBELS = 45  # digital silence between takes would put the floor under the room's noise
MIN_GAP_SECONDS = 0.16
ALWAYS_CUT_SECONDS = 0.8
MAX_PIECE_SECONDS = 12.0  # unless more is asked for; the longer, the likelier a skipped sentence
PIECE_MARGIN_SECONDS = 0.3

Pause = tuple[float, float]  # seconds


@dataclass(frozen=True)
class Piece:
    """A stretch of a recording that is decoded on its own. Times are seconds into the recording."""

    start: float
    end: float
    samples: Samples
    pause_before_seconds: float
    pauses: list[Pause]  # the shorter ones inside it


def is_silent(audio: Samples) -> bool:
    """Whether it holds no sound at all. Whisper would write "you" for that."""
    return not len(audio) or float(np.ptp(audio)) <= MAX_SILENT_RANGE


def find_pauses(audio: Samples) -> list[Pause]:
    """Find the pauses that are long enough to end a subtitle."""
    if not len(decibels := _decibels(audio)):
        return []
    floor, loud = np.quantile(decibels, [0.05, 0.95])
    quiet = _stretches(decibels < floor + QUIET_SHARE_OF_RANGE * (loud - floor), MIN_PAUSE_SECONDS)
    return [(start + PAUSE_MARGIN_SECONDS, end - PAUSE_MARGIN_SECONDS) for start, end in quiet]


def cut_into_pieces(
    audio: AudioSource,
    span: Pause,
    max_seconds: float,
    channel: int | None = None,
    vad: bool = False,
    wanted_seconds: float = MAX_PIECE_SECONDS,
) -> Iterator[Piece]:
    """All of `span` that is not a pause, in order. One passage is in memory at a time.

    No piece is longer than the model's `max_seconds`, or than `wanted_seconds`.
    """
    offset, span_end = span
    sound_ended, piece_ended = offset - ALWAYS_CUT_SECONDS, offset
    while span_end - offset > MIN_GAP_SECONDS:
        passage = load_audio(audio, offset, min(PASSAGE_SECONDS, span_end - offset), channel)
        seconds, decibels = len(passage) / SAMPLE_RATE_HZ, _decibels(passage)
        gaps = _gaps_in_speech(passage) if vad else _gaps(decibels)
        sounds = _sounds(gaps, decibels, min(max_seconds, wanted_seconds))
        spans = _with_margins(sounds, max(piece_ended - offset, 0), seconds)
        is_last = seconds < PASSAGE_SECONDS - 1 or span_end - offset < PASSAGE_SECONDS + 1e-3
        done = seconds
        if not is_last and sounds and sounds[-1][0] > PASSAGE_SECONDS / 2:
            done = sounds.pop()[0]  # it may end mid-word, so the next passage has it again
        for (start, end), (first, last) in zip(sounds, spans, strict=False):
            samples = passage[round(first * SAMPLE_RATE_HZ) : round(last * SAMPLE_RATE_HZ)]
            yield Piece(
                start=round(offset + first, 3),
                end=round(offset + last, 3),
                samples=samples.copy(),
                pause_before_seconds=offset + start - sound_ended,
                pauses=[(offset + a, offset + b) for a, b in gaps if start < a and b < end],
            )
            sound_ended, piece_ended = offset + end, offset + last
        if is_last:
            return
        offset = round(max(offset + done - PIECE_MARGIN_SECONDS, piece_ended), 3)


def pieces_of(passage: Samples, max_seconds: float) -> list[Pause]:
    """The starts and ends of the pieces of audio that is in memory already."""
    decibels = _decibels(passage)
    sounds = _sounds(_gaps(decibels), decibels, min(max_seconds, MAX_PIECE_SECONDS))
    return _with_margins(sounds, 0.0, len(passage) / SAMPLE_RATE_HZ)


def middle_pause_seconds(clip: Samples) -> float:
    """Where to cut a clip in two."""
    decibels = _decibels(clip)
    seconds = len(decibels) * FRAME_SECONDS
    return sum(_best_cut((0.0, seconds), _gaps(decibels), decibels, seconds / 8)) / 2


def _with_margins(sounds: list[Pause], first: float, last: float) -> list[Pause]:
    """Widen each sound, at most half way to its neighbours and never past `first` or `last`."""
    middles = ((end + start) / 2 for (_, end), (start, _) in pairwise(sounds))
    edges = [first, *middles, last]
    return [
        (max(start - PIECE_MARGIN_SECONDS, earliest), min(end + PIECE_MARGIN_SECONDS, latest))
        for (start, end), (earliest, latest) in zip(sounds, pairwise(edges), strict=False)
    ]


def _sounds(gaps: list[Pause], decibels: NDArray[np.float32], max_seconds: float) -> list[Pause]:
    """Find the stretches of sound, each short enough to make a piece once it has its margins."""
    longest = max_seconds - 2 * PIECE_MARGIN_SECONDS
    spans = _between(gaps, decibels)
    return [part for span in spans for part in _split(span, gaps, decibels, longest)]


def _decibels(audio: Samples) -> NDArray[np.float32]:
    frame_samples = round(FRAME_SECONDS * SAMPLE_RATE_HZ)
    frames = audio[: len(audio) // frame_samples * frame_samples].reshape(-1, frame_samples)
    decibels: NDArray[np.float32] = 10 * np.log10(frames.var(axis=1) + 1e-8)
    return decibels


def _stretches(is_marked: NDArray[np.bool_], min_seconds: float) -> list[Pause]:
    stretches, start = [], 0.0
    for marked, run in groupby(is_marked):
        end = start + len(list(run)) * FRAME_SECONDS
        if marked and end - start >= min_seconds:
            stretches.append((start, end))
        start = end
    return stretches


def _gaps(decibels: NDArray[np.float32]) -> list[Pause]:
    """Find every pause, however short. Sound that never gets much quieter has none."""
    if not len(decibels):
        return []
    audible = decibels[decibels > SILENT_DECIBELS]
    loud = float(np.quantile(audible, 0.95)) if len(audible) else 0.0
    floor = max(float(np.quantile(decibels, 0.05)), loud - MAX_RANGE_DECIBELS)
    threshold = min(floor + QUIET_SHARE_OF_RANGE * (loud - floor), loud - 6)
    return _stretches(decibels < max(threshold, SILENT_DECIBELS), MIN_GAP_SECONDS)


def _gaps_in_speech(passage: Samples) -> list[Pause]:
    from eartune.audio.vad import find_speech  # which needs torch

    seconds = len(passage) / SAMPLE_RATE_HZ
    edges = [0.0, *(edge for speech in find_speech(passage) for edge in speech), seconds]
    gaps = zip(edges[::2], edges[1::2], strict=True)
    return [(start, end) for start, end in gaps if end - start >= MIN_GAP_SECONDS]


def _between(gaps: list[Pause], decibels: NDArray[np.float32]) -> list[Pause]:
    """Return the stretches of sound between the long pauses."""
    total = len(decibels) * FRAME_SECONDS
    at_an_edge = [(a, b) for a, b in gaps if a == 0 or b > total - FRAME_SECONDS / 2]
    long = [gap for gap in gaps if gap[1] - gap[0] >= ALWAYS_CUT_SECONDS or gap in at_an_edge]
    edges = [0.0, *(edge for gap in long for edge in gap), total]
    spans = zip(edges[::2], edges[1::2], strict=True)
    return [(start, end) for start, end in spans if end - start > 3 * FRAME_SECONDS]


def _split(
    span: Pause, gaps: list[Pause], decibels: NDArray[np.float32], longest: float
) -> list[Pause]:
    """Cut it until each part fits."""
    start, end = span
    if end - start <= longest:
        return [span]
    cut = _best_cut(span, gaps, decibels, longest / 8)
    before, after = (start, cut[0]), (cut[1], end)
    return [*_split(before, gaps, decibels, longest), *_split(after, gaps, decibels, longest)]


def _best_cut(
    span: Pause, gaps: list[Pause], decibels: NDArray[np.float32], margin: float
) -> Pause:
    """The longest pause, or failing that the quietest moment, away from the span's ends."""
    start, end = span
    if inside := [gap for gap in gaps if start + margin < gap[0] and gap[1] < end - margin]:
        return max(inside, key=lambda gap: gap[1] - gap[0])
    first, last = (round(t / FRAME_SECONDS) for t in (start + 2 * margin, end - 2 * margin))
    return ((first + int(decibels[first:last].argmin())) * FRAME_SECONDS,) * 2
