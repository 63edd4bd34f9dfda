"""Tiers of timed annotations, as Praat and ELAN keep them: which hold speech, and their clips."""

import bisect
import fnmatch
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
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
from eartune.corpora.records import Entry, Problem, ReadOptions
from eartune.errors import EartuneError

MAX_FILE_BYTES = 64 << 20
MAX_TIERS = 200
MIN_MEDIAN_SECONDS = 0.4  # shorter segments are words or phones
MAX_OVERLAP_SHARE = 0.5  # two speakers overlap less; a text and its translation, more

# Words in tiers' names, with the abbreviations of Toolbox and FLEx.
_NOT_SPEECH = re.compile(
    r"translat\w*|gloss\w*|gls|morph\w*|notes?|comments?|ref|segnum|ft|mb|ge|ps|pos|nt|"
    r"gestures?|gaze|noises?|events?|tones?"
)
_SMALL_UNITS = re.compile(r"words?|phones?|phonemes?|syllables?|mau|kan")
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


@dataclass(frozen=True)
class Document:
    tiers: Sequence[Tier]
    media: Sequence[str] = ()  # where it says that its recording is


def read_documents(
    path: Path, options: ReadOptions, suffix: str, parse: Callable[[Path, list[Problem]], Document]
) -> Iterator[Entry]:
    """The clips of one annotation file, or of all in a folder that end in `suffix`.

    `parse` reads a file, and may add problems to the list that it is given.
    """
    folder = path if path.is_dir() else path.parent
    locator = AudioLocator(folder, options.audio_root)
    recording_of = files_beside(folder, AUDIO_SUFFIXES)
    recordings = audio_files_in(folder) if path == folder else []
    unannotated = {composed(audio.stem): audio for audio in recordings}
    for file in files_in(folder, [suffix.lower()]) if path == folder else [path]:
        options.log.files.add(str(file))
        unannotated.pop(composed(file.stem), None)
        problems: list[Problem] = []
        try:
            if file.is_file() and file.stat().st_size > MAX_FILE_BYTES:
                raise BadValueError(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB; split it")
            document = parse(file, problems)
            beside = None if options.audio_root else recording_of(file)
            places = map(locator.locate, [*document.media, file.stem])
            audio = beside or next((Path(p) for p in places if Path(p).is_file()), None)
            if audio is None:
                raise BadValueError(
                    "its recording is not beside it, under the same name; if it is elsewhere, "
                    "set data.audio_root (--audio-root)"
                )
            unannotated.pop(composed(audio.stem), None)
            yield from clips_of_tiers(document.tiers, file, str(audio.absolute()), options)
        except BadValueError as error:
            yield Problem(str(file), str(error), usable=False)
        yield from problems
    for audio in unannotated.values():
        yield Problem(str(audio), f"has no {suffix} of the same name", usable=False)


def clips_of_tiers(
    tiers: Sequence[Tier], file: Path, audio: str, options: ReadOptions
) -> Iterator[Entry]:
    """Each annotation of the tiers that hold speech is a clip."""
    filled = [tier for tier in tiers if tier.annotations]
    if not filled:
        raise BadValueError("no tier has an interval with any text")
    if len(filled) > MAX_TIERS:
        raise BadValueError(f"it is over the limit of {MAX_TIERS} tiers")
    chosen = _named(filled, options.tier) if options.tier else _holding_speech(filled, file)
    if filled[0].name:
        unread = _listing([tier for tier in filled if tier not in chosen])
        options.log.say(f"Tiers: {_listing(chosen)}." + (f" Not read: {unread}." if unread else ""))
    for tier in chosen:
        seconds = median(a.end - a.start for a in tier.annotations)
        if seconds < MIN_MEDIAN_SECONDS and not options.tier:
            doubt = f"its segments last about {seconds:.2f} s, so they are words or phones"
            yield Problem(str(file), f"{doubt}; each becomes a clip", usable=True)
        speaker = _speaker_of(tier)
        for begins, ends, text, where in tier.annotations:
            try:
                start, duration, _ = clip_span(max(begins, 0), None, ends)
            except BadValueError as error:
                yield Problem(where, str(error), usable=False)
                continue
            yield segment(audio, start, duration, text, speaker, where)


def _named(tiers: Sequence[Tier], wanted: str) -> list[Tier]:
    patterns = [composed(name).strip().casefold() for name in (wanted, *wanted.split(","))]

    def is_wanted(tier: Tier) -> bool:
        name = composed(tier.name).strip().casefold()
        return not name or name in patterns or any(fnmatch.fnmatchcase(name, p) for p in patterns)

    if chosen := list(filter(is_wanted, tiers)):
        return chosen
    raise BadValueError(f"data.tier (--tier) is {wanted!r}, but its tiers are {_listing(tiers)}")


def _holding_speech(tiers: Sequence[Tier], file: Path) -> list[Tier]:
    """Choose tiers by their names. Refuse the choice unless they take turns, as speakers do."""
    for unwanted in (_NOT_SPEECH, _SMALL_UNITS):
        tiers = [t for t in tiers if not any(map(unwanted.fullmatch, _words(t.name)))] or tiers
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

    return max(share(one, other), share(other, one))


def _speaker_of(tier: Tier) -> str | None:
    """Return the participant, or else the tier's name less any word such as `transcription`."""
    parts = [part for part in re.split(r"@| - ", tier.name) if not _GENERIC.fullmatch(part.lower())]
    return clean_label(tier.participant) or clean_label(parts[-1] if parts else None)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.partition("@")[0].lower())


def _listing(tiers: Sequence[Tier]) -> str:
    return ", ".join(repr(tier.name[:40]) for tier in tiers[:20])
