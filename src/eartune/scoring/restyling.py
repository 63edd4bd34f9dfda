"""Giving a bare label the capitals and punctuation of a model's transcript, but not its words."""

from typing import NamedTuple

import regex
from rapidfuzz.distance import Levenshtein

from eartune.scoring.normalizers import Normalizer, make_normalizer, remove_tags
from eartune.scoring.writing import UNSPACED, capitalized, lower_case

_LETTER = rf"(?:(?!{UNSPACED})[\p{{L}}\p{{M}}\p{{N}}])"
# Quotes and brackets are not taken, since one of a pair might be.
_WORD = regex.compile(
    rf"(?P<opening>[¿¡]*)"
    rf"(?P<letters>(?=\p{{L}}){UNSPACED}\p{{M}}*|{_LETTER}+(?:['’.,:]{_LETTER}+)*)"
    rf"(?P<closing>(?:\s?[\p{{Terminal_Punctuation}}…]+)?)"
)
_ENDS_SENTENCE = regex.compile(r"(?<!\.)\p{Sentence_Terminal}$")
_DEFAULT = make_normalizer()


class _Word(NamedTuple):
    opening: str
    letters: str
    closing: str


def restyled(label: str, heard: str, normalizer: Normalizer, language: str | None) -> str:
    """`label` in the style of `heard`. To `normalizer`, the result is the same text as `label`."""
    heard, fold = remove_tags(heard), _DEFAULT.suited_to(language, label)
    words, theirs = _words(label), _words(heard)
    blocks = Levenshtein.editops(
        [fold(word.letters) for word in words], [fold(word.letters) for word in theirs]
    ).as_matching_blocks()
    matches = {block.a + n: block.b + n for block in blocks for n in range(block.size)}
    if not matches:
        return label

    is_shouted = heard.isupper() and len(theirs) > 1
    for index, place in matches.items():
        letters, (opening, model, closing) = words[index].letters, theirs[place]
        opens_sentence = not place or _ENDS_SENTENCE.search(theirs[place - 1].closing)
        if not is_shouted and (not opens_sentence or model[1:] != model[1:].lower()):
            letters = _cased_like(letters, model, language)
        is_last = place == len(theirs) - 1
        words[index] = _Word(opening if place else "", letters, "" if is_last else closing)
    _frame_as_sentences(words, theirs, language)

    parts = iter(words)
    styled = str(_WORD.sub(lambda _: "".join(next(parts)), label))
    normalizers = fold, normalizer.suited_to(language, label)
    return styled if all(each(styled) == each(label) for each in normalizers) else label


def _words(text: str) -> list[_Word]:
    return [_Word(*match.groups()) for match in _WORD.finditer(text)]


def _cased_like(letters: str, model: str, language: str | None) -> str:
    """Copy the model's case. The words may differ in more, as `strasse` and `Straße` do."""
    if lower_case(letters, language) == lower_case(model, language):
        return model
    return capitalized(letters, language) if model[0].isupper() else letters


def _frame_as_sentences(words: list[_Word], theirs: list[_Word], language: str | None) -> None:
    """Make `words` begin and end as the transcript does, whichever words are there.

    On hard speech a model often leaves out a sentence's full stop. Labels that followed it in that
    would teach it to guess, so they get one.
    """
    is_sentence = theirs[0].letters[0].isupper()
    closing = theirs[-1].closing or words[-1].closing or "." * is_sentence
    words[0] = words[0]._replace(opening=theirs[0].opening)
    words[-1] = words[-1]._replace(closing=closing)
    for index, word in enumerate(words):
        if _ENDS_SENTENCE.search(words[index - 1].closing) if index else is_sentence:
            words[index] = word._replace(letters=capitalized(word.letters, language))
