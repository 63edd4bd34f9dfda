"""How likely a text is, letter by letter, in any script and even with words that are new."""

import math
from collections.abc import Sequence
from functools import lru_cache

from eartune.language_model.ngrams import END, START, NGrams, estimate
from eartune.scoring.spellings import fold_text
from eartune.scoring.writing import split_words

SPELLING_ORDER = 4
SPELLED_WORDS = 50_000  # enough to learn how a language spells
UNSEEN_LETTER_PROBABILITY = 1e-3
LEAST_PROBABILITY = 1e-30
TEXTS_KEPT = 100_000

History = tuple[str, ...]


def words_of(text: str) -> list[str]:
    """Without case or punctuation. In a script without spaces, each letter is a word."""
    folded = fold_text(text)
    return folded.split() if folded.isascii() else [word.strip() for word in split_words(folded)]


class LanguageModel:
    """Word n-grams, and a model of their words' spelling for the words that they lack."""

    def __init__(self, ngrams: NGrams) -> None:
        self.ngrams = ngrams
        words = ngrams.vocabulary
        self._spelling = estimate(words[:: len(words) // SPELLED_WORDS + 1], SPELLING_ORDER)
        # What a word costs on average with no context. Without that back, shorter texts would win.
        chances = {word: ngrams.probability((), f"{word} ", 0.0) for word in words}
        nats = sum(-p * math.log(p) for p in chances.values() if p > 0)
        self.nats_per_byte = nats / sum(p * (len(w.encode()) + 1) for w, p in chances.items())
        self._after = lru_cache(TEXTS_KEPT)(self._read)
        self._of_word = lru_cache(TEXTS_KEPT)(self._log_probability_of_word)
        self._of_letters = lru_cache(TEXTS_KEPT)(self._probability_of_letters)

    def advantage(self, text: str, has_ended: bool) -> float:
        """By how many nats the text is likelier than a typical one of its length."""
        log_probability, size_bytes = self.measure(text, has_ended)
        return log_probability + self.nats_per_byte * size_bytes

    def measure(self, text: str, has_ended: bool) -> tuple[float, int]:
        """The log probability that a sentence is, or begins with, `text`; and its words' size."""
        settled, _, last = text.rpartition(" ")
        state = self._after(settled)
        if has_ended:
            history, log_probability, size_bytes = self._followed_by(state, words_of(last))
            return log_probability + self._of_word(history, f"{END} "), size_bytes + 1
        # A letter that may begin a word stands for whatever comes next.
        *whole, begun = words_of(last + "a")
        history, log_probability, size_bytes = self._followed_by(state, whole)
        if begun := begun[:-1]:
            log_probability += self._of_word(history, begun)
        return log_probability, size_bytes + len(begun.encode())

    def _read(self, text: str) -> tuple[History, float, int]:
        return self._followed_by(((START,), 0.0, 0), words_of(text))

    def _followed_by(
        self, state: tuple[History, float, int], words: Sequence[str]
    ) -> tuple[History, float, int]:
        history, log_probability, size_bytes = state
        for word in words:
            log_probability += self._of_word(history, f"{word} ")
            history = (*history, word)[-max(self.ngrams.order - 1, 1) :]
            size_bytes += len(word.encode()) + 1
        return history, log_probability, size_bytes

    def _log_probability_of_word(self, history: History, beginning: str) -> float:
        unlisted = 0.0 if beginning.startswith(END) else self._of_letters(beginning)
        probability = self.ngrams.probability(history, beginning, unlisted)
        return math.log(max(probability, LEAST_PROBABILITY))

    def _probability_of_letters(self, beginning: str) -> float:
        letters = [START, *(END if letter == " " else letter for letter in beginning)]
        return math.prod(
            self._spelling.probability(letters[:at], f"{letters[at]} ", UNSEEN_LETTER_PROBABILITY)
            for at in range(1, len(letters))
        )
