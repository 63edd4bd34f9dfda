"""The kind of writing that a corpus has: its language, its spaces, its marks and its case.

Turkish and its relatives pair I with ı and İ with i, so changing case needs the language.
"""

import functools
import re
import unicodedata
from collections.abc import Iterable
from typing import Literal

import langcodes
import regex

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_UNSPACED_RUN = regex.compile(f"{UNSPACED}+")
_SPACE_BESIDE_UNSPACED = regex.compile(f"(?<={UNSPACED}) | (?={UNSPACED})")
_WORD = regex.compile(rf"\s*(?:{UNSPACED}[\p{{M}}\p{{P}}]*|(?:(?!{UNSPACED})\S)+)\s*")
_LETTER_RUN = regex.compile(r"[\p{L}\p{M}]+")
_SENTENCE_MARK = regex.compile(r"\p{Terminal_Punctuation}")
# A Han character stands for several Latin letters, so mixed text tips over well before a half.
MIN_UNSPACED_SHARE = 0.3
MIN_STYLED_SHARE = 0.1  # of texts; a stray full stop does not make a corpus punctuated
# Corpora name these in English as often as by a code, and a normaliser has to know them.
_CODE_OF_NAME = {
    **{"arabic": "ar", "persian": "fa", "farsi": "fa", "urdu": "ur", "pashto": "ps"},
    **{"japanese": "ja", "korean": "ko", "yiddish": "yi", "turkish": "tr", "azerbaijani": "az"},
}

_DOTLESS_I_LANGUAGES = frozenset(
    ("tr", "tur", "turkish", "az", "aze", "azj", "azerbaijani", "crh", "gag")
)
MIN_TURKISH_LETTER_SHARE = 0.01  # ı and İ are about 5% of Turkish text; a name or two is less


@functools.cache
def main_language(language: str | None) -> str:
    """The shortest code of a language: `fa` for `fa-IR`, `fas`, `pes` or `Persian`."""
    name = (language or "").strip().lower()
    if not langcodes.tag_is_valid(name):
        return _CODE_OF_NAME.get(name, name)
    return langcodes.Language.get(name).prefer_macrolanguage().language or name


def lacks_spaces(texts: Iterable[str]) -> bool:
    """Whether the script puts no spaces between words, so that only CER means anything."""
    letters = unspaced = 0
    for text in texts:
        letters += sum(map(len, _LETTER_RUN.findall(text)))
        if not text.isascii():
            unspaced += sum(map(len, _UNSPACED_RUN.findall(text)))
    return unspaced > MIN_UNSPACED_SHARE * letters


def error_rate_for(texts: Iterable[str]) -> Literal["wer", "cer"]:
    """The rate that suits these references' script."""
    return "cer" if lacks_spaces(texts) else "wer"


def begins_unspaced_word(text: str) -> bool:
    """Whether it begins with a letter of a script in which any letter may begin a word."""
    return _UNSPACED_RUN.match(text) is not None and text[0].isalpha()


def split_words(text: str) -> list[str]:
    """The text in parts that join to give it again: a word, or a letter of an unspaced script."""
    return [str(part) for part in _WORD.findall(text)]


def close_up_unspaced(text: str) -> str:
    """Without the optional spaces that some corpora put between Chinese or Thai words."""
    return text if text.isascii() else _SPACE_BESIDE_UNSPACED.sub("", text)


def count_sentence_marks(text: str) -> int:
    return len(_SENTENCE_MARK.findall(text))


def has_case_or_punctuation(texts: Iterable[str]) -> bool:
    """All capitals carry no more information than all lower case, and don't count."""
    total = styled = 0
    for text in texts:
        total += 1
        mixed_case = text != text.lower() and text != text.upper()
        styled += mixed_case or _SENTENCE_MARK.search(text) is not None
    return styled > MIN_STYLED_SHARE * total


def has_dotless_i(language: str | None) -> bool:
    """`language` is a code, a locale or an English name."""
    return re.split("[-_]", (language or "").strip().lower())[0] in _DOTLESS_I_LANGUAGES


def looks_turkish(texts: Iterable[str]) -> bool:
    """For texts whose language nobody has stated."""
    characters = telling = 0
    for text in texts:
        characters += len(text)
        telling += text.count("ı") + text.count("İ") + text.count("I\u0307")
    return telling > 1 and telling > MIN_TURKISH_LETTER_SHARE * characters


def lower_case(text: str, language: str | None = None) -> str:
    if "I\u0307" in text:
        text = unicodedata.normalize("NFC", text)
    if has_dotless_i(language):
        text = text.replace("I", "ı")
    return text.replace("İ", "i").lower()  # Python would leave its dot as a second one


def capitalized(text: str, language: str | None) -> str:
    """With its first letter a capital, and the others as they are."""
    first = "İ" if text[:1] == "i" and has_dotless_i(language) else text[:1].title()
    return first + text[1:]


def sentence_case(text: str, language: str | None) -> str:
    sentence = capitalized(lower_case(text.strip(), language), language)
    return re.sub(r"\bi\b", "I", sentence) if language == "en" else sentence
