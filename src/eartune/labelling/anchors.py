"""Runs of words that a transcript and a model agree on, found in time linear in their length."""

import bisect
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from rapidfuzz.distance import LCSseq

UNIQUE_RUN_WORDS = 4
MIN_PINS_TOGETHER, TOGETHER_WORDS = 8, 100
MIN_SURE_RUN_WORDS = 3
MIN_PAIRS_TOGETHER, PAIRS_TOGETHER_WORDS = 12, 40  # unrelated texts share about one word in eight
WINDOW_WORDS = 2_000  # matched at a time, at a cost of its square


class Agreement(NamedTuple):
    typed: int  # the index of its first word on each side
    heard: int
    length: int

    @property
    def ends(self) -> tuple[int, int]:
        return self.typed + self.length, self.heard + self.length

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return [(self.typed + i, self.heard + i) for i in range(self.length)]


def agreeing_runs(typed: Sequence[str], heard: Sequence[str]) -> list[Agreement]:
    """In order on both sides. Phrases that occur once on each side keep the rest in step."""
    chain = _longest_chain(_unique_pairs(typed, heard))
    # Where much is repeated, a lone phrase may be unique on each side by accident.
    together = _in_company(chain, MIN_PINS_TOGETHER, TOGETHER_WORDS)
    pins = [(0, 0), *together, (len(typed), len(heard))]
    runs: list[Agreement] = []
    for (typed_from, heard_from), (typed_to, heard_to) in pairwise(pins):
        for run in _common_runs(typed[typed_from:typed_to], heard[heard_from:heard_to]):
            run = Agreement(typed_from + run.typed, heard_from + run.heard, run.length)
            if runs and (run.typed, run.heard) == runs[-1].ends:
                earlier = runs.pop()
                run = earlier._replace(length=earlier.length + run.length)
            runs.append(run)
    return runs


def sure_pairs(runs: Sequence[Agreement]) -> list[tuple[int, int]]:
    """The words that hardly agree by chance: those of a long run, or of many short ones together.

    A word that is misheard whenever it is repeated leaves only short runs.
    """
    every = [pair for run in runs for pair in run.pairs]
    in_long_runs = (pair for run in runs if run.length >= MIN_SURE_RUN_WORDS for pair in run.pairs)
    return sorted({*in_long_runs, *_in_company(every, MIN_PAIRS_TOGETHER, PAIRS_TOGETHER_WORDS)})


def _unique_pairs(typed: Sequence[str], heard: Sequence[str]) -> list[tuple[int, int]]:
    def once(words: Sequence[str]) -> dict[tuple[str, ...], int]:
        starts = range(len(words) - UNIQUE_RUN_WORDS + 1)
        phrases = [tuple(words[start : start + UNIQUE_RUN_WORDS]) for start in starts]
        counts = Counter(phrases)
        return {phrase: index for index, phrase in enumerate(phrases) if counts[phrase] == 1}

    in_typed, in_heard = once(typed), once(heard)
    return [(in_typed[phrase], in_heard[phrase]) for phrase in in_typed if phrase in in_heard]


def _longest_chain(pairs: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Find the longest chain of pairs whose second numbers rise, as their first ones do."""
    tails: list[int] = []  # for each length, the pair that ends the lowest chain of it
    before: list[int] = []
    for index, (_, heard) in enumerate(pairs):
        length = bisect.bisect_left(tails, heard, key=lambda tail: pairs[tail][1])
        before.append(tails[length - 1] if length else -1)
        tails[length : length + 1] = [index]
    chain, index = [], tails[-1] if tails else -1
    while index >= 0:
        chain.append(pairs[index])
        index = before[index]
    return chain[::-1]


def _in_company(pairs: Sequence[tuple[int, int]], count: int, words: int) -> list[tuple[int, int]]:
    """Keep each pair that begins `count` of them within so many words, on both sides."""
    return [
        pair
        for pair, last in zip(pairs, pairs[count - 1 :], strict=False)
        if max(last[0] - pair[0], last[1] - pair[1]) < words
    ]


def _common_runs(typed: Sequence[str], heard: Sequence[str]) -> Iterator[Agreement]:
    """Match a window at a time. Only its first half is believed, since its end is arbitrary."""
    typed_at = heard_at = 0
    while typed_at < len(typed) and heard_at < len(heard):
        ours = typed[typed_at : typed_at + WINDOW_WORDS]
        theirs = heard[heard_at : heard_at + WINDOW_WORDS]
        is_last = max(len(ours), len(theirs)) < WINDOW_WORDS
        blocks = [b for b in LCSseq.opcodes(ours, theirs).as_matching_blocks() if b.size]
        believed = [b for b in blocks if is_last or max(b.a, b.b) < WINDOW_WORDS // 2] or blocks[:1]
        yield from (Agreement(typed_at + b.a, heard_at + b.b, b.size) for b in believed)
        if is_last:
            return
        last = believed[-1] if believed else None
        typed_at += last.a + last.size if last else WINDOW_WORDS // 2
        heard_at += last.b + last.size if last else WINDOW_WORDS // 2
