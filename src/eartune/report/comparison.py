"""What a ranking comes to: its verdict in a few sentences, and how it is shown."""

from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rich.text import Text

from eartune.console import make_console, printable, short_path
from eartune.report.learning_curve import describe_last_gain
from eartune.report.less_patience import stops_by_patience
from eartune.report.ranking import Ranking, Row
from eartune.report.table import (
    tabulate,
    tabulate_folds,
    tabulate_less_patience,
    tabulate_test_sets,
)
from eartune.report.table_formats import format_table, print_table
from eartune.scoring.metrics import format_metric, loss_sign, metric_title
from eartune.scoring.totals import describe_loops


@dataclass(frozen=True)
class Verdict:
    sentence: str
    remarks: list[str]  # what should make the reader look twice
    winner: Path  # the run folder, or the one that holds its folds

    def to_json(self) -> dict[str, Any]:
        return {"sentence": self.sentence, "remarks": self.remarks, "winner": str(self.winner)}


@dataclass(frozen=True)
class Comparison(Ranking):
    command: str | None = None  # trains the winner again

    @property
    def verdict(self) -> Verdict | None:
        return reach_verdict(self)

    def to_json(self) -> dict[str, Any]:
        verdict, (only, *others) = self.verdict, self.trainings
        return {
            "monitor": self.monitor,
            "rows": [row.to_json() for row in self.rows],
            "base": {
                "validation": self.base_figure("baseline_validation"),
                "final": self.base_figure("baseline"),
            },
            "verdict": verdict and {**verdict.to_json(), "command": self.command},
            "warnings": self.warnings,
            "less_patience": [] if others else [asdict(stop) for stop in stops_by_patience(only)],
            "test_sets": [{"label": k, "scores": v} for k, v in self.test_set_scores],
        }

    def table(self, format: str) -> str:
        """As `csv`, `markdown` or `latex`: models by test sets, if any, else the ranking."""
        if self.test_set_scores:
            return format_table(tabulate_test_sets(self), format)
        return format_table(tabulate(self, for_a_paper=format != "csv"), format)


def reach_verdict(comparison: Comparison) -> Verdict | None:
    """None until a run has finished with a best validation."""
    row, run = comparison.winning_row, comparison.winner
    if row is None or run is None:
        return None
    remarks, summary = [], run.summary
    if summary.change and (loops := describe_loops(summary.change, summary.error_rate)):
        remarks.append(f"For the winner against its base model: {loops[0].lower()}{loops[1:]}")
    if summary.best and summary.best["step"] == summary.steps:
        remarks.append(
            "The winner's best validation was its last, so it may gain from training longer: "
            "raise the limit that ended it."
        )
    base, sign = comparison.base_figure("baseline_validation"), loss_sign(summary.direction)
    is_trained = summary.best and summary.best["step"]  # else the verdict itself says so
    gain = row.against_base("baseline_validation", "best_validation")
    if is_trained and base is not None and sign * (row.validation_rate or 0) >= sign * base:
        remarks.append("The winner is no better than the base model on validation.")
    elif is_trained and gain and not gain.significant:
        remarks.append("Validation can't tell the winner from the base model.")
    remarks += filter(None, [describe_last_gain(comparison)])
    if len(comparison.columns) > 1 and not _all_alike(comparison):
        remarks += [
            f"{name} made no difference to the best validation."
            for key, name in comparison.columns.items()
            if _made_no_difference(comparison, key)
        ]
    statuses = Counter(run.summary.status for run in comparison.trainings)
    of_all = f"of the {statuses.total()} runs"
    if under_way := statuses["running"] + statuses["interrupted"] + statuses["waiting"]:
        remarks.append(f"This may change, since {under_way} {of_all} have yet to finish.")
    if statuses["pruned"]:
        remarks.append(
            f"Pruned: {statuses['pruned']} {of_all}. How those would have ended is not known."
        )
    folder = run.folder.path.parent if run.is_pooled else run.folder.path
    return Verdict(_sentence(comparison, row), remarks, folder)


def _sentence(comparison: Comparison, winner: Row) -> str:
    monitor = comparison.monitor
    rate = (
        f"validation {metric_title(monitor)} {format_metric(monitor, winner.validation_rate or 0)}"
    )
    if all(run.summary.stands_for_base for run in comparison.runs if run.is_ranked):
        return f"No training beat the base model, which has {rate}."
    others = [row for row in comparison.rows if row.rank and row.finished and row is not winner]
    if not others:
        return f"{winner.label} reached {rate}."
    if _all_alike(comparison):
        same = f"The settings made no difference: all {len(others) + 1} reached {rate}"
        if winner.cheapest_of_tied:
            return f"{same}, and {winner.label} did so at the least cost, {_cost(winner)}."
        return f"{same}, at the same cost."
    that_finished = " that finished" * (len(others) + 1 < len(comparison.rows))
    tied = [row for row in others if row.tied_with_best]
    if not tied:
        return f"{winner.label} wins with {rate}, clearly ahead of the rest{that_finished}."
    which = "any other" if tied == others else f"{len(tied)} of the other {len(others)}"
    sentence = f"{winner.label} wins with {rate}, but validation can't tell it from {which}"
    sentence += that_finished
    if cheaper := next((row for row in tied if row.cheapest_of_tied), None):
        return f"{sentence}; the cheapest of those is {cheaper.label}, with {_cost(cheaper)}."
    return f"{sentence}."


def _cost(row: Row) -> str:
    return f"{row.steps or 0:.0f} steps and {row.validations or 0:.0f} validations"


def _all_alike(comparison: Comparison) -> bool:
    return len({row.validation_rate for row in comparison.rows if row.rank}) == 1


def _made_no_difference(comparison: Comparison, key: str) -> bool:
    """Whether rows that differ in `key` alone all have one rate, and two such have finished."""
    groups: dict[str, list[Row]] = {}
    for row in comparison.rows:
        if row.rank:
            rest = repr({other: value for other, value in row.settings.items() if other != key})
            groups.setdefault(rest, []).append(row)
    was_varied = any(sum(row.finished for row in rows) > 1 for rows in groups.values())
    return was_varied and all(
        len({row.validation_rate for row in rows}) == 1 for rows in groups.values()
    )


def print_comparison(comparison: Comparison) -> None:
    print_table(tabulate(comparison))
    if comparison.test_set_scores:
        print_table(tabulate_test_sets(comparison))
    if folds := tabulate_folds(comparison):
        print_table(folds)
    only, *others = comparison.trainings
    if not others and (patience := tabulate_less_patience(only)):
        print_table(patience)
    lines = [("warning", warning) for warning in comparison.warnings]
    if verdict := comparison.verdict:
        lines += [("verdict", verdict.sentence), *(("", remark) for remark in verdict.remarks)]
        lines += [("winner", short_path(verdict.winner)), ("again", comparison.command or "")]
    console = make_console()
    console.print()
    for label, text in lines:
        if text:
            style = "yellow" if label == "warning" else "dim"
            console.print(Text.assemble((f"{label:<9}", style), printable(text)), soft_wrap=True)
