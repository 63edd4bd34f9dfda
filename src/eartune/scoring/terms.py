"""How often a list of terms is written where it was said, and only there."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from eartune.scoring.edits import ScoredClip
from eartune.scoring.normalizers import Normalizer
from eartune.scoring.writing import split_words


@dataclass(frozen=True)
class TermCounts:
    said: int = 0  # in the references
    written: int = 0  # in the hypotheses
    found: int = 0  # in both, of the same clip

    @property
    def recall(self) -> float | None:
        return self.found / self.said if self.said else None

    @property
    def precision(self) -> float | None:
        return self.found / self.written if self.written else None

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"recall": self.recall, "precision": self.precision}


def count_terms(
    clips: Sequence[ScoredClip], terms: Sequence[str], normalizer: Normalizer
) -> dict[str, TermCounts]:
    """A term counts as whole words, after the normaliser. Those that it makes alike count once."""
    language = next((clip.language for clip in clips if clip.language), None)
    normalize = normalizer.suited_to(language, " ".join(terms))

    def words_of(text: str) -> tuple[str, ...]:
        return tuple(word.strip() for word in split_words(normalize(text)))

    term_of = {words: term for term in reversed(terms) if (words := words_of(term))}
    lengths = set(map(len, term_of))

    def terms_in(text: str) -> Counter[str]:
        words = words_of(text)
        phrases = (words[i : i + n] for n in lengths for i in range(len(words) - n + 1))
        return Counter(term_of[phrase] for phrase in phrases if phrase in term_of)

    said, written, found = Counter[str](), Counter[str](), Counter[str]()
    for clip in clips:
        said.update(in_reference := terms_in(clip.reference))
        written.update(in_hypothesis := terms_in(clip.hypothesis))
        found.update(in_reference & in_hypothesis)
    return {t: TermCounts(said[t], written[t], found[t]) for t in reversed(term_of.values())}


def total_of(counts: Sequence[TermCounts]) -> TermCounts:
    return TermCounts(
        *(sum(getattr(c, name) for c in counts) for name in ("said", "written", "found"))
    )
