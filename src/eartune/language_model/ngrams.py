"""N-grams in sorted lists, which give the probability of a word's beginning as quickly as a word's.

That lets a decoder consult them at every letter or token, however its model cuts words up.
"""

from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate

START, END = "<s>", "</s>"
USUAL_DISCOUNT = 0.75
DISCOUNTS = (0.1, 0.95)  # the least and the most that a small text may estimate
_AFTER_EVERY_CHARACTER = chr(0x10FFFF)


class NGrams:
    """An interpolated model: P(word | context) = own share + backoff × P(word | shorter context).

    An n-gram is its words, each followed by a space. So all those with one context are neighbours,
    and among them all those whose last word begins alike.
    """

    def __init__(self) -> None:
        self._grams: list[list[str]] = []  # by the length of their context
        self._sums: list[array[float]] = []  # of the own shares of all that come before each
        self._contexts: list[list[str]] = []
        self._backoffs: list[array[float]] = []

    @property
    def order(self) -> int:
        return len(self._grams)

    @property
    def vocabulary(self) -> list[str]:
        return [word for gram in self._grams[0] if (word := gram[:-1]) not in (START, END)]

    def add_order(self, shares: dict[str, float], backoffs: dict[str, float]) -> None:
        """Add the next longer n-grams, and the backoff of each of their contexts."""
        self._grams.append(grams := sorted(shares))
        self._sums.append(array("d", accumulate(map(shares.__getitem__, grams), initial=0.0)))
        self._contexts.append(contexts := sorted(backoffs))
        self._backoffs.append(array("d", map(backoffs.__getitem__, contexts)))

    def probability(self, history: Sequence[str], beginning: str, unlisted: float) -> float:
        """That the next word begins so; or, if `beginning` ends in a space, that it is that word.

        `unlisted` is the same probability for a word that the model doesn't list.
        """
        probability = unlisted
        for length in range(min(len(history) + 1, self.order)):
            context = gram_of(history[len(history) - length :])
            place = bisect_left(contexts := self._contexts[length], context)
            if place < len(contexts) and contexts[place] == context:
                probability *= self._backoffs[length][place]
            grams, sums = self._grams[length], self._sums[length]
            first = bisect_left(grams, context + beginning)
            last = bisect_left(grams, context + beginning + _AFTER_EVERY_CHARACTER, first)
            probability += sums[last] - sums[first]
        return probability

    def lists(self, words: Sequence[str]) -> bool:
        grams, gram = self._grams[len(words) - 1], gram_of(words)
        place = bisect_left(grams, gram)
        return place < len(grams) and grams[place] == gram


def gram_of(words: Sequence[str]) -> str:
    return " ".join(words) + " " if words else ""


def estimate(sentences: Iterable[Sequence[str]], order: int) -> NGrams:
    """Interpolated Kneser-Ney smoothing, with one discount for each order (Ney et al., 1994)."""
    counts = [Counter[str]() for _ in range(order)]
    for sentence in sentences:
        words = [START, *sentence, END]
        for end in range(2, len(words) + 1):
            counts[min(end, order) - 1][gram_of(words[max(end - order, 0) : end])] += 1
    # A shorter n-gram counts once for each word that was seen before it.
    for length in reversed(range(1, order)):
        counts[length - 1].update(gram.partition(" ")[2] for gram in counts[length])
    model = NGrams()
    while counts:
        model.add_order(*_discounted(counts.pop(0)))
    return model


def _discounted(counts: Counter[str]) -> tuple[dict[str, float], dict[str, float]]:
    """Each n-gram's own share, and what that leaves for the backoff of each context."""
    rarest = Counter(count for count in counts.values() if count <= 2)
    discount = rarest[1] / (rarest[1] + 2 * rarest[2]) if rarest[2] else USUAL_DISCOUNT
    discount = min(max(discount, DISCOUNTS[0]), DISCOUNTS[1])
    totals = Counter[str]()
    for gram, count in counts.items():
        totals[_context_of(gram)] += count
    shares, backoffs = {}, defaultdict[str, float](float)
    while counts:
        gram, count = counts.popitem()  # which frees memory as the rest fills it
        total = totals[context := _context_of(gram)]
        shares[gram] = (count - discount) / total
        backoffs[context] += discount / total
    return shares, backoffs


def _context_of(gram: str) -> str:
    return gram[: gram.rfind(" ", 0, -1) + 1]
