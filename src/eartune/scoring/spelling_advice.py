"""Noticing that many errors are only numbers, written in digits on one side alone."""

from collections.abc import Sequence

from eartune.scoring.edits import ScoredClip
from eartune.scoring.normalizers import Normalizer, make_normalizer
from eartune.scoring.writing import main_language

MIN_SHARE_OF_ERRORS = 0.1
MAX_CLIPS_RESCORED = 2_000


def spelling_advice(clips: Sequence[ScoredClip], normalizer: Normalizer) -> str | None:
    """A sentence that names the `english` normaliser, if that would remove much of the error.

    Whether 42 for forty-two is an error depends on what the text is for, so no default decides it.
    """
    wrong = [clip for clip in clips if clip.word_errors]
    wrong = wrong[:: len(wrong) // MAX_CLIPS_RESCORED + 1]
    if normalizer.name != "default" or not wrong:
        return None
    english = make_normalizer("english", normalizer.drop_tags)
    spared = sum(
        clip.word_errors - clip.recounted(english).word_errors
        for clip in wrong
        if main_language(clip.language) in ("en", "und", "")
        and _has_digits(clip.reference) != _has_digits(clip.hypothesis)
    )
    if (share := spared / sum(clip.word_errors for clip in wrong)) < MIN_SHARE_OF_ERRORS:
        return None
    return (
        f"{share:.0%} of the word errors are only numbers in digits against numbers in words. "
        "scoring.normalizer=english (--normalizer english) doesn't count those."
    )


def _has_digits(text: str) -> bool:
    return any(map(str.isdecimal, text))
