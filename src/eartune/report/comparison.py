"""Ranking settings by validation, and saying which of them can't be told from the best."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from eartune.errors import EartuneError
from eartune.report.runs import Run, load_runs
from eartune.runs import Summary
from eartune.runs.settings import differing_keys, short_names
from eartune.scoring import ScoredClip, paired_difference
from eartune.scoring.metrics import ERROR_RATES


@dataclass
class Row:
    """One combination of settings. Its figures are means over its seeds."""

    label: str
    settings: dict[str, Any]
    runs: list[Run] = field(repr=False)
    rank: int | None = None
    tied_with_best: bool = False
    cheapest_of_tied: bool = False

    @property
    def ranked_runs(self) -> list[Run]:
        return [run for run in self.runs if run.is_ranked]

    @property
    def finished(self) -> bool:
        return all(run.summary.finished for run in self.ranked_runs)

    @property
    def status(self) -> str:
        return ", ".join(sorted({run.summary.status for run in self.runs}))

    @property
    def validation_rate(self) -> float | None:
        return self.mean(lambda summary: summary.best_rate)

    @property
    def final_rate(self) -> float | None:
        return self.mean(lambda summary: summary.final[summary.monitor] if summary.final else None)

    @property
    def seconds(self) -> float | None:
        return self.mean(lambda summary: summary.seconds["total"])

    def at_best(self, name: str) -> float | None:
        """A figure, such as one of the user's metrics, at the best validation."""
        return self.mean(lambda summary: summary.best and summary.best.get(name))

    def mean(self, figure: Callable[[Summary], Any]) -> float | None:
        """None unless every seed has the figure."""
        values = [figure(run.summary) for run in self.ranked_runs]
        return fmean(values) if values and None not in values else None

    def to_json(self) -> dict[str, Any]:
        return {
            "rank": self.rank,
            "label": self.label,
            "settings": self.settings,
            "status": self.status,
            "validation": self.validation_rate,
            "final": self.final_rate,
            "metrics": {name: self.at_best(name) for name in self.runs[0].own_metrics},
            "forgetting": self.mean(lambda s: s.forgetting and s.forgetting["delta"]),
            "validation_interval": self.mean(lambda s: s.schedule.get("validation_interval")),
            "patience": self.mean(lambda s: s.schedule.get("patience")),
            "best_step": self.mean(lambda s: s.best and s.best["step"]),
            "steps": self.mean(lambda s: s.steps),
            "seconds": self.seconds,
            "tied_with_best": self.tied_with_best,
            "cheapest_of_tied": self.cheapest_of_tied,
            "runs": [str(run.folder.path) for run in self.runs],
        }


@dataclass(frozen=True)
class Comparison:
    rows: list[Row]  # best first
    columns: dict[str, str]  # from each key that differs to its heading
    monitor: str

    def to_json(self) -> dict[str, Any]:
        return {"monitor": self.monitor, "rows": [row.to_json() for row in self.rows]}

    @property
    def runs(self) -> list[Run]:
        return [run for row in self.rows for run in row.runs]


def compare_runs(paths: Iterable[Path]) -> Comparison:
    runs = load_runs(paths)
    ranked = [run for run in runs if run.is_ranked]
    _check_comparable(ranked)
    keys = [key for key in differing_keys([run.settings for run in runs]) if key != "seed"]
    columns = short_names(keys)
    rows = sorted(_rows(runs, columns), key=_ranking_order)
    comparison = Comparison(rows, columns, (ranked or runs)[0].summary.monitor)
    _mark(comparison)
    return comparison


def _check_comparable(runs: Sequence[Run]) -> None:
    def grounds(run: Run) -> dict[str, Any]:
        return {
            "validation clips": [(clip.id, clip.reference) for clip in run.best_validation],
            "test clips": run.provenance.get("corpora", {}).get("test"),
            "normalisers": run.summary.best and run.summary.best["normalizer"],
            "monitored rates": (run.summary.monitor, run.summary.direction),
        }

    for run in runs[1:]:
        for what, expected in grounds(runs[0]).items():
            if grounds(run)[what] != expected:
                raise EartuneError(
                    f"{runs[0].folder.path} and {run.folder.path} were scored with different "
                    f"{what}, so they can't be ranked. Compare each kind of run on its own."
                )


def _rows(runs: Sequence[Run], columns: dict[str, str]) -> list[Row]:
    by_settings = defaultdict(list)
    for run in runs:
        by_settings[json.dumps([run.settings.get(key) for key in columns])].append(run)
    rows = []
    for members in by_settings.values():
        settings = {key: members[0].settings.get(key) for key in columns}
        label = ", ".join(f"{columns[key]}={value}" for key, value in settings.items())
        rows.append(Row(label or members[0].name, settings, members))
    return rows


def _ranking_order(row: Row) -> tuple[float, float, float]:
    """Of equal rates, the one that stopped sooner comes first."""
    rate = row.mean(lambda summary: summary.objective)
    return math.inf if rate is None else rate, row.mean(lambda s: s.steps) or 0, row.seconds or 0


def _mark(comparison: Comparison) -> None:
    ranked = [row for row in comparison.rows if row.ranked_runs]
    for rank, row in enumerate(ranked, start=1):
        row.rank = rank
        ours, best = row.ranked_runs, ranked[0].ranked_runs
        if comparison.monitor in ERROR_RATES:
            pair = _pooled(best, len(ours)), _pooled(ours, len(best))
            row.tied_with_best = not paired_difference(
                *pair, best[0].summary.error_rate
            ).significant
        else:  # resampling the user's metric would mean running code that a folder names
            row.tied_with_best = row.validation_rate == ranked[0].validation_rate
    # An unfinished run's cost is not known yet.
    if candidates := [row for row in ranked if row.tied_with_best and row.finished]:
        min(candidates, key=lambda row: row.seconds or 0).cheapest_of_tied = True


def _pooled(runs: Sequence[Run], times: int) -> list[ScoredClip]:
    """Each clip's counts summed over seeds; `times` brings two rows to the same number of words."""
    counts = ("words", "substitutions", "deletions", "insertions", "characters", "character_errors")
    pooled = []
    for clips in zip(*(run.best_validation for run in runs), strict=True):
        sums: dict[str, Any] = {c: times * sum(getattr(clip, c) for clip in clips) for c in counts}
        pooled.append(replace(clips[0], **sums))
    return pooled
