"""Whether clips share audio: the same file, a copy of it, or an overlapping span of either."""

import functools
import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

from eartune.audio.decoding import AudioError
from eartune.corpora.cache import file_stamp
from eartune.corpora.clips import content_digest, load_clip
from eartune.corpora.records import Utterance

MIN_SHARED_SECONDS = 0.05  # less is the rounding of two neighbours' times, and holds no speech
BUCKET_SECONDS = 30
MAX_DURATION_GAP_SECONDS = 0.011  # between two manifests' figures for the same samples

Owner = TypeVar("Owner")


class Span(NamedTuple):
    start: float  # seconds
    end: float
    channel: int | None  # None is all of them

    @classmethod
    def of(cls, clip: Utterance) -> "Span":
        return cls(clip.start, clip.start + clip.duration, clip.channel)

    def overlaps(self, other: "Span") -> bool:
        shared_seconds = min(self.end, other.end) - max(self.start, other.start)
        channels = {self.channel, other.channel} - {None}
        return shared_seconds >= MIN_SHARED_SECONDS and len(channels) < 2


class SpanIndex(Generic[Owner]):
    """Spans of recordings, each with what it belongs to."""

    def __init__(self) -> None:
        self._spans: dict[tuple[Hashable, int], list[tuple[Span, Owner]]] = defaultdict(list)

    def add(self, recording: Hashable, span: Span, owner: Owner) -> None:
        for bucket in _buckets(span):
            self._spans[recording, bucket].append((span, owner))

    def find(self, recording: Hashable, span: Span) -> Owner | None:
        """The owner of a span that overlaps this one."""
        for bucket in _buckets(span):
            for other, owner in self._spans.get((recording, bucket), ()):
                if span.overlaps(other):
                    return owner
        return None


class AudioIndex:
    """A few clips, against which any number of others can be checked."""

    def __init__(self, clips: Iterable[Utterance]) -> None:
        self._spans = SpanIndex[Utterance]()
        self._sizes: set[str] = set()
        self._by_text: dict[str, list[Utterance]] = defaultdict(list)
        self._by_samples: dict[str, dict[bytes | None, Utterance]] = {}
        for clip in clips:
            self._spans.add((clip.audio, clip.source), Span.of(clip), clip)
            self._by_text[clip.text].append(clip)
            if digest := digest_of(clip):
                self._spans.add(digest, Span.of(clip), clip)
                self._sizes.add(digest.partition(":")[0])

    def twin_of(self, clip: Utterance) -> Utterance | None:
        """One of the indexed clips that shares audio with this one."""
        twin = self._spans.find((clip.audio, clip.source), Span.of(clip))
        # Most files of a large corpus were never opened, and their sizes clear nearly all.
        if not twin and (clip.digest or size_of(clip) in self._sizes):
            twin = self._spans.find(digest_of(clip), Span.of(clip))
        return twin or self._twin_in_another_container(clip)

    def _twin_in_another_container(self, clip: Utterance) -> Utterance | None:
        """A FLAC of a WAV has other bytes, but the same text, length and samples."""
        alike = self._by_text.get(clip.text, ())
        if not any(abs(c.duration - clip.duration) < MAX_DURATION_GAP_SECONDS for c in alike):
            return None
        if clip.text not in self._by_samples:
            self._by_samples[clip.text] = {_samples_digest(each): each for each in alike}
        samples = _samples_digest(clip)
        return self._by_samples[clip.text].get(samples) if samples else None


def digest_of(clip: Utterance) -> str:
    """That of its recording, which is opened if no check has. Empty if it can't be."""
    if clip.digest or clip.source:
        return clip.digest
    return _file_digest(clip.audio, file_stamp(clip.audio))


def size_of(clip: Utterance) -> str:
    """Of its file, in bytes, as a digest begins with it. Empty if there is no such file."""
    return file_stamp(clip.audio).partition(":")[0]


@functools.lru_cache(maxsize=256)  # asked again for each segment of a recording
def _file_digest(path: str, stamp: str) -> str:
    with suppress(OSError, ValueError):
        return content_digest(path)
    return ""


def _samples_digest(clip: Utterance) -> bytes | None:
    with suppress(AudioError):
        return hashlib.sha256(load_clip(clip).tobytes()).digest()
    return None


def _buckets(span: Span) -> range:
    first = int(span.start // BUCKET_SECONDS)
    # An unusable clip may claim any length, so the count is bounded at over an hour.
    return range(first, min(int(span.end // BUCKET_SECONDS), first + 200) + 1)
