"""The ranking as cells of text, for the terminal and for the page."""

from dataclasses import dataclass
from typing import Any

from rich.table import Table

from eartune.report.comparison import Comparison, Row
from eartune.scoring.metrics import ERROR_RATES, format_metric, metric_title
from eartune.terminal import clock, make_console, printable

LEGEND = "= statistically tied with the best (paired bootstrap, 95%)   * the cheapest of those"
LEGEND_WITHOUT_A_TEST = (
    "= equal to the best (only WER and CER get a test)   * the cheapest of those"
)
STATUS_WORDS = {"early_stopped": "stopped", "completed": "done"}


@dataclass(frozen=True)
class TextTable:
    headings: list[str]
    rows: list[list[str]]
    notes: list[str]


def tabulate(comparison: Comparison) -> TextTable:
    rows = [_cells(comparison, row) for row in comparison.rows]
    legend = LEGEND if comparison.monitor in ERROR_RATES else LEGEND_WITHOUT_A_TEST
    notes = [legend] if any(row.rank for row in comparison.rows[1:]) else []
    if any(run.summary.shared for run in comparison.runs):
        notes.append(
            "The time of a cell that shared its training is what it would have cost alone."
        )
    if any(run.summary.forgetting for run in comparison.runs):
        notes.append("Forgetting is the rise in the error rate on general speech, in points.")
    notes += [
        f"{run.name} failed: {run.summary.reason}"
        for run in comparison.runs
        if run.summary.status == "failed"
    ]
    return TextTable([heading for heading, _ in rows[0]], [[c for _, c in r] for r in rows], notes)


def print_comparison(comparison: Comparison) -> None:
    text = tabulate(comparison)
    table = Table(box=None, header_style="dim", pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(text.headings):
        table.add_column(printable(heading), justify="right" if index else "left", overflow="fold")
    for row, cells in zip(comparison.rows, text.rows, strict=True):
        table.add_row(*map(printable, cells), style="bold" if row.cheapest_of_tied else None)
    console = make_console()
    console.print()
    console.print(table)
    for note in text.notes:
        console.print(printable(note), style="dim", soft_wrap=True)


def _cells(comparison: Comparison, row: Row) -> list[tuple[str, str]]:
    figures, monitor, rate = row.to_json(), comparison.monitor, metric_title(comparison.monitor)
    mark = "*" if row.cheapest_of_tied else "=" if row.tied_with_best else ""
    cells = [("#", f"{row.rank or '-'}{mark}")]
    cells += [(name, _setting(row.settings[key])) for key, name in comparison.columns.items()]
    if not comparison.columns:
        cells.append(("run", row.label))
    if any(len(other.runs) > 1 for other in comparison.rows):
        cells.append(("seeds", str(len(row.ranked_runs))))
    in_effect = f"{_number(figures['validation_interval'])} x {_number(figures['patience'])}"
    splits = [run.summary.final["split"] for run in comparison.runs if run.summary.final]
    cells += [
        ("epochs x patience", in_effect),
        (f"val {rate}", _figure(monitor, row.validation_rate)),
    ]
    if "val" not in splits:
        cells.append((f"test {rate}", _figure(monitor, row.final_rate)))
    own = [name for run in comparison.runs for name in run.own_metrics]
    for name in dict.fromkeys(own if monitor in ERROR_RATES else ["wer", *own]):
        if name != monitor:
            cells.append((f"val {metric_title(name)}", _figure(name, row.at_best(name))))
    if any(run.summary.forgetting for run in comparison.runs):
        lost = figures["forgetting"]
        cells.append(("forgetting", "-" if lost is None else f"{100 * lost:+.1f}"))
    return [
        *cells,
        ("best step", _number(figures["best_step"])),
        ("last step", _number(figures["steps"])),
        ("time", "-" if row.seconds is None else clock(row.seconds)),
        ("status", ", ".join(STATUS_WORDS.get(word, word) for word in row.status.split(", "))),
    ]


def _setting(value: Any) -> str:
    return "-" if value is None else str(value)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}"


def _figure(name: str, value: float | None) -> str:
    return "-" if value is None else format_metric(name, value)
