"""What is done to a reference and a hypothesis before they are compared."""

import functools
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Protocol

import regex

from eartune.errors import EartuneError
from eartune.scoring.casing import has_dotless_i, lower_case

_TAG = regex.compile(r"\[[^\[\]]{1,60}\]|<[^<>\s][^<>]{0,59}(?<!\s)>")
_APOSTROPHES = regex.compile("[’‘ʼ´`]")
# Joiners, soft hyphens and direction marks. The zero-width space does separate words.
_INVISIBLE = regex.compile(r"[\p{Cf}\p{Variation_Selector}--\u200b]", regex.V1)
_SEPARATOR = regex.compile(
    r"[\p{P}\p{S}\p{Cc}\u200b--']|(?<![\p{L}\p{M}\p{N}])'|'(?![\p{L}\p{N}])", regex.V1
)
# Malayalam's final consonants have two encodings that look alike and that NFKC leaves apart.
_CHILLU_OF = dict(zip("ണനരലളക", "ൺൻർൽൾൿ", strict=True))
_JOINED_CHILLU = regex.compile("([ണനരലളക])\u0d4d\u200d")
# The zero-width joiner and non-joiner change how a Persian or Indic word is written.
_INVISIBLE_BUT_JOINERS = regex.compile(r"[\p{Cf}\p{Variation_Selector}--[\u200b-\u200d]]", regex.V1)
_ARABIC_MARKS = regex.compile("[\u0610-\u061a\u0640\u064b-\u065f\u0670\u06d6-\u06ed]")
_HEBREW_MARKS = regex.compile(r"[\u0591-\u05c7&&\p{Mn}]", regex.V1)
_EASTERN_DIGITS = "٠١٢٣٤٥٦٧٨٩۰۱۲۳۴۵۶۷۸۹"
_ARABIC_LETTERS = str.maketrans(f"أإآٱیک{_EASTERN_DIGITS}", f"اااايك{'0123456789' * 2}")
_PERSIAN_LETTERS = str.maketrans(f"يىكةۀأإ{_EASTERN_DIGITS}", f"ییکههاا{'0123456789' * 2}")


class Normalizer(Protocol):
    @property
    def name(self) -> str: ...

    def __call__(self, text: str) -> str: ...


def are_all_capitals(texts: Iterable[str]) -> bool:
    """Tags such as `<unk>` are often lower case in such texts, and don't count."""
    cased = (text for text in map(remove_tags, texts) if text.lower() != text.upper())
    first = next(cased, "")
    return first.isupper() and all(text.isupper() for text in cased)


def remove_tags(text: str) -> str:
    """Without annotations such as `[noise]` and `<unk>`."""
    return " ".join(_TAG.sub(" ", text).split())


def fold_text(text: str) -> str:
    """Fold case, punctuation and Unicode forms. Combining marks are parts of words, and stay."""
    text = _JOINED_CHILLU.sub(lambda match: _CHILLU_OF[match[1]], text)
    text = _APOSTROPHES.sub("'", _INVISIBLE.sub("", text))
    # Folding leaves Turkish İ with a second dot, and can undo composition.
    text = unicodedata.normalize("NFKC", text).casefold().replace("i\u0307", "i")
    return str(_SEPARATOR.sub(" ", unicodedata.normalize("NFC", text)))


def plain_spelling(text: str) -> str:
    """Without case and punctuation, but spelled as it was: ß, ς and joiners stay."""
    text = _APOSTROPHES.sub("'", _INVISIBLE_BUT_JOINERS.sub("", text))
    return " ".join(_SEPARATOR.sub(" ", unicodedata.normalize("NFC", lower_case(text))).split())


def fold_chinese(text: str) -> str:
    """Also write traditional characters as simplified ones."""
    return _to_simplified()(fold_text(text))


def fold_arabic(text: str) -> str:
    """Also drop vowel marks and the hamza on an alef, and use one form of each letter and digit."""
    return str(_ARABIC_MARKS.sub("", fold_text(text))).translate(_ARABIC_LETTERS)


def fold_persian(text: str) -> str:
    """Also drop vowel marks, and write the letters of an Arabic keyboard as Persian ones."""
    return str(_ARABIC_MARKS.sub("", fold_text(text))).translate(_PERSIAN_LETTERS)


def fold_hebrew(text: str) -> str:
    """Also drop vowel points and cantillation marks."""
    return str(_HEBREW_MARKS.sub("", fold_text(text)))


@functools.cache
def _to_simplified() -> Callable[[str], str]:
    from opencc import OpenCC

    # Taiwan's variants of some characters too, but not its other words for things.
    convert: Callable[[str], str] = OpenCC("tw2s").convert
    return convert


def whisper_english(text: str) -> str:
    return _english_rules()(text)


@functools.cache
def _english_rules() -> Callable[[str], str]:
    from whisper_normalizer.english import EnglishTextNormalizer

    rules: Callable[[str], str] = EnglishTextNormalizer()
    return rules


_BUILT_IN: dict[str, Callable[[str], str]] = {
    "default": fold_text,
    "english": whisper_english,
    "none": str,
    "chinese": fold_chinese,
    "arabic": fold_arabic,
    "persian": fold_persian,
    "hebrew": fold_hebrew,
}
NORMALIZER_NAMES = tuple(_BUILT_IN)


@dataclass(frozen=True)
class _NamedNormalizer:
    name: str
    rewrite: Callable[[str], str]
    drop_tags: bool
    dotless_i: bool = False

    def __call__(self, text: str) -> str:
        if self.dotless_i:
            text = lower_case(text, "tr")
        rewritten: object = self.rewrite(remove_tags(text) if self.drop_tags else text)
        if not isinstance(rewritten, str):
            raise EartuneError(
                f"The normaliser {self.name} returned {type(rewritten).__name__}; "
                "it must take a string and return a string."
            )
        return " ".join(rewritten.split())


def make_normalizer(
    spec: str | Callable[[str], str] = "default", drop_tags: bool = False
) -> Normalizer:
    """A built-in normaliser by its name, or any function from text to text."""
    if callable(spec):
        name, rewrite = _dotted_name(spec), spec
    elif spec in NORMALIZER_NAMES:
        name, rewrite = spec, _BUILT_IN[spec]
    else:
        raise EartuneError(
            f"There is no normaliser {spec!r}. Set scoring.normalizer (--normalizer) to one of "
            f"{', '.join(NORMALIZER_NAMES)}, or to your own function: "
            "{_target_: package.function, _partial_: true} (--normalizer package.function)."
        )
    return _NamedNormalizer(f"{name}+drop_tags" if drop_tags else name, rewrite, drop_tags)


def saved_normalizer(saved_name: object) -> Normalizer:
    """The one that a saved score names. A file never names code to run, so for a user's own
    function this is the default.
    """
    name, _, tags = str(saved_name).partition("+")
    return make_normalizer(name if name in NORMALIZER_NAMES else "default", drop_tags=bool(tags))


def for_language(normalizer: Normalizer, language: str | None) -> Normalizer:
    """The normaliser for texts in one language. Only the default one's folding of case differs."""
    if isinstance(normalizer, _NamedNormalizer) and normalizer.rewrite is fold_text:
        return replace(normalizer, dotless_i=has_dotless_i(language))
    return normalizer


def _dotted_name(function: object) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__qualname__", type(function).__qualname__)
    return f"{getattr(function, '__module__', 'builtins')}.{name}"
