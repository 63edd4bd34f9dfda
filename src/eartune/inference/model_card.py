"""An export's README: its header for the Hub, its data, its settings and its error rates."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import langcodes
import yaml
from huggingface_hub import EvalResult, ModelCardData, metadata_load

from eartune import __version__
from eartune.adapters.origin import Origin
from eartune.inference.formats import ExportFormat
from eartune.inference.formats.base import Export
from eartune.inference.opening import ModelSource
from eartune.recognizers import BaseRecognizer
from eartune.recognizers.model_files import fetch_file
from eartune.recognizers.whisper_languages import language_code
from eartune.runs import RunFolder, Summary
from eartune.runs.privacy import without_local_paths
from eartune.runs.roles import Role, settings_of
from eartune.scoring.drift import describe_drift
from eartune.scoring.totals import describe_loops

log = logging.getLogger(__name__)

NOT_SCORED = "These weights have not been scored. `eartune evaluate` does that."


TASK = "automatic-speech-recognition"
LICENCE_KEYS = ("license", "license_name", "license_link")
# Each with its title, and the factor that makes it the percentage that the Hub's tables expect.
METRICS = {"wer": ("WER", 100), "cer": ("CER", 100), "chrf": ("chrF", 1)}


def model_card(export: Export, target: ExportFormat, source: ModelSource, name: str) -> str:
    """The card of an export whose folder will be called `name`."""
    base, run = export.origin.base_model, source.run
    summary = (run and run.read_summary()) or Summary()
    score = summary.final if _was_scored(source, summary) else None
    provenance = (run and run.read_provenance()) or {}
    data, doubts = provenance.get("data", {}), list(provenance.get("reasons_for_doubt", ()))
    if score and score["split"] != "test":
        doubts.append("These clips also chose the adapter, so the rates are optimistic.")
    corpus = next(iter(data.get("train", {})), "corpus")  # the main one, whose test split is scored
    header = hub_metadata(export, name, target.library, None if doubts else score, corpus)
    facts = {
        "base_model": base and base.name,
        "revision": base and base.revision,
        "step": export.origin.step,
        "quantization": export.quantization,
    }
    parts = [
        f"---\n{_yaml(header)}---\n\n# A fine-tuned speech recogniser",
        f"Exported by eartune {__version__}. The terms of its base model and its data apply to it.",
        target.usage(name, export.recognizer),
        "## Error rates",
        _error_rates(summary, doubts) if score else NOT_SCORED,
    ]
    if summary.warnings:
        warnings = (" ".join(without_local_paths(text).split()) for text in summary.warnings)
        parts += ["## What its training warned of", "\n".join(f"- {text}" for text in warnings)]
    if data:
        parts += ["## Data", _block(data)]
    parts += ["## Settings", _block({**facts, **(_settings(run) if run else {})})]
    return "\n\n".join(parts) + "\n"


def _was_scored(source: ModelSource, summary: Summary) -> bool:
    """Whether these are the weights of the run's `final`. A rescaled adapter has its step too."""
    scored_step = summary.best["step"] if summary.best else summary.steps
    is_runs_own = re.fullmatch(r"best|last|checkpoint-\d+|top-.+", Path(source.name).name)
    is_scored_step = scored_step == source.origin.step
    return bool(summary.finished and summary.baseline and is_runs_own and is_scored_step)


def _error_rates(summary: Summary, doubts: Sequence[str]) -> str:
    baseline, final = summary.baseline or {}, summary.final or {}
    lines = ["| | WER | 95% interval | CER |", "|---|---|---|---|"]
    for name, score in (("Before", baseline), ("After", final)):
        low, high = score["wer_interval"]
        lines.append(
            f"| {name} | {score['wer']:.1%} | {low:.1%} to {high:.1%} | {score['cer']:.1%} |"
        )
    lines.append(
        f"\nOn the {final['split']} split ({final['utterances']} clips, {final['words']} words), "
        f"decoded greedily before the export and any quantisation, with the "
        f"`{final['normalizer']}` normaliser."
    )
    if doubts:
        lines.append(" ".join(["**This is no test result.**", *doubts]))
    if summary.change and (loops := describe_loops(summary.change, summary.error_rate)):
        lines.append(loops)
    if "chrf" in final:
        lines.append(f"chrF went from {baseline['chrf']:.1f} to {final['chrf']:.1f}.")
    if summary.drift:
        lines.append(f"Drift on general speech: {describe_drift(summary.drift)}.")
    if lost := summary.forgetting:
        lines.append(
            f"On general speech, {lost['rate'].upper()} went from {lost['baseline']:.1%} to "
            f"{lost['final']:.1%}."
        )
    return "\n".join(lines)


def _settings(run: RunFolder) -> dict[str, Any]:
    """Those that shaped the training, less any that could be a path on the machine that ran it."""
    settings = settings_of(run.read_config() or {}, *(set(Role) - {Role.INPUT, Role.NEUTRAL}))
    return {key: value for key, value in settings.items() if "/" not in str(value)}


def _block(values: Mapping[str, Any]) -> str:
    """Indented, since no text in it can end that kind of code block."""
    present = {key: value for key, value in values.items() if value is not None}
    return "\n".join(f"    {line}" for line in _yaml(present).splitlines())


def _yaml(values: Mapping[str, Any]) -> str:
    return yaml.safe_dump(dict(values), sort_keys=False, allow_unicode=True)


def hub_metadata(
    export: Export, name: str, library: str, score: Mapping[str, Any] | None, corpus: str
) -> dict[str, Any]:
    """The card's header, in the form that the Hub accepts. `score` is on `corpus`."""
    recognizer, origin, base = export.recognizer, export.origin, export.origin.base_model
    stated = [*origin.languages, recognizer.translates_into or ""]
    codes = list(dict.fromkeys(filter(None, map(iso_639_code, stated))))
    if not codes:  # MMS was told its language, even if the corpus states none
        codes = list(filter(None, [iso_639_code(origin.model_options.get("target_lang", ""))]))
    data = ModelCardData(
        library_name=library,
        pipeline_tag=TASK,
        language=codes or None,
        base_model=base.name if base and base.revision else None,
        model_name=name,
        eval_results=_results(score, corpus, bool(export.quantization)) if score else None,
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
