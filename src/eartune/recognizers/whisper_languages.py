"""From a language as a corpus names it to Whisper's code for it."""

import functools
import re

from eartune.scoring.writing import main_language


@functools.cache
def language_code(language: str) -> str:
    """Whisper's code for an ISO code (`deu`), a locale (`nb-NO`) or an English name (`Malayalam`).

    A language that Whisper lacks keeps its own code.
    """
    from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

    name = language.partition("(")[0].strip().lower()
    if (code := TO_LANGUAGE_CODE.get(name) or re.split("[-_]", name)[0]) in LANGUAGES:
        return str(code)
    # Whisper has Bokmål as Norwegian, and old codes for Filipino and Javanese.
    own_code_of = {main_language(own): own for own in reversed(LANGUAGES)} | {"nb": "no"}
    return str(own_code_of.get(main_language(code), code))


def is_in_every_multilingual_model(language: str) -> bool:
    from transformers.models.whisper.tokenization_whisper import LANGUAGES

    return language_code(language) in LANGUAGES.keys() - {"yue"}  # which came with large-v3
