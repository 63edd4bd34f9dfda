"""Edit counts per clip: the one source of every rate and interval."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

import jiwer

from eartune.scoring.normalizers import Normalizer
from eartune.scoring.writing import close_up_unspaced


@dataclass(frozen=True)
class ScoredClip:
    """The texts are as they came; the counts are of their normalised forms."""

    id: str
    speaker: str | None
    reference: str
    hypothesis: str
    words: int
    substitutions: int
    deletions: int
    insertions: int
    characters: int
    character_errors: int

    @property
    def word_errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions


def score_clip(
    id: str, speaker: str | None, reference: str, hypothesis: str, normalizer: Normalizer
) -> ScoredClip:
    wanted, heard = normalizer(reference), normalizer(hypothesis)
    words = jiwer.process_words(wanted, heard)
    letters = jiwer.process_characters(close_up_unspaced(wanted), close_up_unspaced(heard))
    return ScoredClip(
        id=id,
        speaker=speaker,
        reference=reference,
        hypothesis=hypothesis,
        words=words.hits + words.substitutions + words.deletions,
        substitutions=words.substitutions,
        deletions=words.deletions,
        insertions=words.insertions,
        characters=letters.hits + letters.substitutions + letters.deletions,
        character_errors=letters.substitutions + letters.deletions + letters.insertions,
    )


def error_rate(errors: int, length: int) -> float:
    """Against nothing at all, each inserted word counts as one whole error, as in jiwer."""
    return errors / max(length, 1)


def unnormalized_wer(clips: Iterable[ScoredClip]) -> float:
    """WER with case and punctuation counted."""
    errors = words = 0
    for clip in clips:
        # An accent stored apart from its letter is still the same spelling.
        wanted = unicodedata.normalize("NFC", clip.reference).split()
        heard = unicodedata.normalize("NFC", clip.hypothesis).split()
        edits = jiwer.process_words(" ".join(wanted), " ".join(heard))
        errors += edits.substitutions + edits.deletions + edits.insertions
        words += len(wanted)
    return error_rate(errors, words)
