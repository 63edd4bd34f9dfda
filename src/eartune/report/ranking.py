"""Ranking settings by validation, and saying which of them can't be told from the best."""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from eartune.errors import EartuneError
from eartune.report.restated import recounted, with_folds_pooled
from eartune.report.stored_runs import StoredRun, load_runs
from eartune.report.ties import is_tied
from eartune.runs import Summary
from eartune.runs.settings import differing_keys, short_names
from eartune.scoring import Difference, ScoredClip
from eartune.scoring.estimates import METRICS, estimate, paired_change, seed_margin, value_of
from eartune.scoring.normalizers import make_normalizer

log = logging.getLogger(__name__)

ON_ITS_OWN = "Compare each kind of run on its own."
ADVICE = {
    "normalisers": "Count them alike with --normalizer.",
    "monitored rates": "Choose one with --metric.",
}


@dataclass
class Row:
    """One combination of settings. Its figures are means over its seeds."""

    label: str
    settings: dict[str, Any]
    runs: list[StoredRun] = field(repr=False)
    rank: int | None = None
    tied_with_best: bool = False
    cheapest_of_tied: bool = False

    @property
    def ranked_runs(self) -> list[StoredRun]:
        """The seeds that its figures are of: the finished ones, once there are any."""
        ranked = [run for run in self.runs if run.is_ranked]
        return [run for run in ranked if run.summary.finished] or ranked

    @property
    def finished(self) -> bool:
        return all(run.summary.finished for run in self.ranked_runs)

    @property
    def is_pruned(self) -> bool:
        return any(run.summary.status == "pruned" for run in self.ranked_runs)

    @property
    def status(self) -> str:
        return ", ".join(sorted({run.summary.status for run in self.runs}))

    @property
    def validation_rate(self) -> float | None:
        return self.mean(lambda summary: summary.best_rate)

    @property
    def final_rate(self) -> float | None:
        return self.mean(_final_rate)

    @property
    def steps(self) -> float | None:
        return self.mean(lambda summary: summary.steps)

    @property
    def validations(self) -> float | None:
        counts = [sum(len(each.curve) for each in run.trainings) for run in self.ranked_runs]
        return fmean(counts) if counts else None

    @property
    def cost(self) -> tuple[float, float]:
        """Counted, since the clock differs between machines and from one run to the next."""
        return self.steps or 0, self.validations or 0

    @cached_property
    def bounds(self) -> dict[str, list[float] | None]:
        """The 95% intervals of its mean figure, on the validation clips and the final ones."""

        def on(name: str, rate: float | None) -> list[float] | None:
            if rate is None or (monitor := self.ranked_runs[0].summary.monitor) not in METRICS:
                return None
            return list(estimate(self.predictions(name), monitor).interval)

        return {
            "validation_bounds": on("best_validation", self.validation_rate),
            "final_bounds": on("final", self.final_rate),
        }

    @cached_property
    def change(self) -> Difference | None:
        """Against its base model on the final split, paired, over all its seeds."""
        return self.against_base("baseline", "final")

    def against_base(self, before: str, after: str) -> Difference | None:
        """None unless every seed has both those predictions, and they can be resampled."""
        runs = self.ranked_runs
        has_both = runs and all(run.has(before) and run.has(after) for run in runs)
        if not has_both or (monitor := runs[0].summary.monitor) not in METRICS:
            return None
        old, new = self.predictions(before), self.predictions(after)
        changes = [
            value_of(b, monitor) - value_of(a, monitor) for a, b in zip(old, new, strict=True)
        ]
        return paired_change(old, new, monitor, seed_margin(changes))

    def predictions(self, name: str) -> list[list[ScoredClip]]:
        return [run.predictions(name) for run in self.ranked_runs]

    @property
    def fold_rates(self) -> list[float]:
        """If its runs are pooled, each fold's figure on its own test clips, over the seeds."""
        runs = [run for run in self.ranked_runs if run.is_pooled and run.summary.final]
        by_seed = [run.fold_rates for run in runs]
        return [fmean(seeds) for seeds in zip(*by_seed, strict=True)]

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

    def spread(self, figure: Callable[[Summary], Any]) -> float | None:
        """The standard deviation over its seeds, if it has several."""
        values = [figure(run.summary) for run in self.ranked_runs]
        return stdev(values) if len(values) > 1 and None not in values else None

    def to_json(self) -> dict[str, Any]:
        return {
            "rank": self.rank,
            "label": self.label,
            "settings": self.settings,
            "status": self.status,
            "validation": self.validation_rate,
            "final": self.final_rate,
            **self.bounds,
            "validation_spread": self.spread(lambda summary: summary.best_rate),
            "final_spread": self.spread(_final_rate),
            "metrics": {name: self.at_best(name) for name in self.runs[0].own_metrics},
            "forgetting": self.mean(lambda s: s.forgetting and s.forgetting["delta"]),
            "validation_interval": self.mean(lambda s: s.schedule.get("validation_interval")),
            "patience": self.mean(lambda s: s.schedule.get("patience")),
            "best_step": self.mean(lambda s: s.best and s.best["step"]),
            "steps": self.steps,
            "validations": self.validations,
            "seconds": self.seconds,
            "tied_with_best": self.tied_with_best,
            "cheapest_of_tied": self.cheapest_of_tied,
            "change": self.change and self.change.to_json(),
            "folds": self.fold_rates,
            "changes": [run.summary.change for run in self.runs],
            "warnings": list(dict.fromkeys(w for run in self.runs for w in run.summary.warnings)),
            "runs": [str(each.folder.path) for run in self.runs for each in run.trainings],
        }


