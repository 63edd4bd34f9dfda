"""An export's README: its data, its settings and its measured error rates."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from eartune import __version__
from eartune.adapters import Origin
from eartune.inference.formats import ExportFormat
from eartune.inference.hub_metadata import hub_metadata
from eartune.inference.opening import ModelSource
from eartune.recognizers import BaseRecognizer
from eartune.runs import RunFolder, Summary
from eartune.runs.privacy import without_local_paths
from eartune.runs.roles import Role, settings_of
from eartune.scoring.drift import describe_drift
from eartune.scoring.totals import describe_loops

NOT_SCORED = "These weights have not been scored. `eartune evaluate` does that."


def model_card(
    source: ModelSource,
    recognizer: BaseRecognizer[Any],
    origin: Origin,
    name: str,
    target: ExportFormat,
    quantization: str | None,
) -> str:
    """The card of the export called `name`, which holds `recognizer` and has this `origin`."""
    base, run = origin.base_model, source.run
    summary = (run and run.read_summary()) or Summary()
    score = summary.final if _was_scored(source, summary) else None
    provenance = (run and run.read_provenance()) or {}
    data, doubts = provenance.get("data", {}), list(provenance.get("reasons_for_doubt", ()))
    if score and score["split"] != "test":
        doubts.append("These clips also chose the adapter, so the rates are optimistic.")
    corpus = next(iter(data.get("train", {})), "corpus")  # the main one, whose test split is scored
    header = hub_metadata(
        recognizer,
        origin,
        name,
        target.library,
        None if doubts else score,
        corpus,
        bool(quantization),
    )
    facts = {
        "base_model": base and base.name,
        "revision": base and base.revision,
        "step": origin.step,
        "quantization": quantization,
    }
    parts = [
        f"---\n{_yaml(header)}---\n\n# A fine-tuned speech recogniser",
        f"Exported by eartune {__version__}. The terms of its base model and its data apply to it.",
        target.usage(name, recognizer),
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
