"""MMS is one wav2vec2 with a small set of weights, and a vocabulary, for each of its languages."""

import json
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import langcodes
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from eartune.errors import EartuneError, damaged
from eartune.recognizers.model_files import ModelFiles, fetch_language_weights
from eartune.scoring.writing import main_language

# In the config of a model that was saved whole, since its weights are then one language's.
LANGUAGE_KEY = "adapter_language"


def languages_of(folder: Path) -> list[str]:
    """Those that a checkpoint has a vocabulary for; none if it has only one vocabulary."""
    path = folder / "vocab.json"
    stored = json.loads(path.read_bytes()) if path.exists() else {}
    return [code for code, tokens in stored.items() if isinstance(tokens, dict)]


def code_among(languages: Sequence[str], language: str) -> str:
    """MMS's code for a language that is named by any code, such as `deu` for `de-AT`."""
    if language in languages or not langcodes.tag_is_valid(language):
        return language
    alike = [code for code in languages if main_language(code) == main_language(language)]
    return alike[0] if len(alike) == 1 else language


def load_language(model: Any, files: ModelFiles, target_lang: str) -> None:
    """Give the model that language's layers and head, unless it was saved with them."""
    if getattr(model.config, LANGUAGE_KEY, None) == target_lang:
        return
    _check_has_language(files, target_lang)
    path = fetch_language_weights(files, target_lang)
    try:
        weights = load_file(path)
        tokens, width = weights["lm_head.weight"].shape
        model.lm_head = nn.Linear(width, tokens)
        if weights.keys() != model._get_adapters().keys():
            raise ValueError("its weights are not those of this model")
        model.load_state_dict(weights, strict=False)
    except (SafetensorError, KeyError, ValueError, RuntimeError) as error:
        raise damaged(path, error) from error
    model.config.update({"vocab_size": tokens, LANGUAGE_KEY: target_lang})


def _check_has_language(files: ModelFiles, target_lang: str) -> None:
    if not (languages := languages_of(files.folder)):
        raise EartuneError(
            f"model.target_lang={target_lang} is for MMS, and {files.name} has no languages to "
            "choose from. Set it to null; data.language says what is spoken."
        )
    if target_lang not in languages:
        nearest = get_close_matches(target_lang, languages, n=5, cutoff=0)
        raise EartuneError(
            f"model.target_lang={target_lang} (--language) is not one of the {len(languages)} "
            f"languages in the vocab.json of {files.name}. They are ISO 639-3 codes, such as "
            f"{', '.join(nearest)}."
        )
