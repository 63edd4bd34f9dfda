"""Saved predictions, from a run, a sweep's winner or a file, with each clip's columns."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from pathlib import Path
from typing import Any

from eartune.corpora.text_files import read_lines
from eartune.errors import EartuneError
from eartune.report.ranking import winner_of
from eartune.runs import RunFolder
from eartune.runs.folder import SWEEP_FILE
from eartune.scoring import ScoredClip

DURATION_EDGES_SECONDS = (2, 4, 6, 10, 20)
_FIELD_TYPES = {field.name: field.type for field in fields(ScoredClip) if not field.kw_only}


@dataclass(frozen=True)
class Predictions:
    name: str
    clips: Sequence[ScoredClip]
    columns: Mapping[str, Mapping[str, str]]  # by each clip's id
    normalizer: str | None  # the name of the one that counted the errors, if that is known


def load_predictions(paths: Sequence[Path]) -> list[Predictions]:
    """Each run gives its `final`. A run on its own also gives its `baseline`, first."""
    loaded = []
    for path in paths:
        if not path.is_dir():
            loaded.append(_read(path))
            continue
        run = RunFolder(winner_of(path) if (path / SWEEP_FILE).exists() else path)
        summary = run.read_summary()
        if not (summary and summary.final):
            raise EartuneError(
                f"{path} is no finished run. Give one, or a file from "
                "`eartune evaluate --predictions`."
            )
        names = (
            {"baseline": "before", "final": "after"} if len(paths) == 1 else {"final": str(path)}
        )
        for kind, name in names.items():
            clips, columns = zip(*map(_parse, run.read_prediction_lines(kind)), strict=True)
            by_id = {clip.id: own for clip, own in zip(clips, columns, strict=True)}
            loaded.append(Predictions(name, clips, by_id, summary.final["normalizer"]))
    return loaded


def duration_bins() -> list[str]:
    edges = (0, *DURATION_EDGES_SECONDS)
    return [*(f"{low}–{high} s" for low, high in pairwise(edges)), f"over {edges[-1]} s"]


def _read(path: Path) -> Predictions:
    clips, columns = [], {}
    for number, line in read_lines(path):
        if line.strip():
            try:
                clip, columns_of_clip = _parse(json.loads(line))
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                raise EartuneError(
                    f"{path}:{number}: this is no line of eartune's predictions. Give a run, or a "
                    "file from `eartune evaluate --predictions`; `eartune score` takes other files."
                ) from None
            if clip.id in columns:
                raise EartuneError(
                    f"{path}:{number}: duplicate id {clip.id!r}. Give each file on its own."
                )
            clips.append(clip)
            columns[clip.id] = columns_of_clip
    if not clips:
        raise EartuneError(f"{path} holds no predictions.")
    return Predictions(str(path), clips, columns, None)


def _parse(row: Mapping[str, Any]) -> tuple[ScoredClip, dict[str, str]]:
    if not all(isinstance(row[name], kind) for name, kind in _FIELD_TYPES.items()):  # type: ignore[arg-type]
        raise TypeError
    columns = {str(name): str(value) for name, value in row.get("columns", {}).items()}
    if row["speaker"]:
        columns["speaker"] = row["speaker"]
    if "duration" in row:
        shorter_edges = sum(edge < row["duration"] for edge in DURATION_EDGES_SECONDS)
        columns["duration"] = duration_bins()[shorter_edges]
    return ScoredClip.from_json(row), columns
