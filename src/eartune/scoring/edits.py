"""Edit counts per clip: the one source of every rate and interval."""

import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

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
    runaway: bool = field(default=False, kw_only=True)  # decoding looped, and was cut off
    language: str | None = field(default=None, kw_only=True)  # of its texts, if that is known

    @classmethod
    def from_json(cls, line: Mapping[str, Any]) -> Self:
        return cls(**{each.name: line[each.name] for each in fields(cls) if each.name in line})

    def normalized(self, normalizer: Normalizer) -> tuple[str, str]:
        """The reference and the hypothesis, as they are compared."""
        normalize = normalizer.suited_to(self.language, self.reference)
        return normalize(self.reference), normalize(self.hypothesis)

    def recounted(self, normalizer: Normalizer) -> Self:
        """The same texts, with the counts that `normalizer` gives them."""
        wanted, heard = self.normalized(normalizer)
        words = jiwer.process_words(wanted, heard)
        letters = jiwer.process_characters(close_up_unspaced(wanted), close_up_unspaced(heard))
        return replace(
            self,
            words=words.hits + words.substitutions + words.deletions,
            substitutions=words.substitutions,
            deletions=words.deletions,
            insertions=words.insertions,
            characters=letters.hits + letters.substitutions + letters.deletions,
            character_errors=letters.substitutions + letters.deletions + letters.insertions,
        )

    @property
    def word_errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions


def score_clip(
    id: str,
    speaker: str | None,
    reference: str,
    hypothesis: str,
    normalizer: Normalizer,
    language: str | None = None,
) -> ScoredClip:
    uncounted = ScoredClip(id, speaker, reference, hypothesis, 0, 0, 0, 0, 0, 0, language=language)
    return uncounted.recounted(normalizer)


def error_rate(errors: int, length: int) -> float:
    """Against nothing at all, each inserted word counts as one whole error, as in jiwer."""
    return errors / max(length, 1)


def unnormalized_wer(clips: Iterable[ScoredClip], normalizer: Normalizer) -> float:
    """WER with case and punctuation counted. `normalizer` only says whether tags are."""
    errors = words = 0
    for clip in clips:
        # An accent stored apart from its letter is still the same spelling.
        wanted = unicodedata.normalize("NFC", normalizer.spoken_part(clip.reference)).split()
        heard = unicodedata.normalize("NFC", normalizer.spoken_part(clip.hypothesis)).split()
        edits = jiwer.process_words(" ".join(wanted), " ".join(heard))
        errors += edits.substitutions + edits.deletions + edits.insertions
        words += len(wanted)
    return error_rate(errors, words)
