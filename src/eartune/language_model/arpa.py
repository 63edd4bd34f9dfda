"""Reading a model in the ARPA format, which KenLM, SRILM and Kaldi write."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from eartune.corpora.text_files import peek_lines, read_lines
from eartune.errors import EartuneError
from eartune.language_model.model import words_of
from eartune.language_model.ngrams import END, START, NGrams, gram_of

MAX_NGRAMS = 5_000_000
UNKNOWN = "<unk>"
LEAST_UNKNOWN_PROBABILITY = 1e-6  # a closed vocabulary would forbid every other word
_COUNT = re.compile(r"ngram\s+(\d{1,2})\s*=\s*(\d{1,18})")
_SECTION = re.compile(r"\\(\d{1,2})-grams:")


class _Entry(NamedTuple):
    words: list[str]
    probability: float
    backoff: float


def is_arpa(path: Path, encoding: str | None = None) -> bool:
    return path.is_file() and "\\data\\" in map(str.strip, peek_lines(path, encoding))


def read_arpa(path: Path, encoding: str | None = None) -> NGrams:
    """Its words lose their case. Of those that then look alike, the commonest stands for all."""
    model, backoffs = NGrams(), dict[str, float]()
    for length, section in groupby(_entries(path, encoding), lambda entry: len(entry.words)):
        entries: Iterable[_Entry] = section
        if length == 1:
            entries = list(entries)
            folded = _folded_words(entries, path)
            unknown = sum(e.probability for e in entries if e.words[0].lower() == UNKNOWN)
            backoffs[""] = max(unknown, LEAST_UNKNOWN_PROBABILITY)
        shares, next_backoffs = {}, {}
        for written, probability, backoff in entries:
            *history, word = words = [folded.get(each, "") for each in written]
            if all(words):
                # The file's probability includes what the shorter context gives.
                shorter = model.probability(history, f"{word} ", 0.0)
                shares[gram := gram_of(words)] = (
                    probability - backoffs.get(gram_of(history), 1.0) * shorter
                )
                if backoff != 1:
                    next_backoffs[gram] = backoff
        model.add_order(shares, backoffs)
        backoffs = next_backoffs
    return model


def _folded_words(unigrams: Iterable[_Entry], path: Path) -> dict[str, str]:
    """From a word as the file writes it to the word that a transcript is looked up by."""
    written_as, several, total = dict[str, str](), 0.0, 0.0
    for (word,), probability, _ in sorted(unigrams, key=lambda entry: entry.probability):
        if word.lower() not in (START, END, UNKNOWN):
            parts, total = words_of(word), total + probability
            several += probability * (len(parts) > 1)
            written_as |= {parts[0]: word} if len(parts) == 1 else {}
    if not written_as or several > total / 4:
        raise EartuneError(
            f"--lm {path} doesn't list single words or, for a script without spaces, single "
            "letters. Give such a model, or the text that this one was made from."
        )
    return {word: folded for folded, word in written_as.items()} | {START: START, END: END}


def _entries(path: Path, encoding: str | None) -> Iterator[_Entry]:
    promised, found, length = dict[int, int](), defaultdict[int, int](int), 0
    for number, line in read_lines(path, encoding):
        if not (line := line.strip(" \t")) or line == "\\end\\":
            continue
        if (section := _SECTION.fullmatch(line)) and int(section[1]) == length + 1:
            if length and not found[length]:
                break
            length += 1
        elif length:
            found[length] += 1
            if found[length] > promised.get(length, 0):
                break
            yield _entry(re.split("[ \t]+", line), length, f"{path}:{number}")
        elif count := _COUNT.fullmatch(line):
            promised[int(count[1])] = int(count[2])
            if sum(promised.values()) > MAX_NGRAMS:
                raise EartuneError(
                    f"--lm {path} is over the limit of {MAX_NGRAMS:,} n-grams. Prune it."
                )
    if not found[1] or any(found[n] != promised.get(n, 0) for n in {*promised, *found}):
        raise EartuneError(
            f"--lm {path} doesn't hold the n-grams that its header counts, so it is cut short or "
            "damaged. Copy or make it again."
        )


def _entry(fields: list[str], length: int, place: str) -> _Entry:
    try:
        probability, backoff = (10 ** float(x) for x in [fields[0], *(fields[length + 1 :] or "0")])
        if len(fields) > length and probability <= 1.001 and backoff < float("inf"):
            return _Entry(fields[1 : length + 1], probability, backoff)
    except (ValueError, OverflowError):
        pass
    raise EartuneError(
        f"{place}: this is no line of an ARPA file's {length}-grams, which has a log probability, "
        f"{length} words and perhaps a backoff. Copy or make the file again."
    )
