"""Upper, lower and sentence case, which in Turkish and its relatives pair I with ı and İ with i."""

import re
import unicodedata
from collections.abc import Iterable

_DOTLESS_I_LANGUAGES = frozenset(
    ("tr", "tur", "turkish", "az", "aze", "azj", "azerbaijani", "crh", "gag")
)
MIN_TURKISH_LETTER_SHARE = 0.01  # ı and İ are about 5% of Turkish text; a name or two is less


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
