"""Which clips a model has trained on, kept as short hashes so that it can know them anywhere.

A line has a hash of a clip's name and text. Then come a hash of its recording, its channel, its
start and its end, so that a copy or another cut of the same audio is known too. A noise or
a room that training mixed in has a line with just the hash of its file.
"""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from eartune.corpora import Utterance
from eartune.corpora.shared_audio import Span, SpanIndex, digest_of, size_of
from eartune.errors import damaged
from eartune.runs.atomic import write_text
from eartune.runs.migration import format_1_marks, marks_in_format_1_line

TRAINING_CLIPS_FILE = "training_clips.txt"


class TrainingClips:
    """`clip in training_clips` says whether a clip shares audio with one that was trained on."""

    def __init__(self, lines: Sequence[str] = (), path: Path = Path(TRAINING_CLIPS_FILE)) -> None:
        self._lines, self._path = lines, path

    @classmethod
    def of(cls, clips: Iterable[Utterance], sound_digests: Iterable[str] = ()) -> "TrainingClips":
        def line(clip: Utterance) -> str:
            start, end, channel = Span.of(clip)
            recording = _hashed(clip.digest or _unopened_name(clip))
            return f"{_name_mark(clip)} {recording} {channel} {start:.2f} {end:.2f}"

        return cls([*map(line, clips), *map(_sound_mark, sound_digests)])

    @classmethod
    def read(cls, folder: Path) -> "TrainingClips":
        """Those of a run, an adapter or an export. None for a folder that another tool wrote."""
        adapters = folder.resolve().parent
        for place in [folder, *([adapters.parent] if adapters.name == "adapters" else [])]:
            if (path := place / TRAINING_CLIPS_FILE).is_file():
                return cls(path.read_text("ascii", "replace").splitlines(), path)
        return cls()

    def write(self, folder: Path) -> None:
        if self._lines:
            write_text(folder / TRAINING_CLIPS_FILE, "".join(f"{line}\n" for line in self._lines))

    def __or__(self, other: "TrainingClips") -> "TrainingClips":
        return TrainingClips(list(dict.fromkeys([*self._lines, *other._lines])))

    def __contains__(self, clip: Utterance) -> bool:
        if not self._lines:
            return False
        marks, spans = self._index
        if not marks.isdisjoint([_name_mark(clip), *map(_hashed, format_1_marks(clip))]):
            return True
        recordings = map(_hashed, (digest_of(clip), _unopened_name(clip)))
        return any(spans.find(recording, Span.of(clip)) for recording in recordings)

    def has_sound(self, digest: str) -> bool:
        """Whether training mixed in the noise or the room whose file has that digest."""
        marks, _ = self._index
        return _sound_mark(digest) in marks

    @cached_property
    def _index(self) -> tuple[set[str], SpanIndex[bool]]:
        marks, spans = set[str](), SpanIndex[bool]()
        for line in self._lines:
            if len(fields := line.split()) < 5:
                marks.update(marks_in_format_1_line(fields))
                continue
            try:
                name, recording, channel, start, end = fields
                span = Span(float(start), float(end), None if channel == "None" else int(channel))
                spans.add(recording, span, True)
            except (ValueError, OverflowError) as error:
                raise damaged(self._path, error) from error
            marks.add(name)
        return marks, spans


def _name_mark(clip: Utterance) -> str:
    """This knows a clip whose file was encoded again. Speakers' folders often reuse file names."""
    span = f"{clip.start:.2f} {clip.duration:.2f} {clip.channel}"
    return _hashed(f"{_folder_and_name(clip)} {span} {clip.text}")


def _sound_mark(digest: str) -> str:
    return _hashed(f"sound {digest}")


def _unopened_name(clip: Utterance) -> str:
    """What stands for the content of a file that no check opened, as in a very large corpus."""
    return f"{_folder_and_name(clip)} {size_of(clip)} {clip.source}"


def _folder_and_name(clip: Utterance) -> str:
    return "/".join(clip.audio.rsplit("/", 2)[-2:])


def _hashed(fact: str) -> str:
    return hashlib.blake2b(fact.encode(errors="replace"), digest_size=6).hexdigest()
