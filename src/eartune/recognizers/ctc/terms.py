"""Favouring the user's terms in a CTC model's transcript, where its frames allow them."""

from collections.abc import Sequence

import torch
from rapidfuzz import fuzz, process
from torch import Tensor
from torch.nn import functional

from eartune.recognizers.ctc.vocabulary import CtcVocabulary, SpelledWord, join_words

MIN_LIKENESS_PERCENT = 60  # below this, a term's likelihood is not worth computing
BONUS_PER_CHARACTER = 1.0  # in nats
FRAMES_AROUND = 3


class TermCorrector:
    """Puts a term in the place of similar words if, with a bonus, it is likelier than they are."""

    def __init__(self, terms: Sequence[str], vocabulary: CtcVocabulary) -> None:
        self._vocabulary = vocabulary
        spellings = (join_words(vocabulary.words(self._frames_of(term))) for term in terms)
        self._terms = [term for term in dict.fromkeys(spellings) if term]
        lengths = (len(vocabulary.words(self._frames_of(term))) for term in self._terms)
        self._most_words = max(lengths, default=0) + 1  # it may have been heard as two

    def corrected(self, words: list[SpelledWord], logits: Tensor) -> list[SpelledWord]:
        log_probabilities = logits.detach().float().log_softmax(dim=-1).cpu()
        result: list[SpelledWord] = []
        first = 0
        while first < len(words):
            lasts = range(first + 1, min(first + self._most_words, len(words)) + 1)
            gain, term, last = max(
                (*self._best_term(words, first, last, log_probabilities), last) for last in lasts
            )
            if gain > 0:
                frames = [frame for word in words[first:last] for frame in word.frames]
                result.append(SpelledWord(term, frames, words[first].follows_space))
                first = last
            else:
                result.append(words[first])
                first += 1
        return result

    def _best_term(
        self, words: Sequence[SpelledWord], first: int, last: int, log_probabilities: Tensor
    ) -> tuple[float, str]:
        """What the most similar term gains over these words, in nats."""
        heard = join_words(words[first:last])
        found = process.extractOne(
            heard, self._terms, scorer=fuzz.ratio, score_cutoff=MIN_LIKENESS_PERCENT
        )
        if not found:
            return 0.0, ""
        # A little wider, for a missed letter, but never into the words on either side.
        start = max(
            words[first].frames[0] - FRAMES_AROUND, words[first - 1].frames[-1] + 1 if first else 0
        )
        end = words[last - 1].frames[-1] + 1 + FRAMES_AROUND
        frames = log_probabilities[
            start : min(end, words[last].frames[0]) if last < len(words) else end
        ]
        cost = self._loss(found[0], frames) - self._loss(heard, frames)
        return BONUS_PER_CHARACTER * len(found[0]) - cost, found[0]

    def _loss(self, text: str, log_probabilities: Tensor) -> float:
        targets = torch.tensor(self._vocabulary.targets(text))
        lengths = torch.tensor(len(log_probabilities)), torch.tensor(len(targets))
        blank = self._vocabulary.blank
        return float(functional.ctc_loss(log_probabilities, targets, *lengths, blank, "sum"))

    def _frames_of(self, term: str) -> list[int]:
        """Frames that would be read as the term, in the letters that the vocabulary has."""
        blank = self._vocabulary.blank
        return [each for token_id in self._vocabulary.targets(term) for each in (token_id, blank)]
