"""Favouring the user's terms while a decoder writes, by raising their tokens' logits."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from torch import Tensor

# In nats. A term gets more once it has begun, since by then the audio has spoken for it.
FIRST_TOKEN_BONUS = 2.0
LATER_TOKEN_BONUS = 4.0


def written_forms(terms: Sequence[str]) -> set[str]:
    """Each term as it is given, and as it would be written in or at the start of a sentence."""
    forms = {form for term in terms for form in (term, term[:1].upper() + term[1:])}
    return forms | {
        form for term in terms if term.isupper() for form in (term.lower(), term.title())
    }


class TermBias:
    """A logits processor for transformers, which eartune's own greedy loop calls too.

    transformers' `sequence_bias` would go through every term at each token.
    """

    def __init__(self, terms: Iterable[Sequence[int]]) -> None:
        following: dict[tuple[int, ...], set[int]] = defaultdict(set)
        for token_ids in terms:
            for length, token_id in enumerate(token_ids):
                following[tuple(token_ids[:length])].add(token_id)
        self._first = sorted(following.pop((), ()))
        self._following = dict(following)
        self._longest = max(map(len, following), default=0)

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        return self.applied(input_ids.tolist(), scores.clone())

    def applied(self, histories: Sequence[Sequence[int]], logits: Tensor) -> Tensor:
        """`logits`, changed in place. Each row's history is the tokens before it."""
        logits[:, self._first] += FIRST_TOKEN_BONUS
        for row, history in enumerate(histories):
            lengths = range(1, min(len(history), self._longest) + 1)
            begun = (self._following.get(tuple(history[-length:]), ()) for length in lengths)
            if token_ids := sorted({token_id for each in begun for token_id in each}):
                logits[row, token_ids] += LATER_TOKEN_BONUS
        return logits
