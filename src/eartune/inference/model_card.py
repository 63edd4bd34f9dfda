"""An export's README: its data, its settings and its measured error rates."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from eartune import __version__
from eartune.inference.opening import ModelSource
from eartune.language_detection import UNDETERMINED_LANGUAGE
from eartune.runs import RunFolder, Summary
from eartune.runs.roles import Role, settings_of

LIBRARIES = {"hf": "transformers", "ct2": "ctranslate2"}
USAGE = {
    "hf": """from transformers import pipeline

recognize = pipeline("automatic-speech-recognition", {folder!r})
print(recognize("clip.wav")["text"])""",
    "ct2": """from faster_whisper import WhisperModel

segments, _ = WhisperModel({folder!r}).transcribe("clip.wav")
print("".join(segment.text for segment in segments))""",
}


def model_card(
    source: ModelSource, folder_name: str, export_format: str, quantization: str | None
) -> str:
    base, run = source.origin.base_model, source.run
    header: dict[str, Any] = {
        "library_name": LIBRARIES[export_format],
        "pipeline_tag": "automatic-speech-recognition",
        "language": [code for code in source.origin.languages if code != UNDETERMINED_LANGUAGE],
        **({"base_model": base.name} if base and base.revision else {}),
    }
    origin = {
        "base_model": base and (base.name if base.revision else Path(base.name).name),
        "revision": base and base.revision,
        "step": source.origin.step,
        "quantization": quantization,
    }
    parts = [
        f"---\n{_yaml(header)}---\n\n# A fine-tuned speech recogniser",
        f"Exported by eartune {__version__}. The terms of its base model and its data apply to it.",
        f"```python\n{USAGE[export_format].format(folder=folder_name)}\n```",
        f"## Error rates\n\n{_error_rates(source)}",
    ]
    if run:
        parts.append(f"## Data\n\n{_block((run.read_provenance() or {}).get('data', {}))}")
    parts.append(f"## Settings\n\n{_block({**origin, **(_settings(run) if run else {})})}")
    return "\n\n".join(parts) + "\n"


def _error_rates(source: ModelSource) -> str:
    summary = (source.run and source.run.read_summary()) or Summary()
    scored_step = summary.best["step"] if summary.best else summary.steps
    if not (summary.baseline and summary.final and summary.finished) or (
        scored_step != source.origin.step
    ):
        return "These weights have not been scored. `eartune evaluate` does that."
    lines = ["| | WER | 95% interval | CER |", "|---|---|---|---|"]
    for name, score in (("Before", summary.baseline), ("After", summary.final)):
        low, high = score["wer_interval"]
        lines.append(
            f"| {name} | {score['wer']:.1%} | {low:.1%} to {high:.1%} | {score['cer']:.1%} |"
        )
    final = summary.final
    lines.append(
        f"\nOn the {final['split']} split ({final['utterances']} clips, {final['words']} words), "
        f"decoded greedily before the export, with the `{final['normalizer']}` normaliser."
    )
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
