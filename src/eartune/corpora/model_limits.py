"""A model's limits on a clip, from its config and tokenizer alone: no weights, and no torch."""

import functools
import json
import logging
import math
import sys
from pathlib import Path

from eartune.corpora.records import ModelLimits
from eartune.errors import EartuneError

log = logging.getLogger(__name__)

WHISPER_POSITIONS_PER_SECOND = 50
ENGLISH_ONLY_VOCABULARY_SIZE = 51_864
NO_LIMITS = ModelLimits(math.inf, sys.maxsize, len)
CTC_LIMITS = ModelLimits(60.0, sys.maxsize, len)  # memory grows with the square of the length
DEFAULT_MODEL = "openai/whisper-tiny"


def default_model_limits() -> ModelLimits:
    """Whisper's. Its tokenizer is fetched only for a text so long that it may be over them."""

    @functools.cache
    def loaded() -> ModelLimits:
        try:
            return read_model_limits(DEFAULT_MODEL)
        except EartuneError:
            log.warning(f"{DEFAULT_MODEL} can't be fetched, so label tokens are not counted.")
            return ModelLimits(30.0, 448, lambda _: 0)

    return ModelLimits(30.0, 448, lambda text: loaded().count_tokens(text) if text else 5)


def read_model_limits(model: str, revision: str | None = None) -> ModelLimits:
    """`model` is a hub name or a folder."""
    from tokenizers import Tokenizer

    try:
        config = json.loads(_model_file(model, revision, "config.json").read_bytes())
        if config.get("model_type") != "whisper":
            return CTC_LIMITS
        max_seconds = config["max_source_positions"] / WHISPER_POSITIONS_PER_SECOND
        max_tokens = config["max_target_positions"]
        # Start, no-timestamps and end; multilingual models add the language and the task.
        special_tokens = 3 if config["vocab_size"] == ENGLISH_ONLY_VOCABULARY_SIZE else 5
        tokenizer = Tokenizer.from_file(str(_model_file(model, revision, "tokenizer.json")))
    except Exception as error:  # the hub's client and the tokenizer share no narrower class
        reason = str(error).strip().partition("\n")[0]
        raise EartuneError(
            f"Cannot read the limits of --model {model} ({reason}). Give a hub name such as "
            "openai/whisper-tiny, or a folder with config.json and tokenizer.json."
        ) from None

    def count_tokens(text: str) -> int:
        label = text.capitalize() if text.isupper() else text  # as training writes it
        return special_tokens + len(tokenizer.encode(f" {label}", add_special_tokens=False))

    return ModelLimits(max_seconds, max_tokens, count_tokens)


def _model_file(model: str, revision: str | None, name: str) -> Path:
    """A cached file is used without asking the hub, since compute nodes are often offline."""
    if Path(model).is_dir():
        return Path(model, name)

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(model, name, revision=revision)
    if isinstance(cached, str):
        return Path(cached)
    return Path(hf_hub_download(model, name, revision=revision))
