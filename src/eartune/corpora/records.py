"""The small frozen types that readers yield and that the rest of eartune takes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

UNKNOWN_DURATION = 0.0


@dataclass(frozen=True, slots=True)
class ParquetCell:
    """The audio is embedded in the Parquet file that `Utterance.audio` names."""

    column: str
    row_group: int
    row: int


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
    duration: float  # seconds
    start: float = 0.0
    speaker: str | None = None
    language: str | None = None
    where: str = ""  # file:line
    is_segment: bool = False  # else the whole file is the clip, whatever `duration` says
    channel: int | None = None  # counted from 0; None mixes them all
    source: ParquetCell | Command | Unavailable | None = None  # None for a plain file


@dataclass(frozen=True, slots=True)
class Problem:
    where: str
    problem: str
    usable: bool  # True: only suspicious


@dataclass(frozen=True)
class ReadOptions:
    layout: str | None = None
    audio_root: str | None = None
    columns: Mapping[str, str] | None = None  # from a field, such as "text", to its column
    allow_commands: bool = False
    encoding: str | None = None  # of the text files that are not Unicode


@dataclass(frozen=True)
class ModelLimits:
    max_seconds: float
    max_tokens: int
    count_tokens: Callable[[str], int]  # with the prompt and the end token


@dataclass(frozen=True)
class Split:
    name: str
    utterances: Sequence[Utterance]
    problems: Sequence[Problem]
    layout: str = ""


@dataclass(frozen=True)
class Corpus:
    train: Split | None
    val: Split | None
    test: Split | None
    notes: Sequence[str]

    @property
    def splits(self) -> list[Split]:
        return [split for split in (self.train, self.val, self.test) if split is not None]
