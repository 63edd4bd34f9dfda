"""Drift: how far a tuned model's transcripts of general speech are from its base model's."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from eartune.scoring.edits import score_clip
from eartune.scoring.normalizers import make_normalizer
from eartune.scoring.writing import count_sentence_marks


class Heard(NamedTuple):
    text: str
    language: str  # empty if it is not known
    runaway: bool


def measure_drift(before: Sequence[Heard], after: Sequence[Heard]) -> dict[str, Any] | None:
    """The CER of `after` against `before`, and their marks. None if there is nothing to compare.

    Clips on which the base model looped are left out. Each counts as at most wholly changed.
    """
    pairs = [pair for pair in zip(before, after, strict=True) if not pair[0].runaway]
    normalizer = make_normalizer()
    clips = [score_clip("", None, b.text, a.text, normalizer, b.language) for b, a in pairs]
    groups = {
        "all": clips,
        "english": [clip for clip in clips if clip.language == "en"],
        "other": [clip for clip in clips if clip.language not in ("en", "")],
    }
    changed = {
        name: sum(min(clip.character_errors, clip.characters) for clip in group) / characters
        for name, group in groups.items()
        if (characters := sum(clip.characters for clip in group))
    }
    if not changed:
        return None
    return {
        "clips": len(clips),
        "cer": changed,
        "marks_before": sum(count_sentence_marks(clip.reference) for clip in clips),
        "marks_after": sum(count_sentence_marks(clip.hypothesis) for clip in clips),
    }


def describe_drift(drift: Mapping[str, Any]) -> str:
    changed = drift["cer"]
    text = f"{changed['all']:.1%} of the base model's characters changed"
    if {"english", "other"} <= changed.keys():  # which differ too much for their mean to tell
        text = (
            f"{changed['english']:.1%} of the base model's characters changed in English and "
            f"{changed['other']:.1%} in other languages"
        )
    if drift["marks_before"]:
        text += f", and its {drift['marks_before']} punctuation marks became {drift['marks_after']}"
    kind = "synthetic clips" if drift["source"] == "builtin" else "clips of replay.root"
    return f"{text}, on {drift['clips']} {kind} that were not replayed"
