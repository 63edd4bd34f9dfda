"""Noticing that many errors are only a second spelling of the same words."""

from collections.abc import Sequence
from typing import NamedTuple

import regex

from eartune.scoring.edits import ScoredClip, score_clip
from eartune.scoring.normalizers import make_normalizer

MIN_SHARE_OF_ERRORS = 0.1
MAX_CLIPS_RESCORED = 2_000


class _Remedy(NamedTuple):
    normalizer: str
    script: str  # a pattern that finds it
    what_differs: str


_REMEDIES = (
    _Remedy("chinese", r"\p{Han}", "traditional against simplified characters"),
    _Remedy("arabic", r"\p{Arabic}", "vowel marks and variants of letters"),
    _Remedy("persian", r"\p{Arabic}", "vowel marks, and Arabic against Persian letters"),
    _Remedy("hebrew", r"\p{Hebrew}", "vowel points"),
)
_PERSIAN_LETTER = regex.compile("[پچژگیک]")


def spelling_advice(clips: Sequence[ScoredClip], normalizer_name: str) -> str | None:
    """A sentence that names a better normaliser, if one would remove much of the error."""
    name, _, tags = normalizer_name.partition("+")
    clips = [clip for clip in clips if clip.character_errors]
    clips = clips[:: len(clips) // MAX_CLIPS_RESCORED + 1]
    if name != "default" or not clips:
        return None
    texts = " ".join(f"{clip.reference} {clip.hypothesis}" for clip in clips)
    other_language = "arabic" if _PERSIAN_LETTER.search(texts) else "persian"
    before = sum(clip.character_errors for clip in clips)
    for remedy in _REMEDIES:
        if remedy.normalizer == other_language or not regex.search(remedy.script, texts):
            continue
        folding = make_normalizer(remedy.normalizer, drop_tags=bool(tags))
        rescored = (score_clip("", None, c.reference, c.hypothesis, folding) for c in clips)
        share = 1 - sum(clip.character_errors for clip in rescored) / before
        if share >= MIN_SHARE_OF_ERRORS:
            return (
                f"{share:.0%} of the character errors are only {remedy.what_differs}. "
                f"scoring.normalizer={remedy.normalizer} (--normalizer {remedy.normalizer}) "
                "doesn't count those."
            )
    return None
