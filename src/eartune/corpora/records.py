"""The small frozen types that readers yield and that the rest of eartune takes."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from eartune.errors import EartuneError

if TYPE_CHECKING:
    from eartune.corpora.audio_paths import RecordingTree

UNKNOWN_DURATION = 0.0

Facts = tuple[tuple[str, str], ...]  # names and values, such as a speaker's accent


@dataclass(frozen=True, slots=True)
class ShardCell:
    """The audio is embedded in the Parquet or Arrow file that `Utterance.audio` names."""

    column: str
    row_group: int  # or Arrow's record batch
    row: int


@dataclass(frozen=True, slots=True)
class TarMember:
    """The audio is these bytes of the tar file that `Utterance.audio` names."""

    offset_bytes: int
    size_bytes: int


Embedded = ShardCell | TarMember


@dataclass(frozen=True, slots=True)
class Command:
    """The audio is what the shell command in `Utterance.audio` prints."""

    folder: str


@dataclass(frozen=True, slots=True)
class Unavailable:
    """The manifest has a transcript, but no audio that may be read."""

    reason: str


@dataclass(frozen=True, slots=True)
class Utterance:
    id: str
    audio: str
    text: str
    duration: float = UNKNOWN_DURATION  # seconds; if unknown, the checks measure it
    start: float = 0.0
    speaker: str | None = None
    language: str | None = None
    where: str = ""  # file:line
    is_segment: bool = False  # else the whole file is the clip, whatever `duration` says
    channel: int | None = None  # counted from 0; None mixes them all
    source: Embedded | Command | Unavailable | None = None  # None for a plain file
    split: str | None = None  # as its row writes it, if there is a column for that
    digest: str = field(default="", compare=False)  # of its audio file, if the checks opened that
    model_labelled: bool = False  # such a clip never validates or tests
    columns: Facts = field(default=(), compare=False)  # its other values


@dataclass(frozen=True, slots=True)
class Problem:
    where: str
    problem: str
    usable: bool  # True: only suspicious


@dataclass(frozen=True, slots=True)
class BadRow(Problem):
    """A row that gives no clip, though it does say which split it belongs to."""

    split: str


Entry = Utterance | Problem  # what a reader yields


class ReadingLog:
    """Where a reader says how it understood its files, for `eartune check` and a run's log."""

    def __init__(self) -> None:
        self.statements: dict[str, None] = {}  # each once, in order
        self.files: set[str] = set()  # all that were read
        self.encodings: set[str] = set()  # of those
        self.left_out: Counter[str] = Counter()  # what is no clip and no fault, by its description

    def say(self, statement: str) -> None:
        self.statements[statement] = None

    def include(self, other: "ReadingLog") -> None:
        self.statements |= other.statements
        self.files |= other.files
        self.encodings |= other.encodings
        self.left_out += other.left_out

    def sentences(self) -> list[str]:
        counts = [f"Left out, {what}: {count:,}." for what, count in self.left_out.items()]
        encodings = [f"Encoding: {', '.join(sorted(self.encodings))}."] if self.encodings else []
        return [*self.statements, *counts, *encodings]


@dataclass(frozen=True)
class ReadOptions:
    layout: str | None = None
    audio_root: str | None = None
    columns: Mapping[str, str] | None = None  # from a field, such as "text", to its column
    allow_commands: bool = False
    encoding: str | None = None  # of the text files that are not Unicode; by default, detected
    tier: str | None = (
        None  # of annotations: names or patterns, between commas; of subtitles: a tag
    )
    language: str | None = None  # picks among subtitles in several languages
    blank_is_silence: bool = False  # whether a blank transcript is right even beside loud audio
    skip_unusable: bool = False  # whether clips that can't be scored are left out, not refused
    literal_text: bool = False  # whether all of a transcript is words, even what looks like marks
    first_channel: int | None = None  # the number that a channel column gives it: 0 or 1
    translate: bool = False  # whether a clip's text is its English translation, where it has both
    # Set for each manifest as it is read.
    log: ReadingLog = field(default_factory=ReadingLog, compare=False, repr=False)
    recordings: "RecordingTree | None" = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.first_channel not in (None, 0, 1):
            raise EartuneError(f"data.first_channel={self.first_channel} must be 0 or 1.")

    @classmethod
    def of_settings(cls, settings: Mapping[str, Any]) -> "ReadOptions":
        """From a corpus's section of a config, where YAML has made numbers of some names."""

        def text(key: str) -> str | None:
            value = settings.get(key)
            if isinstance(value, list | tuple):
                return ",".join(map(str, value))
            return "no" if value is False else None if value is None else str(value)  # Norwegian

        columns = {key: name for key, name in (settings.get("columns") or {}).items() if name}
        return cls(
            layout=text("layout"),
            audio_root=text("audio_root"),
            columns=columns,
            allow_commands=bool(settings.get("allow_commands")),
            encoding=text("encoding"),
            tier=text("tier"),
            language=text("language"),
            blank_is_silence=bool(settings.get("blank_is_silence")),
            skip_unusable=bool(settings.get("skip_unusable")),
            literal_text=bool(settings.get("literal_text")),
            first_channel=settings.get("first_channel"),
        )


@dataclass(frozen=True)
class ModelLimits:
    max_seconds: float
    max_tokens: int
    count_tokens: Callable[[str], int]  # with the prompt and the end token
    has_language: Callable[[str], bool] | None = None  # if it takes only some


NO_LIMITS = ModelLimits(math.inf, sys.maxsize, len)


@dataclass(frozen=True)
class Split:
    name: str
    utterances: Sequence[Utterance]
    problems: Sequence[Problem]
    layout: str = ""
    reading: Sequence[str] = ()  # how its files were understood, in sentences
    unusable: Mapping[str, Problem] = field(default_factory=dict)  # by each clip's id
    lost_rows: Sequence[Problem] = ()  # so broken that they gave no clip


@dataclass(frozen=True)
class Corpus:
    train: Split | None
    val: Split | None
    test: Split | None
    notes: Sequence[str]
    excluded: Mapping[str, int] = field(default_factory=dict)  # by split: clips left out on request
    overlapping: int = 0  # training clips that were dropped, since they share audio with others

    @property
    def splits(self) -> list[Split]:
        return [split for split in (self.train, self.val, self.test) if split is not None]