@dataclass(frozen=True)
class Ranking:
    rows: list[Row]  # best first
    columns: dict[str, str]  # from each key that differs to its heading
    monitor: str
    # If test sets were asked for: each model's label, and its scores by the set's name.
    test_set_scores: Sequence[tuple[str, dict[str, dict[str, Any]]]] = ()
    shown_columns: Sequence[str] = ()  # of its table, if the user chose them

    @property
    def warnings(self) -> list[str]:
        """Each thing that its runs warned of, once, after their names unless all of them did."""
        names = defaultdict(list)
        for run in self.runs:
            for warning in run.summary.warnings:
                names[warning].append(run.name)
        return [
            warning if len(own) == len(self.runs) else f"{'; '.join(own)}: {warning}"
            for warning, own in names.items()
        ]

    @property
    def winning_row(self) -> Row | None:
        """The best of those that have finished."""
        return next((row for row in self.rows if row.rank and row.finished), None)

    @property
    def winner(self) -> StoredRun | None:
        """The best seed of the winning row."""
        row = self.winning_row
        return min(row.ranked_runs, key=lambda run: run.summary.objective) if row else None

    @property
    def test_set_names(self) -> list[str]:
        return list(self.test_set_scores[0][1]) if self.test_set_scores else []

    def base_score(self, field: str) -> dict[str, Any] | None:
        """A summary's `baseline` or `baseline_validation`, if all runs began from one model."""
        runs = [run for run in self.runs if getattr(run.summary, field)]
        starts = {
            (
                run.provenance.get("model", {}).get("fingerprint"),
                run.settings.get("adapter.start_from"),
            )
            for run in self.runs
            if run.summary.baseline
        }
        return getattr(runs[0].summary, field) if runs and len(starts) == 1 else None

    @property
    def trainings(self) -> list[StoredRun]:
        """Its runs as they are stored, with each fold on its own."""
        return [each for run in self.runs for each in run.trainings]

    def base_figure(self, field: str) -> float | None:
        return (self.base_score(field) or {}).get(self.monitor)

    @property
    def runs(self) -> list[StoredRun]:
        return [run for row in self.rows for run in row.runs]


