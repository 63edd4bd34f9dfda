"""A typed transcript as words to match, with the places where its sentences end."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import regex

from eartune.scoring.spellings import fold_text
from eartune.scoring.writing import split_words

# Notes such as [music] or (laughs), times such as 00:12:40, and markup.
_NOT_SPOKEN = re.compile(
    r"\[[^\[\]]{0,80}\]|<[^<>\s][^<>]{0,40}>|\(?\b\d{1,2}:\d\d:\d\d(?:[.,]\d+)?\)?|\(\d{1,2}:\d\d\)"
    r"|^\s*\d{1,2}:\d\d\s(?![ap]\.?m\b)|^\s*\([^()]{0,80}\)\s*$|^\s*(?:#+|[-*•–—]|>>)\s"
    r"|\((?:laugh|cough|sigh|inaudible|unintelligible|pause|applause|music|crosstalk)[^()]{0,40}\)",
    re.IGNORECASE,
)
_SPEAKER_LABEL = regex.compile(
    r"\s*\**(\p{L}[\w.'’-]*(?: [\w.'’-]+){0,2}?)\**\s*(?::\**(?:\s+|$)|：)"
)
_SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal}…][\p{Pe}\p{Pf}\"']*\s*$")
_SYLLABLE_SIGN = regex.compile(r"([\p{Han}\p{Hangul}\p{Hiragana}\p{Katakana}])")


@dataclass(frozen=True, slots=True)
class TypedWord:
    text: str  # as typed, with the space after it
    key: str  # what is compared
    line: int
    speaker: str | None
    ends_sentence: bool  # or its line


def comparable(text: str) -> str:
    """Its letters and digits alone. A sign for a whole syllable counts thrice, to weigh as much."""
    letters = fold_text(text).replace(" ", "").replace("'", "").replace("ı", "i")
    return letters if letters.isascii() else str(_SYLLABLE_SIGN.sub(r"\1\1\1", letters))


def typed_words(lines: Sequence[tuple[int, str]]) -> list[TypedWord]:
    """Without what is plainly not speech: speakers' labels, times and notes in brackets."""
    spoken = [(number, _NOT_SPOKEN.sub(" ", line)) for number, line in lines]
    labels = Counter(m[1] for _, line in spoken if (m := _SPEAKER_LABEL.match(line)))
    words: list[TypedWord] = []
    speaker = None
    lines_with_capitals = sum(line.lower() != line for _, line in spoken)
    has_capitals = 2 * lines_with_capitals > sum(line.islower() for _, line in spoken)
    for (number, line), (_, following) in pairwise([*spoken, (0, "")]):
        is_wrapped = has_capitals and following.lstrip()[:1].islower()  # the sentence goes on
        label = _SPEAKER_LABEL.match(line)
        if label and _names_a_speaker(label[1], labels):
            speaker, line = label[1], line[label.end() :]
        parts = _with_marks_attached(split_words(" ".join(line.split()) + " "))
        for index, text in enumerate(parts, 1):
            ends_line = index == len(parts) and not is_wrapped
            ends = ends_line or _SENTENCE_END.search(text) is not None
            words.append(TypedWord(text, comparable(text), number, speaker, ends))
    return words


def _names_a_speaker(label: str, counts: Counter[str]) -> bool:
    """A sentence may open with "He said:", but seldom twice, or with each word capitalised."""
    is_a_name = all(word[0].isupper() or word[0].isdecimal() for word in label.split())
    return counts[label] > 1 or (is_a_name and (counts.total() > 1 or label.isupper()))


def _with_marks_attached(parts: Sequence[str]) -> list[str]:
    """A lone dash or quotation mark is no word, so it goes with the one before it."""
    words: list[str] = []
    for part in parts:
        if words and not (comparable(part) and comparable(words[-1])):
            words[-1] += part
        else:
            words.append(part)
    return [word for word in words if comparable(word)]
