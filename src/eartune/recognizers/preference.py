"""Text as a second source: what the user's terms and language model add to the audio's evidence.

A preference scores text, not tokens, so that one serves every family. A decoder adds the score of
each hypothesis so far to its log probability.
"""

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Self

import regex
from torch import Tensor

from eartune.language_model import LanguageModel
from eartune.scoring.writing import UNSPACED

# Of one term. A text that leaves a term gives its bonus back, which must not outweigh the audio.
MAX_COUNTED_BYTES = 12
CANDIDATE_TOKENS = 16  # the likeliest at each step, among which a preference chooses
TEXTS_KEPT = 50_000
# A token may end within a character. Python keeps such bytes in a text as these lone surrogates.
KEEP_BYTES = "surrogateescape"
PART_OF_A_CHARACTER = "".join(map(chr, range(0xDC80, 0xDD00)))
_WORD_EDGE = regex.compile(rf"(?<![\w\p{{M}}])|(?![\w\p{{M}}])|(?={UNSPACED})|(?<={UNSPACED})")


def written_forms(term: str) -> set[str]:
    """A term as it is given, and as it would be written in or at the start of a sentence."""
    forms = {term, term[:1].upper() + term[1:]}
    return forms | ({term.lower(), term.title()} if term.isupper() else set())


class TextPreference:
    """Scores a transcript, or the beginning of one, in nats.

    Args:
        terms: Words and phrases, which are matched exactly.
        term_bonus: For each byte of a term, since a letter of Chinese says as much as three of
            English.
    """

    def __init__(self, terms: Iterable[str] = (), term_bonus: float = 0.0) -> None:
        self._term_bonus = term_bonus
        self._terms = set(terms) - {""}
        self._beginnings = {
            spelled[: end + 1].decode(errors=KEEP_BYTES)
            for spelled in map(str.encode, self._terms)
            for end in range(len(spelled))
        }
        self._language_model: LanguageModel | None = None
        self._weight = 0.0
        self._terms_in = lru_cache(TEXTS_KEPT)(self._count_terms)

    def __bool__(self) -> bool:
        return bool(self._terms or self._weight)

    def with_language_model(self, language_model: LanguageModel, weight: float) -> Self:
        both = copy.copy(self)
        both._language_model, both._weight = language_model, weight
        return both

    def score(self, text: str, *, has_ended: bool = False) -> float:
        """Until the text has ended, a term that has only begun counts for as far as it goes."""
        score = self._term_bonus * self._terms_in(text, has_ended) if self._terms else 0.0
        if self._language_model and self._weight:
            whole = text.rstrip(PART_OF_A_CHARACTER)
            score += self._weight * self._language_model.advantage(whole, has_ended)
        return score

    def _count_terms(self, text: str, has_ended: bool) -> int:
        """The bytes of the text that belong to a term."""
        edges = {edge.start() for edge in _WORD_EDGE.finditer(text)}
        counted = counted_up_to = 0
        for start in sorted(edges):
            end = longest = start
            while end < len(text) and text[start : end + 1] in self._beginnings:
                end += 1
                is_whole = end in edges and text[start:end] in self._terms
                if is_whole or (end == len(text) and not has_ended):
                    longest = end
            own = text[max(start, counted_up_to) : longest].encode(errors=KEEP_BYTES)
            counted += min(len(own), MAX_COUNTED_BYTES)
            counted_up_to = max(longest, counted_up_to)
        return counted


class TokenBias:
    """Shallow fusion, for a model that writes token by token. It is a logits processor too.

    Args:
        preference: What to add to the logits.
        text_of: Turns tokens into text, which may end in `PART_OF_A_CHARACTER`.
        end: The token that ends a transcript, if there is one.
    """

    def __init__(
        self, preference: TextPreference, text_of: Callable[[list[int]], str], end: int | None
    ) -> None:
        self._score, self._text_of, self._end = preference.score, text_of, end

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        return self.applied(input_ids.tolist(), scores)

    def applied(self, histories: Sequence[Sequence[int]], logits: Tensor) -> Tensor:
        """Each row's history is the tokens before it. An unlikely token gets the least gain."""
        candidates = logits.topk(min(CANDIDATE_TOKENS, logits.shape[-1])).indices
        rows = map(self._gains, histories, candidates.tolist())
        gains = (logits := logits.float()).new_tensor(list(rows))
        least = gains.amin(dim=-1, keepdim=True)
        return (logits + least).scatter_add(1, candidates, gains - least)

    def _gains(self, history: Sequence[int], token_ids: Sequence[int]) -> list[float]:
        before = self._score(self._text_of([*history]))
        return [
            self._score(self._text_of([*history, each]), has_ended=each == self._end) - before
            for each in token_ids
        ]
