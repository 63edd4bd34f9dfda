"""The header of a model card, in the form that the Hugging Face Hub accepts on an upload."""

import logging
import re
from collections.abc import Mapping
from typing import Any

import langcodes
import yaml
from huggingface_hub import EvalResult, ModelCardData, metadata_load

from eartune.adapters import Origin
from eartune.recognizers import BaseRecognizer
from eartune.recognizers.model_files import fetch_file
from eartune.recognizers.protocol import translates_into
from eartune.recognizers.whisper.tokens import language_code

log = logging.getLogger(__name__)

TASK = "automatic-speech-recognition"
LICENCE_KEYS = ("license", "license_name", "license_link")
# Each with its title, and the factor that makes it the percentage that the Hub's tables expect.
METRICS = {"wer": ("WER", 100), "cer": ("CER", 100), "chrf": ("chrF", 1)}


def hub_metadata(
    recognizer: BaseRecognizer[Any],
    origin: Origin,
    name: str,
    library: str,
    score: Mapping[str, Any] | None,
    corpus: str,
    is_quantised: bool,
) -> dict[str, Any]:
    """`score` is that of these weights on `corpus`, if they have one."""
    base = origin.base_model
    stated = [*origin.languages, translates_into(recognizer) or ""]
    codes = list(dict.fromkeys(filter(None, map(iso_639_code, stated))))
    if not codes:  # MMS was told its language, even if the corpus states none
        codes = list(filter(None, [iso_639_code(origin.model_options.get("target_lang", ""))]))
    data = ModelCardData(
        library_name=library,
        pipeline_tag=TASK,
        language=codes or None,
        base_model=base.name if base and base.revision else None,
        model_name=name,
        eval_results=_results(score, corpus, is_quantised) if score else None,
        **_licence(recognizer, origin),
    )
    return {key: value for key, value in data.to_dict().items() if key != "model_name"}


def iso_639_code(language: str) -> str | None:
    """From a code, a locale or an English name. The Hub refuses a card with anything else."""
    code = language_code(language)
    return langcodes.Language.get(code).language if langcodes.tag_is_valid(code) else None


def _results(score: Mapping[str, Any], corpus: str, is_quantised: bool) -> list[EvalResult]:
    return [
        EvalResult(
            task_type=TASK,
            dataset_type=re.sub(r"[^\w.-]+", "-", corpus, flags=re.ASCII).strip("-.") or "corpus",
            dataset_name=corpus,
            dataset_split=score["split"],
            metric_type=metric,
            metric_name=f"{title} before quantisation" if is_quantised else title,
            metric_value=round(factor * score[metric], 2),
        )
        for metric, (title, factor) in METRICS.items()
        if metric in score
    ]


def _licence(recognizer: BaseRecognizer[Any], origin: Origin) -> dict[str, Any]:
    """From the base model's own card: on the Hub if it came from there, else in its folder."""
    base = origin.base_model
    places = [(base.name, base.revision)] if base and base.revision else []
    for model, revision in [*places, (recognizer.name, recognizer.revision)]:
        try:
            header = metadata_load(fetch_file(model, revision, "README.md")) or {}
        except (OSError, ValueError, yaml.YAMLError):
            continue
        if header.get("license"):
            return {key: header[key] for key in LICENCE_KEYS if key in header}
    log.warning(
        "The base model's card can't be read or names no licence, so the export's has none. Add "
        "`license:` to the top of its README.md before you share it."
    )
    return {}
