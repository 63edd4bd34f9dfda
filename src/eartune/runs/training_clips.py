"""Which clips a run has trained on, kept as short hashes so that it can know them anywhere."""

import hashlib
from collections.abc import Iterable, Sequence

from eartune.corpora import Utterance
from eartune.runs.atomic import write_text
from eartune.runs.folder import RunFolder


def write_training_clips(run: RunFolder, clips: Iterable[Utterance]) -> None:
    write_text(run.training_clips_path, "".join(" ".join(_marks(clip)) + "\n" for clip in clips))


def read_training_marks(run: RunFolder) -> set[str] | None:
    """None for a run from a release that kept none."""
    path = run.training_clips_path
    return set(path.read_text("ascii", "replace").split()) if path.exists() else None


def marks_of(clips: Iterable[Utterance]) -> set[str]:
    return {mark for clip in clips for mark in _marks(clip)}


def count_marked(clips: Sequence[Utterance], marks: set[str]) -> int:
    return sum(not marks.isdisjoint(_marks(clip)) for clip in clips)


def _marks(clip: Utterance) -> list[str]:
    """By its name and text; and, if its file was opened, by the content of that."""
    span = f"{clip.start:.2f} {clip.duration:.2f} {clip.channel}"
    facts = [f"{clip.audio.rpartition('/')[2]} {span} {clip.text}"]
    if clip.digest:
        facts.append(f"{clip.digest} {clip.start:.2f} {clip.channel}")
    return [hashlib.blake2b(f.encode(errors="replace"), digest_size=6).hexdigest() for f in facts]
