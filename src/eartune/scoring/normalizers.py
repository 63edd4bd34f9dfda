"""What is done to a reference and a hypothesis before they are compared."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import regex

from eartune.errors import EartuneError
from eartune.scoring import spellings

_TAG = regex.compile(r"\[[^\[\]]{1,60}\]|<[^<>\s][^<>]{0,59}(?<!\s)>|\{\p{L}[\p{L}_-]{1,30}\d?\}")
# GigaSpeech writes its punctuation as tags.
_MARK_OF_TAG = {"comma": ",", "period": ".", "questionmark": "?", "exclamationpoint": "!"}
_MARK_TAG = regex.compile(rf" ?<({'|'.join(_MARK_OF_TAG)})>", regex.IGNORECASE | regex.ASCII)


@dataclass(frozen=True)
class Normalizer:
    """A function from text to text, with the name that its scores carry."""

    name: str
    rewrite: Callable[[str], str]
    drop_tags: bool = True

    def __call__(self, text: str) -> str:
        rewritten: object = self.rewrite(self.spoken_part(text))
        if not isinstance(rewritten, str):
            raise EartuneError(
                f"The normaliser {self.name} returned {type(rewritten).__name__}; "
                "it must take a string and return a string."
            )
        return " ".join(rewritten.split())

    def spoken_part(self, text: str) -> str:
        """The text as it is written, less the tags that this normaliser drops."""
        return remove_tags(text) if self.drop_tags else text

    def suited_to(self, language: str | None, reference: str = "") -> "Normalizer":
        """The normaliser for one clip. Only the default one follows the language and the script."""
        if self.name != "default":
            return self
        return replace(self, rewrite=spellings.folding_for(language, reference))


def are_all_capitals(texts: Iterable[str]) -> bool:
    """Tags such as `<unk>` are often lower case in such texts, and don't count."""
    cased = (text for text in map(remove_tags, texts) if text.lower() != text.upper())
    first = next(cased, "")
    return first.isupper() and all(text.isupper() for text in cased)


def remove_tags(text: str) -> str:
    """Without annotations such as `[noise]`, `<unk>` and `{COUGH}`. `<COMMA>` becomes a mark."""
    text = _MARK_TAG.sub(lambda match: _MARK_OF_TAG[match[1].lower()], text)
    return " ".join(_TAG.sub(" ", text).split())


@functools.cache
def _english_rules() -> Callable[[str], str]:
    from whisper_normalizer.english import EnglishTextNormalizer

    rules: Callable[[str], str] = EnglishTextNormalizer()
    return rules


_BUILT_IN: dict[str, Callable[[str], str]] = {
    "default": spellings.folding_for(None),
    "english": lambda text: _english_rules()(text),  # slow to load, so only when it is used
    "none": str,
    "plain": spellings.fold_text,
    "chinese": spellings.fold_chinese,
    "arabic": spellings.fold_arabic,
    "persian": spellings.fold_persian,
    "hebrew": spellings.fold_hebrew,
}
NORMALIZER_NAMES = tuple(_BUILT_IN)


def make_normalizer(
    spec: str | Callable[[str], str] = "default", drop_tags: bool = True
) -> Normalizer:
    """A built-in normaliser by its name, or any function from text to text."""
    if callable(spec):
        return Normalizer(_dotted_name(spec), spec, drop_tags)
    if spec not in NORMALIZER_NAMES:
        raise EartuneError(
            f"There is no normaliser {spec!r}. Set scoring.normalizer (--normalizer) to one of "
            f"{', '.join(NORMALIZER_NAMES)}, or to your own function: "
            "{_target_: package.function, _partial_: true} (--normalizer package.function)."
        )
    return Normalizer(spec, _BUILT_IN[spec], drop_tags)


def choose_normalizer(
    saved_name: object, drop_tags: bool = True, given: str | Callable[[str], str] | None = None
) -> Normalizer:
    """The `given` one, or else the one that a saved score names. A file never names code to run."""
    name = str(saved_name) if saved_name in NORMALIZER_NAMES else "default"  # for a user's own
    return make_normalizer(given or name, drop_tags)


def _dotted_name(function: object) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__qualname__", type(function).__qualname__)
    return f"{getattr(function, '__module__', 'builtins')}.{name}"
