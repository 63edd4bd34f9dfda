"""The table of model families: from a checkpoint's type to its recogniser and its limits.

It needs no torch and no weights, so that checking a corpus and planning a sweep stay quick.
"""

import functools
import json
import logging
import pkgutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from eartune.corpora import ModelLimits
from eartune.errors import EartuneError
from eartune.recognizers.model_files import HubError, fetch_file
from eartune.recognizers.whisper_languages import is_in_every_multilingual_model, language_code

log = logging.getLogger(__name__)

FindFile = Callable[[str], Path]  # one of a checkpoint's files, by its name

CTC_LIMITS = ModelLimits(60.0, sys.maxsize, len)  # memory grows with the square of the length
DEFAULT_MODEL = "openai/whisper-tiny"
WHISPER_POSITIONS_PER_SECOND = 50
ENGLISH_ONLY_VOCABULARY_SIZE = 51_864


def ctc_limits(config: Mapping[str, Any], find_file: FindFile) -> ModelLimits:
    return CTC_LIMITS


def transducer_limits(config: Mapping[str, Any], find_file: FindFile) -> ModelLimits:
    return ModelLimits(40.0, sys.maxsize, len)


def whisper_limits(config: Mapping[str, Any], find_file: FindFile) -> ModelLimits:
    # Start, no-timestamps and end; multilingual models add the language and the task.
    is_english_only = config["vocab_size"] == ENGLISH_ONLY_VOCABULARY_SIZE
    tokenizer = Tokenizer.from_file(str(find_file("tokenizer.json")))
    count_tokens = functools.partial(_count_tokens, tokenizer, 3 if is_english_only else 5, " ")
    has_language = functools.partial(_has_language, tokenizer, is_english_only)
    max_seconds = config["max_source_positions"] / WHISPER_POSITIONS_PER_SECOND
    return ModelLimits(max_seconds, config["max_target_positions"], count_tokens, has_language)


def moonshine_limits(config: Mapping[str, Any], find_file: FindFile) -> ModelLimits:
    tokenizer = Tokenizer.from_file(str(find_file("tokenizer.json")))
    count_tokens = functools.partial(_count_tokens, tokenizer, 2, "")  # the start and the end
    return ModelLimits(30.0, config["max_position_embeddings"], count_tokens)


@dataclass(frozen=True)
class Family:
    """Checkpoints that one recogniser serves.

    Args:
        title: What messages call it.
        model_types: The values of `model_type` in their config.json.
        recognizer: The dotted path of a subclass of `BaseRecognizer`.
        limits: Gives the longest clip and label, from config.json and any other small file.
    """

    title: str
    model_types: tuple[str, ...]
    recognizer: str
    limits: Callable[[Mapping[str, Any], FindFile], ModelLimits] = ctc_limits

    def recognizer_class(self) -> Any:
        return pkgutil.resolve_name(self.recognizer)


# Each is under the name of its file in configs/model/.
FAMILIES = {
    "whisper_tiny": Family(
        "Whisper", ("whisper",), "eartune.recognizers.WhisperRecognizer", whisper_limits
    ),
    "wav2vec2": Family(
        "wav2vec2",
        ("wav2vec2", "hubert", "wavlm", "data2vec-audio", "unispeech", "unispeech-sat"),
        "eartune.recognizers.CtcRecognizer",
    ),
    "parakeet_ctc": Family(
        "Parakeet CTC", ("parakeet_ctc",), "eartune.recognizers.ctc.parakeet.ParakeetRecognizer"
    ),
    "parakeet_tdt": Family(
        "Parakeet TDT",
        ("parakeet_tdt",),
        "eartune.recognizers.transducer.parakeet.ParakeetTdtRecognizer",
        transducer_limits,
    ),
    "w2v_bert": Family(
        "w2v-BERT", ("wav2vec2-bert",), "eartune.recognizers.ctc.w2v_bert.W2vBertRecognizer"
    ),
    "moonshine": Family(
        "Moonshine",
        ("moonshine",),
        "eartune.recognizers.moonshine.MoonshineRecognizer",
        moonshine_limits,
    ),
}


def family_of(model_type: str) -> Family | None:
    return next((each for each in FAMILIES.values() if model_type in each.model_types), None)


def advice_for(model_type: str) -> str:
    """What to do with a checkpoint of this type, which has met the wrong recogniser or none."""
    for option, family in FAMILIES.items():
        if model_type in family.model_types:
            return f"Set model={option} beside model.name."
    known = ", ".join(each for family in FAMILIES.values() for each in family.model_types)
    return f"eartune knows the types {known}. To add one, see docs/reference/model-family.md."


def read_model_limits(model: str, revision: str | None = None) -> ModelLimits:
    """The limits of a hub name or a folder. A type that isn't in the table gets lenient ones."""
    find_file = functools.partial(fetch_file, model, revision)
    try:
        config = json.loads(find_file("config.json").read_bytes())
        family = family_of(config.get("model_type"))
        return family.limits(config, find_file) if family else CTC_LIMITS
    except HubError as error:
        raise EartuneError(f"Cannot read the limits of the model {model}. {error}") from None
    except Exception as error:  # the tokenizer raises no narrower class
        reason = str(error).strip().partition("\n")[0]
        raise EartuneError(
            f"Cannot read the limits of the model {model} ({reason}). Give a hub name such as "
            f"{DEFAULT_MODEL}, or a folder with config.json and tokenizer.json."
        ) from None


def default_model_limits() -> ModelLimits:
    """Whisper's. Its tokenizer is fetched only for a text so long that it may be over them."""

    @functools.cache
    def loaded() -> ModelLimits:
        try:
            return read_model_limits(DEFAULT_MODEL)
        except EartuneError:
            log.warning(f"{DEFAULT_MODEL} can't be fetched, so label tokens are not counted.")
            return ModelLimits(30.0, 448, lambda _: 0)

    def count_tokens(text: str) -> int:
        return loaded().count_tokens(text) if text else 5

    return ModelLimits(30.0, 448, count_tokens, is_in_every_multilingual_model)


def _has_language(tokenizer: Tokenizer, is_english_only: bool, language: str) -> bool:
    code = language_code(language)
    return code == "en" if is_english_only else tokenizer.token_to_id(f"<|{code}|>") is not None


def _count_tokens(tokenizer: Tokenizer, control_tokens: int, prefix: str, text: str) -> int:
    label = text.capitalize() if text.isupper() else text  # as training writes it
    return control_tokens + len(tokenizer.encode(prefix + label, add_special_tokens=False))
