"""What is done to a reference and a hypothesis before they are compared."""

import functools
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import regex

from eartune.errors import EartuneError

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


class Normalizer(Protocol):
    @property
    def name(self) -> str: ...

    def __call__(self, text: str) -> str: ...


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
}
NORMALIZER_NAMES = tuple(_BUILT_IN)


@dataclass(frozen=True)
class _NamedNormalizer:
    name: str
    rewrite: Callable[[str], str]
    drop_tags: bool

    def __call__(self, text: str) -> str:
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


def _dotted_name(function: object) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__qualname__", type(function).__qualname__)
    return f"{getattr(function, '__module__', 'builtins')}.{name}"
