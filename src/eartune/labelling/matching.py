"""Pairing stretches of a transcript with stretches of speech, and leaving out what fits nothing.

The transcript is cut into phrases at its sentence ends, and the speech into bursts at its pauses.
A clip is some phrases with some bursts. Dynamic programming finds the clips that gain most in all,
where a clip gains by each letter that both sides have and loses by each that only one has.
"""

import bisect
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from rapidfuzz.distance import Indel, LCSseq

from eartune.labelling.anchors import Agreement, agreeing_runs, sure_pairs
from eartune.labelling.typed_text import TypedWord

# Gains and costs are in letters. Unrelated English has a likeness of about 0.35.
NEUTRAL_LIKENESS = 0.45
CUT_GAIN = 5.0  # at a full pause, and less at a shorter one: clips end where speakers do
FULL_PAUSE_SECONDS = 0.9
CUT_COST = 1.0
MID_SENTENCE_CUT_COST = 12.0
LONG_SENTENCE_CUT_COST = 3.8
SKIP_COST = 3.0  # for each stretch of speech left out, so that a misheard last word is not

LONG_SENTENCE_WORDS = 80  # about as many as a clip holds
WORDS_FROM_A_MATCH = 3  # how far from a word that was heard as typed a cut may be
SLACK_BURSTS = 4
MAX_BAND_BURSTS = 300
MAX_CLIP_PHRASES = 20
MAX_LENGTH_RATIO = 2.5
MAX_UNMATCHED_LETTERS = 14  # in a row, on one side only: some three words
SAFE_PAUSE_SECONDS = 0.5
# Unmatched letters at an edge that is in doubt: after a shorter pause, and after a longer one.
CLOSE_EDGE_LETTERS, OPEN_EDGE_LETTERS = 2, 8


@dataclass(frozen=True, slots=True)
class Burst:
    """Sound between two pauses, with what was heard in it and the keys of those words."""

    start: float  # seconds, with a margin of silence
    end: float
    pause_before_seconds: float
    text: str
    keys: tuple[str, ...]


class Match(NamedTuple):
    words: range  # of the transcript
    bursts: range
    score: float  # the likeness of their letters, from 0 to 1


class _Step(NamedTuple):
    gain: float
    phrase: int  # where it came from
    burst: int
    is_clip: bool = False
    skips_speech: bool = False


def match_clips(
    words: Sequence[TypedWord], bursts: Sequence[Burst], max_seconds: float, min_score: float
) -> list[Match]:
    """The clips, in order. One that may hold more or less than its words is left out."""
    if not (words and bursts):
        return []
    burst_of = [index for index, burst in enumerate(bursts) for _ in burst.keys]
    runs = agreeing_runs([word.key for word in words], [key for b in bursts for key in b.keys])
    cuts = _phrase_cuts(words, runs, burst_of)
    grid = _Grid(words, cuts, bursts, _bands(list(cuts), runs, burst_of, len(bursts)), max_seconds)
    matches = grid.best_clips()
    in_a_clip = {index for match in matches for index in match.bursts}
    return [
        match
        for match in matches
        if match.score >= min_score and _is_sound(match, words, bursts, in_a_clip)
    ]


def _phrase_cuts(
    words: Sequence[TypedWord], runs: Sequence[Agreement], burst_of: Sequence[int]
) -> dict[int, float]:
    """Return the places where the transcript may be cut, in order, each with its cost.

    They are the ends of sentences, and wherever a pause may lie: a sentence may be too long for a
    clip, be right only in part, or lack its full stop.
    """
    ends = [0, *(index for index, word in enumerate(words, 1) if word.ends_sentence)]
    costs = dict.fromkeys(ends, 0.0)
    pairs = [pair for run in runs for pair in run.pairs]
    marks = [(-1, -1), *pairs, (len(words), len(burst_of))]
    for (typed_before, heard_before), (typed_after, heard_after) in pairwise(marks):
        is_inside = heard_before >= 0 and heard_after < len(burst_of)
        if is_inside and burst_of[heard_before] == burst_of[heard_after]:
            continue
        between = range(typed_before + 1, typed_after + 1)
        for cut in {*between[:WORDS_FROM_A_MATCH], *between[-WORDS_FROM_A_MATCH:]} - costs.keys():
            sentence = bisect.bisect(ends, cut)
            if ends[sentence] - ends[sentence - 1] > LONG_SENTENCE_WORDS:
                costs[cut] = LONG_SENTENCE_CUT_COST
            elif cut in (between[0], between[-1]):
                costs[cut] = MID_SENTENCE_CUT_COST
    return dict(sorted(costs.items()))


