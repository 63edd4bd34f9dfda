"""Transcribing recordings of any length, a passage at a time, and writing that as subtitles."""

import html
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

import torch

from eartune.audio.decoding import SAMPLE_RATE_HZ, AudioSource, length_seconds, load_audio
from eartune.audio.pauses import is_silent
from eartune.console import printable, quiet_models
from eartune.corpora.lists import Terms, read_terms
from eartune.inference.opening import ModelSource
from eartune.recognizers.protocol import Segment, Waveform, WordedSegment
from eartune.training.language_detection import UNDETERMINED_LANGUAGE

MIN_REMAINDER_SECONDS = 0.2  # holds no word, and a header's length may be off by as much

Progress = Callable[[float, float], None]  # seconds done, and in all
Found = TypeVar("Found", bound=Segment)


class Transcriber:
    """Turns recordings of any length into text.

    Args:
        model: A run folder, an adapter folder, an exported folder or a hub name.
        language: By default the one that the model was trained on; else it is detected per file.
        beams: 1 decodes greedily.
        base: Where an adapter's base model is, if it has moved.
        device: Such as `cpu` or `cuda:1`.
        terms: Words and phrases to favour: a list, or a file with one on each line.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        language: str | None = None,
        beams: int = 1,
        base: str | None = None,
        device: str = "auto",
        terms: Terms = None,
    ) -> None:
        source, favoured = ModelSource.find(model), read_terms(terms)
        with quiet_models():
            self._listener = source.listen(base, beams, device, terms=favoured, language=language)
        own = self._listener.language
        self.language = self._listener.resolve_language(language) if language else own

    @torch.no_grad()
    def text(self, audio: AudioSource, progress: Progress | None = None) -> str:
        """A clip that fits the model's window is decoded whole, without timestamps."""
        if length_seconds(audio) > self._listener.limits.max_seconds:
            return " ".join(segment.text for segment in self.segments(audio, progress))
        clip = load_audio(audio, 0.0, self._listener.limits.max_seconds)
        if is_silent(clip):
            return ""
        encoded = self._listener.encode([clip], [self._language_of(clip)])
        return self._listener.transcribe(encoded)[0].text

    def segments(self, audio: AudioSource, progress: Progress | None = None) -> Iterator[Segment]:
        """In order and without overlap. Only one passage of audio is in memory at a time."""
        return self._segments(audio, progress, self._listener.find_segments)

    def words(
        self, audio: AudioSource, progress: Progress | None = None
    ) -> Iterator[WordedSegment]:
        """The same segments, each with its `words`, which have times and a confidence."""
        return self._segments(audio, progress, self._listener.find_worded_segments)

    def _segments(
        self,
        audio: AudioSource,
        progress: Progress | None,
        find: Callable[[Waveform, str], list[Found]],
    ) -> Iterator[Found]:
        total_seconds, passage_seconds = length_seconds(audio), self._listener.passage_seconds
        start, previous_end, language = 0.0, 0.0, None
        while not start or total_seconds - start > MIN_REMAINDER_SECONDS:
            if progress:
                progress(start, total_seconds)
            passage = load_audio(audio, start, passage_seconds)
            found = []
            if not is_silent(passage):
                language = language or self._language_of(passage)
                found = find(passage, language)
            done_seconds = passage_seconds
            is_cut = total_seconds - start > passage_seconds + MIN_REMAINDER_SECONDS
            if is_cut and found and passage_seconds / 2 < found[-1].start < passage_seconds:
                done_seconds = found.pop().start  # it may end mid-word, so it is heard again
            limit = min(start + done_seconds, total_seconds)
            for segment in found:
                moved = _moved(segment, start, previous_end, limit)
                previous_end = moved.end
                yield moved
            start += done_seconds

    def _language_of(self, passage: Waveform) -> str:
        opening = passage[: int(self._listener.limits.max_seconds * SAMPLE_RATE_HZ)]
        return self.language or self._listener.detect_language([opening]) or UNDETERMINED_LANGUAGE


def _moved(segment: Found, offset: float, earliest: float, latest: float) -> Found:
    """From a passage's times to the recording's, and kept between two of those."""
    start = min(max(offset + segment.start, earliest), latest)
    end = min(max(offset + segment.end, start), latest)
    moved = replace(segment, start=round(start, 3), end=round(end, 3))
    if isinstance(moved, WordedSegment):
        return replace(moved, words=[_moved(word, offset, start, end) for word in moved.words])
    return moved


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
