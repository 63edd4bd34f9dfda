"""Reading `--lm FILE`, and keeping the sentences that will be scored out of it."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from pathlib import Path

import regex

from eartune.corpora.text_files import read_lines
from eartune.errors import EartuneError
from eartune.language_model.arpa import is_arpa, read_arpa
from eartune.language_model.model import LanguageModel, words_of
from eartune.language_model.ngrams import NGrams, estimate
from eartune.scoring import remove_tags
from eartune.scoring.writing import lacks_spaces

MAX_WORDS = 5_000_000
WORD_ORDER, LETTER_ORDER = 3, 5  # the second is for a script without spaces
SENTENCES_JUDGED = 2_000
# A shorter sentence is held only by an equal one. A longer one is held wherever its words stand in
# a row, and so is any long run of them.
MIN_RUN_WORDS, LONG_RUN_WORDS = 4, 8
# An ARPA file may list so many of the sentences of this length, since a few are commonplace.
MAX_LISTED_SHARE, TELLING_WORDS = 0.2, 6
_SENTENCE_END = regex.compile(r"(?<=[\p{Sentence_Terminal}--\p{ASCII}])|(?<=[.!?])\s", regex.V1)

Sentence = list[str]


class LanguageFile:
    """A text or an ARPA file, read once to make models that must not know certain sentences."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path = path
        self._arpa = read_arpa(path, encoding) if is_arpa(path, encoding) else None
        self._sentences = [] if self._arpa else list(_read_sentences(path, encoding))
        if not (self._arpa or self._sentences):
            raise EartuneError(f"--lm {path} holds no words. Give plain text, or an ARPA file.")

    def model_without(self, held_out: Sequence[str] = ()) -> tuple[LanguageModel, int]:
        """The model, and how many of those texts were left out of it."""
        if self._arpa:
            _check_arpa_lacks(held_out, self._arpa, self.path)
            return LanguageModel(self._arpa), 0
        sentences, left_out = _without(held_out, self._sentences)
        if not sentences:
            raise EartuneError(
                f"--lm {self.path} holds only sentences of the clips that are scored, which are "
                "left out. Give other text of the domain, such as the training transcripts."
            )
        is_unspaced = lacks_spaces(map("".join, sentences[:SENTENCES_JUDGED]))
        ngrams = estimate(sentences, LETTER_ORDER if is_unspaced else WORD_ORDER)
        return LanguageModel(ngrams), left_out

    def may_hide(self, texts: Sequence[str]) -> bool:
        """Whether it could have been made from those texts without `model_without` noticing."""
        return bool(self._arpa and texts and not _telling_sentences(texts, self._arpa))


def _sentences_in(text: str) -> list[Sentence]:
    return list(filter(None, map(words_of, _SENTENCE_END.split(remove_tags(text)))))


def _read_sentences(path: Path, encoding: str | None) -> Iterator[Sentence]:
    words = 0
    for number, line in read_lines(path, encoding):
        for sentence in _sentences_in(line):
            if (words := words + len(sentence)) > MAX_WORDS:
                raise EartuneError(
                    f"{path}:{number}: --lm is over the limit of {MAX_WORDS:,} words. Give the "
                    "part that is nearest to your speech, or a pruned ARPA file."
                )
            yield list(map(sys.intern, sentence))


def _without(held_out: Sequence[str], sentences: Sequence[Sentence]) -> tuple[list[Sentence], int]:
    """What is left of the sentences, and how many held-out texts were found in them.

    They are sought across the ends of lines too, since text is often wrapped.
    """
    owners = defaultdict[tuple[str, ...], set[int]](set)
    for index, text in enumerate(held_out):
        for words in map(_comparable, [words_of(remove_tags(text)), *_sentences_in(text)]):
            for start in range(max(len(words) - LONG_RUN_WORDS, 0) + 1):
                owners[words[start : start + LONG_RUN_WORDS]].add(index)
    first_words = {run[0] for run in owners if run}
    written = [word for sentence in sentences for word in sentence]
    stream = _comparable(written)
    edges = dict.fromkeys(accumulate(map(len, sentences), initial=0))
    is_held, found = bytearray(len(stream)), set[int]()
    for start in (at for at, word in enumerate(stream) if word in first_words):
        for end in range(start + 1, min(start + LONG_RUN_WORDS, len(stream)) + 1):
            may_be_held = end - start >= MIN_RUN_WORDS or (start in edges and end in edges)
            if may_be_held and (indices := owners.get(stream[start:end])):
                is_held[start:end] = b"\1" * (end - start)
                found |= indices
    kept = [
        [written[at] for at in run]
        for span in pairwise(edges)
        for held, run in groupby(range(*span), is_held.__getitem__)
        if not held
    ]
    return kept, len(found)


def _comparable(words: Iterable[str]) -> tuple[str, ...]:
    """Turkish in capitals has lost the difference between i and ı by now."""
    return tuple(word.replace("ı", "i") for word in words)


def _telling_sentences(texts: Sequence[str], ngrams: NGrams) -> list[Sentence]:
    """Those that a model would hardly list by chance."""
    if ngrams.order < WORD_ORDER:
        return []
    sentences = (words for text in texts for words in _sentences_in(text))
    return [words for words in sentences if len(words) >= max(TELLING_WORDS, ngrams.order)]


def _check_arpa_lacks(held_out: Sequence[str], ngrams: NGrams, path: Path) -> None:
    """Refuse a finished model that lists the scored text, since nothing can be taken out."""
    order, long = ngrams.order, _telling_sentences(held_out, ngrams)
    listed = [
        words
        for words in long
        if all(ngrams.lists(words[at : at + order]) for at in range(len(words) - order + 1))
    ]
    if len(listed) > MAX_LISTED_SHARE * len(long):
        raise EartuneError(
            f"--lm {path} lists every {order}-gram of {len(listed):,} of the {len(long):,} long "
            f"held-out sentences, such as {' '.join(listed[0])[:80]!r}, so it was probably "
            "made from them. Make it without them, or give its text, from which they are left out."
        )