def _bands(
    cuts: Sequence[int], runs: Sequence[Agreement], burst_of: Sequence[int], bursts: int
) -> list[range]:
    """For each cut of the transcript, find the cuts of the speech that it may go with."""
    pins = [(-1, 0), *((typed, burst_of[heard]) for typed, heard in sure_pairs(runs))]
    pins.append((cuts[-1], bursts))
    bands = []
    for index, cut in enumerate(cuts):
        # From the pins beyond the phrases on either side, in case one of these matched by chance.
        before = pins[max(bisect.bisect_left(pins, (cuts[max(index - 1, 0)], -1)) - 1, 0)]
        after = pins[bisect.bisect_left(pins, (cuts[min(index + 1, len(cuts) - 1)], -1))]
        low, high = max(before[1] - SLACK_BURSTS, 0), min(after[1] + SLACK_BURSTS, bursts)
        if high - low > MAX_BAND_BURSTS and after[0] - before[0] > MAX_BAND_BURSTS:
            middle = low + (high - low) * (cut - before[0]) // (after[0] - before[0])
            low = max(middle - MAX_BAND_BURSTS // 2, low)
            high = min(middle + MAX_BAND_BURSTS // 2, high)
        bands.append(range(low, high + 1))
    return bands


class _Grid:
    """Finds the best way to each pair of a cut in the transcript and a cut in the speech."""

    def __init__(
        self,
        words: Sequence[TypedWord],
        cut_costs: Mapping[int, float],
        bursts: Sequence[Burst],
        bands: Sequence[range],
        max_seconds: float,
    ) -> None:
        cuts = list(cut_costs)
        self._cuts, self._bursts, self._bands, self._max_seconds = cuts, bursts, bands, max_seconds
        self._typed = _Letters(["".join(w.key for w in words[a:b]) for a, b in pairwise(cuts)])
        self._heard = _Letters(["".join(burst.keys) for burst in bursts])
        self._text_cut_costs = list(cut_costs.values())
        pauses = [*(burst.pause_before_seconds for burst in bursts), math.inf]
        self._speech_cut_gains = [
            CUT_GAIN * min(seconds / FULL_PAUSE_SECONDS, 1) - CUT_COST for seconds in pauses
        ]
        self._best: list[dict[int, _Step]] = []

    def best_clips(self) -> list[Match]:
        for phrase, band in enumerate(self._bands):
            self._best.append(row := {})
            for burst in band:
                row[burst] = max(self._steps_to(phrase, burst))
        matches = []
        phrase = len(self._cuts) - 1
        burst = max(self._best[phrase], key=lambda index: self._best[phrase][index].gain)
        while phrase:
            step = self._best[phrase][burst]
            if step.is_clip:
                typed = self._typed.between(step.phrase, phrase)
                heard = self._heard.between(step.burst, burst)
                words = range(self._cuts[step.phrase], self._cuts[phrase])
                score = Indel.normalized_similarity(typed, heard)
                matches.append(Match(words, range(step.burst, burst), score))
            phrase, burst = step.phrase, step.burst
        return matches[::-1]

    def _steps_to(self, phrase: int, burst: int) -> Iterator[_Step]:
        if not phrase:
            yield _Step(0.0, 0, 0, skips_speech=True)
            return
        # Leave out a phrase. Its band may end short of this one.
        above = min(burst, self._bands[phrase - 1][-1])
        if step := self._best[phrase - 1].get(above):
            yield _Step(step.gain, phrase - 1, above, skips_speech=step.skips_speech)
        if step := self._best[phrase].get(burst - 1):  # leave out a burst
            has_words = bool(self._bursts[burst - 1].keys)
            cost = SKIP_COST if has_words and not step.skips_speech else 0.0
            yield _Step(step.gain - cost, phrase, burst - 1, False, step.skips_speech or has_words)
        yield _Step(-math.inf, phrase - 1, self._bands[phrase - 1][0])
        if burst and self._bursts[burst - 1].keys:
            yield from self._clips_to(phrase, burst)

    def _clips_to(self, phrase: int, burst: int) -> Iterator[_Step]:
        end = self._bursts[burst - 1].end
        for first_burst in reversed(range(burst)):
            if end - self._bursts[first_burst].start > self._max_seconds:
                return
            if not self._bursts[first_burst].keys:
                continue
            heard = self._heard.between(first_burst, burst)
            edges = (self._speech_cut_gains[first_burst] + self._speech_cut_gains[burst]) / 2
            for first in reversed(range(max(phrase - MAX_CLIP_PHRASES, 0), phrase)):
                if not (step := self._best[first].get(first_burst)):
                    continue
                typed = self._typed.between(first, phrase)
                if len(typed) > MAX_LENGTH_RATIO * len(heard):
                    break
                if len(heard) <= MAX_LENGTH_RATIO * len(typed):
                    shared = LCSseq.similarity(typed, heard)
                    gain = 2 * shared - NEUTRAL_LIKENESS * len(typed + heard)
                    cost = (self._text_cut_costs[first] + self._text_cut_costs[phrase]) / 2
                    yield _Step(step.gain + gain + edges - cost, first, first_burst, is_clip=True)


class _Letters:
    """Parts joined into one string, so that any range of them is a slice."""

    def __init__(self, parts: Sequence[str]) -> None:
        self._text, self._offsets = "".join(parts), [0, *accumulate(map(len, parts))]

    def between(self, first: int, last: int) -> str:
        return self._text[self._offsets[first] : self._offsets[last]]


def _is_sound(
    match: Match, words: Sequence[TypedWord], bursts: Sequence[Burst], in_a_clip: set[int]
) -> bool:
    """Reject a clip with a stretch on one side only, or an edge that may belong elsewhere."""
    typed = "".join(words[index].key for index in match.words)
    heard = "".join(key for index in match.bursts for key in bursts[index].keys)
    matching = Indel.opcodes(typed, heard).as_matching_blocks()
    blocks = [(block.a, block.b, block.size) for block in matching if block.size > 2]
    marks = [(0, 0, 0), *blocks, (len(typed), len(heard), 0)]
    gaps = [(a - a0 - size, b - b0 - size) for (a0, b0, size), (a, b, _) in pairwise(marks)]
    if any(abs(ours - theirs) > MAX_UNMATCHED_LETTERS for ours, theirs in gaps):
        return False
    first, after = match.bursts.start, match.bursts.stop
    edges = [
        (gaps[0], match.words.start, first, first - 1),
        (gaps[-1], match.words.stop, after, after),
    ]
    for gap, cut, burst, neighbour in edges:
        is_mid_sentence = cut > 0 and not words[cut - 1].ends_sentence
        has_neighbour = 0 <= neighbour < len(bursts)
        is_close = has_neighbour and bursts[burst].pause_before_seconds < SAFE_PAUSE_SECONDS
        if is_close and (is_mid_sentence or neighbour not in in_a_clip):
            if max(gap) > CLOSE_EDGE_LETTERS:
                return False
        elif is_mid_sentence and max(gap) > OPEN_EDGE_LETTERS:
            return False
    return True
