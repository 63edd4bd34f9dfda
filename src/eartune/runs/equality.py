"""Whether two folders hold the same run: for checking a resume, a shared sweep or a refactoring."""

from dataclasses import asdict
from typing import Any

from eartune.runs.folder import RunFolder
from eartune.runs.summary import Summary


def result_of(run: RunFolder) -> dict[str, Any]:
    """Everything that a finished run produced, less how long it took."""
    summary = asdict(run.read_summary() or Summary())
    return {
        "summary": {k: v for k, v in summary.items() if k not in ("seconds", "shared")},
        "history": [
            {k: v for k, v in line.items() if k != "seconds"} for line in run.read_metrics()
        ],
        "adapters": {
            str(file.relative_to(run.adapters_path)): file.read_bytes()
            for file in run.adapters_path.glob("[!.]*/*")
        },
        "predictions": {
            file.stem: run.read_predictions(file.stem)
            for file in run.predictions_path("final").parent.glob("*.jsonl")
        },
    }


def differences(one: RunFolder, other: RunFolder) -> list[str]:
    theirs = result_of(other)
    return [part for part, ours in result_of(one).items() if ours != theirs[part]]
