"""Tiers of timed annotations, as transcription tools keep them, and the clips among them."""

import bisect
import fnmatch
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from statistics import median
from typing import NamedTuple

from eartune.corpora.audio_paths import (
    AUDIO_SUFFIXES,
    AudioLocator,
    audio_files_in,
    composed,
    files_beside,
    files_in,
)
from eartune.corpora.fields import BadValueError, clean_label, clip_span, segment
from eartune.corpora.marks import SILENCE_MARKS
from eartune.corpora.records import Entry, Problem, ReadOptions, Utterance
from eartune.errors import EartuneError

MAX_FILE_BYTES = 64 << 20
MAX_TIERS = 200
MIN_MEDIAN_SECONDS = 0.4  # shorter segments are words or phones
MIN_WORD_SECONDS = 0.13
MIN_PAUSE_SECONDS, MAX_PHRASE_SECONDS = 0.3, 20  # where words are joined into clips
MAX_OVERLAP_SHARE = 0.5  # two speakers overlap less; a text and its translation, more

# Words in tiers' names.
_NOT_SPEECH = re.compile(
    r"translat\w*|gloss\w*|gls|morph\w*|notes?|comments?|ref|segnum|"
    r"gestures?|gaze|noises?|events?|tones?"
)
_TOOLBOX_MARKERS = re.compile(r"ft|mb|ge|ps|pos|nt")  # which may be a speaker's initials instead
_TRANSLATION = re.compile(r"translat\w*|ft|english|en|eng")
_PHONES = re.compile(r"phones?|phonemes?|mau")
_SMALL_UNITS = re.compile(r"words?|syllables?|kan")
_GENERIC = re.compile(
    r"transcri\w*|text|txt|tx|sentences?|utterances?|speech|default|ortho\w*|phrases?|words?|"
    r"tier ?\d*|silences|"
)


class Annotation(NamedTuple):
    start: float  # seconds
    end: float
    text: str
    where: str


@dataclass(frozen=True)
class Tier:
    name: str
    annotations: Sequence[Annotation]
    participant: str | None = None
    untimed: Sequence[str] = ()  # the places of its annotations that have no times
    parent: str | None = None  # the tier that it annotates
    is_speech: bool = False  # whatever its name, since its format has a tier for each speaker


class Media(NamedTuple):
    """A recording that a document links to."""

    places: Sequence[str]
    origin_seconds: float = 0.0  # the document's time 0
    is_video: bool = False


@dataclass(frozen=True)
class Document:
    tiers: Sequence[Tier]
    media: Sequence[Media] = ()
    language: str | None = None