def rank_runs(
    paths: Iterable[Path],
    metric: str | None = None,
    normalizer: str | Callable[[str], str] | None = None,
) -> Ranking:
    """By what the runs monitored, as they counted it, unless `metric` or `normalizer` is set."""
    runs = with_folds_pooled(load_runs(paths))
    if metric or normalizer:
        rules = (normalizer and make_normalizer(normalizer, r.normalizer.drop_tags) for r in runs)
        runs = [recounted(run, metric, rule or None) for run, rule in zip(runs, rules, strict=True)]
    ranked = [run for run in runs if run.is_ranked]
    _check_comparable(ranked)
    keys = [key for key in differing_keys([run.settings for run in runs]) if key != "seed"]
    columns = short_names(keys)
    rows = sorted(_rows(runs, columns), key=_ranking_order)
    ranking = Ranking(rows, columns, (ranked or runs)[0].summary.monitor)
    _mark(ranking)
    return ranking


def _check_comparable(runs: Sequence[StoredRun]) -> None:
    def grounds(run: StoredRun) -> dict[str, Any]:
        clips = run.best_validation.clips
        return {
            "validation clips": [(clip.id, clip.reference) for clip in clips],
            "test clips": run.provenance.get("corpora", {}).get("test"),
            "test audio": run.provenance.get("audio", {}).get("test", any_audio),
            "normalisers": ((run.summary.best or {})["normalizer"], [clip.words for clip in clips]),
            "monitored rates": (run.summary.monitor, run.summary.direction),
        }

    # The earliest runs have no record of their audio.
    any_audio = next((r.provenance["audio"]["test"] for r in runs if "audio" in r.provenance), None)
    for run in runs[1:]:
        for what, expected in grounds(runs[0]).items():
            if grounds(run)[what] != expected:
                causes = (
                    f" In {r.name}, {w}" for r in (runs[0], run) if (w := r.exclusion_warning)
                )
                raise EartuneError(
                    f"{runs[0].folder.path} and {run.folder.path} were scored with different "
                    f"{what}, so they can't be ranked. {ADVICE.get(what, ON_ITS_OWN)}"
                    + "".join(causes)
                )


def _rows(runs: Sequence[StoredRun], columns: dict[str, str]) -> list[Row]:
    by_settings = defaultdict(list)
    for run in runs:
        by_settings[json.dumps([run.settings.get(key) for key in columns])].append(run)
    rows = []
    for members in by_settings.values():
        settings = {key: members[0].settings.get(key) for key in columns}
        label = ", ".join(f"{columns[k]}={'null' if v is None else v}" for k, v in settings.items())
        name = members[0].name if len(members) == 1 else members[0].folder.path.parent.name
        rows.append(Row(label or name, settings, members))
    return rows


def _ranking_order(row: Row) -> tuple[float, bool, tuple[float, float]]:
    """Of equal rates, the finished one that cost least comes first."""
    rate = row.mean(lambda summary: summary.objective)
    return math.inf if rate is None else rate, not row.finished, row.cost


def _mark(ranking: Ranking) -> None:
    ranked = [row for row in ranking.rows if row.ranked_runs]
    for rank, row in enumerate(ranked, start=1):
        row.rank = rank
    for row in (each for each in ranked if not each.is_pruned):  # which might have ended anywhere
        pair = ranking.winning_row or ranked[0], row
        best, ours = ([run.best_validation for run in each.ranked_runs] for each in pair)
        row.tied_with_best = is_tied(best, ours, ranking.monitor)
    # An unfinished run's cost is not known yet.
    tied = [row for row in ranked if row.tied_with_best and row.finished]
    if len(tied) == 1 or len({row.cost for row in tied}) > 1:
        min(tied, key=lambda row: row.cost).cheapest_of_tied = True


def _final_rate(summary: Summary) -> Any:
    return summary.final[summary.monitor] if summary.final else None


def winner_of(sweep: Path) -> Path:
    """The run that a sweep's folder stands for."""
    if not (winner := rank_runs([sweep]).winner):
        raise EartuneError(
            f"The sweep {sweep} has no winner, since none of its settings has finished. Run its "
            "command again, or name one of its runs."
        )
    if winner.is_pooled:
        raise EartuneError(
            f"The sweep {sweep} has a model for each fold, and none for the whole corpus. Name one "
            "of its runs, or train one with the `again` command of `eartune compare`."
        )
    log.info(f"Using the sweep's winner, {winner.name}.")
    return winner.folder.path
