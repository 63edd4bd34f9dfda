"""Folding the ways in which one text can be written, in each language and script."""

import functools
import unicodedata
from collections.abc import Callable, Sequence

import regex

from eartune.scoring.writing import has_dotless_i, looks_turkish, lower_case, main_language

_APOSTROPHES = regex.compile("[’‘ʼ´`]")
# Joiners, soft hyphens and direction marks. The zero-width space does separate words.
_INVISIBLE = regex.compile(r"[\p{Cf}\p{Variation_Selector}--\u200b]", regex.V1)
# The zero-width joiner and non-joiner change how a Persian or Indic word is written.
_INVISIBLE_BUT_JOINERS = regex.compile(r"[\p{Cf}\p{Variation_Selector}--[\u200b-\u200d]]", regex.V1)
_SEPARATOR = regex.compile(
    r"[\p{P}\p{S}\p{Cc}\u200b--']|(?<![\p{L}\p{M}\p{N}])'|'(?![\p{L}\p{N}])", regex.V1
)
# Malayalam's final consonants have two encodings that look alike and that NFKC leaves apart.
_CHILLU_OF = dict(zip("ണനരലളക", "ൺൻർൽൾൿ", strict=True))
_JOINED_CHILLU = regex.compile("([ണനരലളക])\u0d4d\u200d")
# Thai and Lao AM in two parts, as NFKC leaves it and as people key it around a tone mark.
_SPLIT_AM = regex.compile("[\u0e4d\u0ecd]([\u0e48-\u0e4b\u0ec8-\u0ecb]?)([\u0e32\u0eb2])")
_AM_OF = {"\u0e32": "\u0e33", "\u0eb2": "\u0eb3"}

_HAN = regex.compile(r"\p{Han}")
_KANA_OR_HANGUL = regex.compile(r"[\p{Hiragana}\p{Katakana}\p{Hangul}]")
_HEBREW_MARKS = regex.compile(r"[\u0591-\u05c7&&\p{Mn}]", regex.V1)
_ARABIC_MARKS = regex.compile("[\u0610-\u061a\u0640\u064b-\u065f\u0670\u06d6-\u06ed]")
_EASTERN_DIGITS = "٠١٢٣٤٥٦٧٨٩۰۱۲۳۴۵۶۷۸۹"
_ARABIC_LETTERS = str.maketrans(f"أإآٱیک{_EASTERN_DIGITS}", f"اااايك{'0123456789' * 2}")
_PERSIAN_LETTERS = str.maketrans(f"يىكةۀأإ{_EASTERN_DIGITS}", f"ییکههاا{'0123456789' * 2}")
_PERSIAN_LETTER = regex.compile("[پچژگیک]")
# Pashto, Sindhi, Uyghur, Kurdish and Kashmiri tell apart letters that Arabic and Persian don't.
_OWN_ALPHABETS = ("ps", "sd", "ug", "ckb", "ku", "ks")
_LETTER_OF_AN_OWN_ALPHABET = regex.compile("[ټډړښږځڅڼېۍڪڳڻٻڀڄڃڕڵێۆۇۈۋڭ]")
MIN_TELLING_SHARE = 0.02  # of a corpus's characters; a quoted name is less


def fold_text(text: str) -> str:
    """Fold case, punctuation and Unicode forms. Combining marks are parts of words, and stay."""
    text = _JOINED_CHILLU.sub(lambda match: _CHILLU_OF[match[1]], text)
    text = _APOSTROPHES.sub("'", _INVISIBLE.sub("", text))
    # Folding leaves Turkish İ with a second dot, and can undo composition.
    text = unicodedata.normalize("NFKC", text).casefold().replace("i\u0307", "i")
    text = _SPLIT_AM.sub(lambda match: match[1] + _AM_OF[match[2]], text)
    return str(_SEPARATOR.sub(" ", unicodedata.normalize("NFC", text)))


def plain_spelling(text: str) -> str:
    """Without case and punctuation, but spelled as it was: ß, ς and joiners stay."""
    text = _APOSTROPHES.sub("'", _INVISIBLE_BUT_JOINERS.sub("", text))
    return " ".join(_SEPARATOR.sub(" ", unicodedata.normalize("NFC", lower_case(text))).split())


def fold_chinese(text: str) -> str:
    """Also write traditional characters as simplified ones."""
    return _simplified(fold_text(text))


def fold_arabic(text: str) -> str:
    """Also drop vowel marks and the hamza on an alef, and use one form of each letter and digit."""
    return str(_ARABIC_MARKS.sub("", fold_text(text))).translate(_ARABIC_LETTERS)


def fold_persian(text: str) -> str:
    """Also drop vowel marks, and write the letters of an Arabic keyboard as Persian ones."""
    return str(_ARABIC_MARKS.sub("", fold_text(text))).translate(_PERSIAN_LETTERS)


def fold_hebrew(text: str) -> str:
    """Also drop vowel points and cantillation marks."""
    return str(_HEBREW_MARKS.sub("", fold_text(text)))


def folding_for(language: str | None, reference: str = "") -> Callable[[str], str]:
    """All the foldings above that suit a clip. Each touches only its own script.

    The language decides among those that share a script. Where it doesn't, the reference does.
    """
    code = main_language(language)
    fold_letters = _folding_of_arabic_script(code, reference)
    is_chinese = code not in ("ja", "ko") and not _KANA_OR_HANGUL.search(reference)
    return functools.partial(_fold, code, fold_letters, is_chinese)


def language_by_letters(texts: Sequence[str]) -> str | None:
    """Turkish, Japanese or Persian, which fold otherwise than the rest of their scripts."""
    whole = " ".join(texts)

    def abounds(letter: regex.Pattern[str]) -> bool:
        return len(letter.findall(whole)) > MIN_TELLING_SHARE * len(whole)

    if looks_turkish(texts):
        return "tr"
    if abounds(regex.compile(r"\p{Hiragana}")):
        return "ja"
    has_other_letters = regex.search("[ٹڈڑںے]", whole) or _LETTER_OF_AN_OWN_ALPHABET.search(whole)
    return "fa" if abounds(_PERSIAN_LETTER) and not has_other_letters else None


def _fold(code: str, fold_letters: Callable[[str], str], is_chinese: bool, text: str) -> str:
    text = fold_letters(lower_case(text, code) if has_dotless_i(code) else text)
    if code != "yi":  # whose points make letters
        text = _HEBREW_MARKS.sub("", text)
    return _simplified(text) if is_chinese else text


def _folding_of_arabic_script(code: str, reference: str) -> Callable[[str], str]:
    if code in _OWN_ALPHABETS or _LETTER_OF_AN_OWN_ALPHABET.search(reference):
        return fold_text
    is_persian = code in ("fa", "ur") or (code != "ar" and _PERSIAN_LETTER.search(reference))
    return fold_persian if is_persian else fold_arabic


def _simplified(text: str) -> str:
    return _opencc()(text) if _HAN.search(text) else text


@functools.cache
def _opencc() -> Callable[[str], str]:
    from opencc import OpenCC

    # Taiwan's variants of some characters too, but not its other words for things.
    convert: Callable[[str], str] = OpenCC("tw2s").convert
    return convert