def read_documents(
    path: Path, options: ReadOptions, suffix: str, parse: Callable[[Path, ReadOptions], Document]
) -> Iterator[Entry]:
    """The clips of one annotation file, or of all in a folder that end in `suffix`."""
    folder = path if path.is_dir() else path.parent
    locator = AudioLocator(folder, options)
    recording_of = files_beside(folder, AUDIO_SUFFIXES)
    recordings = audio_files_in(folder) if path == folder else []
    unannotated = {composed(audio.stem): audio for audio in recordings}
    for file in files_in(folder, [suffix.lower()]) if path == folder else [path]:
        options.log.files.add(str(file))
        unannotated.pop(composed(file.stem), None)
        try:
            if file.is_file() and file.stat().st_size > MAX_FILE_BYTES:
                raise BadValueError(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB; split it")
            document = parse(file, options)
            for place in (place for media in document.media for place in media.places):
                unannotated.pop(composed(Path(place).stem), None)
            beside = None if options.audio_root else recording_of(file)
            audio, origin_seconds = _recording(document, file, beside, locator)
            unannotated.pop(composed(audio.stem), None)
            tiers = [_shifted(tier, origin_seconds) for tier in document.tiers]
            for item in clips_of_tiers(tiers, file, str(audio.absolute()), options):
                if document.language and isinstance(item, Utterance):
                    item = replace(item, language=document.language)
                yield item
        except BadValueError as error:
            yield Problem(str(file), str(error), usable=False)
    for audio in unannotated.values():
        yield Problem(str(audio), f"has no {suffix} of the same name", usable=False)


def clips_of_tiers(
    tiers: Sequence[Tier], file: Path, audio: str, options: ReadOptions
) -> Iterator[Entry]:
    """Each annotation of the tiers that hold speech is a clip; of words, each phrase is."""
    filled = [tier for tier in tiers if tier.annotations or tier.untimed]
    if not filled:
        raise BadValueError("no tier has an interval with any text")
    if len(filled) > MAX_TIERS:
        raise BadValueError(f"it is over the limit of {MAX_TIERS} tiers")
    chosen = (
        _named(filled, options.tier) if options.tier else _holding_speech(filled, file, options)
    )
    if filled[0].name:
        unread = _listing([tier for tier in filled if tier not in chosen])
        options.log.say(f"Tiers: {_listing(chosen)}." + (f" Not read: {unread}." if unread else ""))
    for tier in chosen:
        speaker = _speaker_of(tier)
        for where in tier.untimed:
            yield Problem(where, "it has no times; align it with the recording", usable=False)
        annotations = tier.annotations if options.literal_text else _phrases(tier, options)
        for begins, ends, text, where in annotations:
            try:
                start, duration, _ = clip_span(max(begins, 0), None, ends)
                yield segment(audio, start, duration, text, speaker, where)
            except BadValueError as error:
                yield Problem(where, str(error), usable=False)


def _recording(
    document: Document, file: Path, beside: Path | None, locator: AudioLocator
) -> tuple[Path, float]:
    """Return the document's recording, and the time in it that is the document's 0."""

    def find(places: Sequence[str]) -> Path | None:
        for path in map(Path, filter(os.path.isfile, map(locator.locate, places))):
            # One elsewhere that has such a file of its own is only a namesake.
            is_above = file.resolve().is_relative_to(path.parent.resolve())
            if is_above or not path.with_suffix(file.suffix).exists():
                return path
        return None

    linked = [] if beside else [(path, m) for m in document.media if (path := find(m.places))]
    if linked:
        tracks = {path.stem: path.name for path, media in linked if not media.is_video}
        speakers = sum(bool(tier.annotations) and not tier.parent for tier in document.tiers)
        if len(tracks) > 1 and speakers > 1:
            raise BadValueError(
                f"it links to {' and '.join(tracks.values())}, which may each be one speaker's; "
                "name it after the recording in which all of them are heard"
            )
        path, media = min(linked, key=lambda pair: pair[1].is_video)
        return path, media.origin_seconds
    if not (audio := beside or find([file.stem])):
        raise BadValueError(
            "its recording is not beside it, under the same name; if it is elsewhere, "
            "set data.audio_root (--audio-root)"
        )
    own = [m for m in document.media if any(p.endswith(audio.name) for p in m.places)]
    tracks_only = [media for media in document.media if not media.is_video]
    origins = {media.origin_seconds for media in own or tracks_only or document.media}
    if len(origins) > 1:
        raise BadValueError(f"its recordings start at different times, and none is {audio.name}")
    return audio, max(origins, default=0.0)


def _shifted(tier: Tier, seconds: float) -> Tier:
    moved = (
        a._replace(start=round(a.start + seconds, 6), end=round(a.end + seconds, 6))
        for a in tier.annotations
    )
    return replace(tier, annotations=list(moved)) if seconds else tier


def _phrases(tier: Tier, options: ReadOptions) -> Sequence[Annotation]:
    """Leave out an aligner's silences, and join its words from one pause to the next."""
    spoken = [a for a in tier.annotations if a.text.strip().lower() not in SILENCE_MARKS]
    if silences := len(tier.annotations) - len(spoken):
        options.log.left_out["intervals that are marked as silence"] += silences
    if len(spoken) < 2 or any(len(a.text.split()) > 1 for a in spoken):
        return spoken
    if (seconds := median(a.end - a.start for a in spoken)) >= MIN_MEDIAN_SECONDS:
        return spoken
    if seconds < MIN_WORD_SECONDS and not options.tier:
        raise BadValueError(
            f"its segments last about {seconds:.2f} s, so they seem to be phones; to train on "
            f"them, set data.tier (--tier) to {tier.name or '*'!r}"
        )
    options.log.say("The segments are single words, so they are joined between pauses.")
    phrases = spoken[:1]
    for word in spoken[1:]:
        last = phrases[-1]
        is_close = last.start <= word.start < last.end + MIN_PAUSE_SECONDS
        if is_close and word.end - last.start <= MAX_PHRASE_SECONDS:
            phrases[-1] = last._replace(end=word.end, text=f"{last.text} {word.text}")
        else:
            phrases.append(word)
    return phrases


def _named(tiers: Sequence[Tier], wanted: str) -> list[Tier]:
    patterns = [composed(name).strip().casefold() for name in (wanted, *wanted.split(","))]

    def is_wanted(tier: Tier) -> bool:
        name = composed(tier.name).strip().casefold()
        return not name or name in patterns or any(fnmatch.fnmatchcase(name, p) for p in patterns)

    if chosen := list(filter(is_wanted, tiers)):
        return chosen
    raise BadValueError(f"data.tier (--tier) is {wanted!r}, but its tiers are {_listing(tiers)}")


def _holding_speech(tiers: Sequence[Tier], file: Path, options: ReadOptions) -> list[Tier]:
    """Choose tiers by their names. Refuse the choice unless they take turns, as speakers do."""
    if all(tier.is_speech for tier in tiers):
        return list(tiers)

    def is_named(pattern: re.Pattern[str], tier: Tier) -> bool:
        return any(map(pattern.fullmatch, _words(tier.name)))

    def is_gloss(tier: Tier) -> bool:
        if not is_named(_TOOLBOX_MARKERS, tier) or tier.name.isupper():
            return False
        overlaps = (_overlap_share(tier, other, False) for other in tiers if other is not tier)
        return "@" in tier.name or bool(tier.parent) or any(s > MAX_OVERLAP_SHARE for s in overlaps)

    kept = [tier for tier in tiers if options.translate and is_named(_TRANSLATION, tier)] or [
        t for t in tiers if not (is_named(_NOT_SPEECH, t) or is_named(_PHONES, t) or is_gloss(t))
    ]
    if not kept:
        raise BadValueError(
            f"none of its tiers, {_listing(tiers)}, is named like a transcript; choose one with "
            "data.tier=NAME (--tier NAME)"
        )
    kept = [tier for tier in kept if not is_named(_SMALL_UNITS, tier)] or kept
    # Whatever hangs from a tier with a name such as `transcription` only annotates it.
    covered = {t.name for t in kept if _GENERIC.fullmatch(t.name.partition("@")[0].lower())}
    for _ in tiers:
        covered |= {tier.name for tier in tiers if tier.parent in covered}
    tiers = [tier for tier in kept if tier.parent not in covered] or kept
    for one, other in combinations(tiers, 2):
        are_two_people = len({one.participant, other.participant} - {None}) == 2
        if _overlap_share(one, other, are_two_people) > MAX_OVERLAP_SHARE:
            raise EartuneError(
                f"{file} has several tiers for the same speech: {_listing(tiers)}. Choose the "
                "transcript's with data.tier=NAME (--tier NAME); a pattern such as 'tx@*' takes "
                "each speaker's."
            )
    return list(tiers)


def _overlap_share(one: Tier, other: Tier, must_coincide: bool) -> float:
    """Return the share of either tier's annotations whose middle is in one of the other's."""

    def share(inner: Tier, outer: Tier) -> float:
        spans = sorted((a.start, a.end) for a in outer.annotations)
        count = 0
        for start, end, *_ in inner.annotations:
            middle = (start + end) / 2
            around = spans[max(bisect.bisect(spans, (middle, middle)) - 1, 0)]
            count += around == (start, end) if must_coincide else around[0] <= middle < around[1]
        return count / len(inner.annotations)

    if not (one.annotations and other.annotations):
        return 0.0
    return max(share(one, other), share(other, one))


def _speaker_of(tier: Tier) -> str | None:
    """Return the participant, or else the tier's name less any word such as `transcription`."""
    parts = [part for part in re.split(r"@| - ", tier.name) if not _GENERIC.fullmatch(part.lower())]
    return clean_label(tier.participant) or clean_label(parts[-1] if parts else None)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.partition("@")[0].lower())


def _listing(tiers: Sequence[Tier]) -> str:
    return ", ".join(repr(tier.name[:40]) for tier in tiers[:20])
