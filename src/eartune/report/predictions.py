"""Saved predictions, from a run, a sweep's winner or a file, with each clip's columns."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from pathlib import Path
from typing import Any

from eartune.corpora.text_files import read_lines
from eartune.errors import EartuneError
from eartune.report.ranking import rank_runs
from eartune.report.stored_runs import StoredRun, load_runs
from eartune.runs import RunFolder
from eartune.runs.folder import SWEEP_FILE
from eartune.scoring import ScoredClip

log = logging.getLogger(__name__)

DURATION_EDGES_SECONDS = (2, 4, 6, 10, 20)
_FIELD_TYPES = {field.name: field.type for field in fields(ScoredClip) if not field.kw_only}


@dataclass(frozen=True)
class Predictions:
    name: str
    clips: Sequence[ScoredClip]
    columns: Mapping[str, Mapping[str, str]]  # by each clip's id
    normalizer: str | None  # the name of the one that counted the errors, if that is known
    drop_tags: bool = True  # whether tags such as [noise] were left out of the count


def load_predictions(paths: Sequence[Path]) -> list[Predictions]:
    """Each run gives its `final`. A run on its own also gives its `baseline`, first."""
    loaded = []
    for path in paths:
        if not path.is_dir():
            loaded.append(_read(path))
            continue
        is_sweep = (path / SWEEP_FILE).exists()
        run = rank_runs([path]).winner if is_sweep else None
        if not is_sweep and RunFolder(path).summary_path.exists():
            (run,) = load_runs([path])
        if not (run and run.summary.final):
            raise EartuneError(
                f"{path} is no finished run, nor a sweep that has one. Give one, or a file from "
                "`eartune evaluate --predictions`."
            )
        if is_sweep:
            log.info(f"Using the sweep's winner, {run.name}.")
        loaded += predictions_of(run) if len(paths) == 1 else [_saved(run, "final", str(path))]
    return loaded


def predictions_of(run: StoredRun) -> list[Predictions]:
    return [_saved(run, "baseline", "before"), _saved(run, "final", "after")]


def _saved(run: StoredRun, kind: str, name: str) -> Predictions:
    columns: dict[str, dict[str, str]] = {}
    for each in run.trainings:
        fold = {"fold": str(each.fold)} if run.is_pooled else {}
        lines = map(_parse, each.folder.read_prediction_lines(kind))
        columns |= {clip.id: own | fold for clip, own in lines}
    normalizer = (run.summary.final or {})["normalizer"]
    drop_tags = run.settings.get("data.drop_tags", True)
    return Predictions(name, run.predictions(kind), columns, normalizer, drop_tags)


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
