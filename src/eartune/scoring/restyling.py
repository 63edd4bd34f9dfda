"""Giving a bare label the capitals and punctuation of a model's transcript, but not its words."""

from typing import NamedTuple

import regex
from rapidfuzz.distance import Levenshtein, Opcodes

from eartune.scoring.casing import capitalized, lower_case
from eartune.scoring.normalizers import Normalizer, make_normalizer, remove_tags
from eartune.scoring.writing import UNSPACED

# With fewer of its words heard, the model has not understood a clip, and its other marks are noise.
MIN_MATCHED_SHARE = 0.5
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
    heard = remove_tags(heard)
    own, theirs = _words(label), _words(heard)
    if not (own and theirs):
        return label
    fold = _DEFAULT.suited_to(language, label)
    steps = Levenshtein.opcodes(*([fold(w.letters) for w in words] for words in (own, theirs)))
    matches = {
        own_index: their_index
        for step in steps
        if step.tag == "equal"
        for own_index, their_index in zip(
            range(step.src_start, step.src_end), range(step.dest_start, step.dest_end), strict=True
        )
    }
    words, is_shouted = list(own), heard.isupper() and len(theirs) > 1
    for index, place in matches.items():
        letters = own[index].letters
        has_own_capital = place and not _ENDS_SENTENCE.search(theirs[place - 1].closing)
        model = theirs[place].letters
        if not is_shouted and (has_own_capital or model[1:] != model[1:].lower()):
            letters = _cased_like(letters, model, language)
        words[index] = theirs[place]._replace(letters=letters)

    is_understood = len(matches) >= MIN_MATCHED_SHARE * len(own)
    if is_understood:
        _carry_marks_over(words, theirs, steps)
    opens_with_capital = theirs[0].letters[0].isupper() and (is_understood or 0 in matches)
    for index, word in enumerate(words):
        if _ENDS_SENTENCE.search(words[index - 1].closing) if index else opens_with_capital:
            words[index] = word._replace(letters=capitalized(word.letters, language))

    parts = iter(words)
    styled = str(_WORD.sub(lambda _: "".join(next(parts)), label))
    normalizers = fold, normalizer.suited_to(language, label)
    return styled if all(each(styled) == each(label) for each in normalizers) else label


def _words(text: str) -> list[_Word]:
    return [_Word(*match.groups()) for match in _WORD.finditer(text)]


def _cased_like(letters: str, model: str, language: str | None) -> str:
    """They may differ in more than case, as `strasse` and `Straße` do."""
    if lower_case(letters, language) == lower_case(model, language):
        return model
    return capitalized(letters, language) if model[0].isupper() else letters


def _carry_marks_over(words: list[_Word], theirs: list[_Word], steps: Opcodes) -> None:
    """In place. A misheard word still ends its clause, or hard clips would teach that none do."""
    for step in steps:
        last = step.src_end - 1
        if step.tag == "replace" and not words[last].closing:
            words[last] = words[last]._replace(closing=theirs[step.dest_end - 1].closing)
    # The transcript's first and last marks belong at the label's edges, past any unheard words.
    first, final = steps[0], steps[-1]
    if first.tag == "delete":
        words[first.src_end] = words[first.src_end]._replace(opening="")
    if final.tag == "delete":
        words[final.src_start - 1] = words[final.src_start - 1]._replace(closing="")
    words[0] = words[0]._replace(opening=theirs[0].opening)
    words[-1] = words[-1]._replace(closing=theirs[-1].closing or words[-1].closing)
