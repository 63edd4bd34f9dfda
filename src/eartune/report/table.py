"""A ranking as cells of text, for the terminal, the page and `--table`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from eartune.errors import EartuneError
from eartune.report.less_patience import stops_by_patience
from eartune.report.ranking import Ranking, Row
from eartune.report.stored_runs import StoredRun
from eartune.report.table_formats import TextTable
from eartune.runs.settings import MAX_HOURS
from eartune.scoring import Difference
from eartune.scoring.estimates import METRICS, estimate
from eartune.scoring.metrics import (
    ERROR_RATES,
    format_change,
    format_metric,
    in_points,
    metric_title,
)
from eartune.scoring.totals import describe_loops

LEGEND = "= tied with the winner, within the noise of clips and seeds  * the cheapest tied"
LEGEND_WITHOUT_A_TEST = (
    "= tied with the winner (this metric can't allow for the noise of clips)  * the cheapest tied"
)
STATUS_WORDS = {"early_stopped": "stopped", "completed": "done"}
SPARE_COLUMNS = ("patience", "interval", "best-step", "validations", "val-95", "test-95")
PAPER_COLUMNS = ("rank", "settings", "seeds", "val", "test", "test-95", "change")
SIGNIFICANT = "†"


class Cell(NamedTuple):
    column: str  # as --columns names it; all the settings are one
    heading: str
    text: str


def tabulate(ranking: Ranking, for_a_paper: bool = False) -> TextTable:
    """The ranking, and below it the base model if all runs have the same."""
    rows = [_cells(ranking, row) for row in ranking.rows]
    if base := _base_cells(ranking):
        rows.append([cell._replace(text=base.get(cell.column, "")) for cell in rows[0]])
    names = _chosen(list(dict.fromkeys(cell.column for cell in rows[0])), ranking, for_a_paper)
    rows = [[cell for name in names for cell in row if cell.column == name] for row in rows]
    if base and not any(cell.column == "rank" for cell in rows[0]) and not rows[-1][0].text:
        rows[-1][0] = rows[-1][0]._replace(text="base")
    columns = [cell.column for cell in rows[0]]
    spare = [columns.index(name) for name in SPARE_COLUMNS if name in columns]
    return TextTable(
        headings=[cell.heading for cell in rows[0]],
        rows=[[cell.text for cell in row] for row in rows],
        notes=_notes(ranking, names),
        winning_row=next((i for i, r in enumerate(ranking.rows) if r is ranking.winning_row), None),
        spare_columns=[] if ranking.shown_columns else spare,
    )


def tabulate_folds(ranking: Ranking) -> TextTable | None:
    """Each setting on each fold's own test clips."""
    rows = [(row.label, rates) for row in ranking.rows if (rates := row.fold_rates)]
    if not rows:
        return None
    headings = ["fold", *(metric_title(ranking.monitor) if not rows[1:] else n for n, _ in rows)]
    by_fold = enumerate(zip(*(rates for _, rates in rows), strict=True))
    lines = [[str(n), *(_figure(ranking.monitor, rate) for rate in own)] for n, own in by_fold]
    return TextTable(headings, lines)


def _chosen(present: list[str], ranking: Ranking, for_a_paper: bool) -> list[str]:
    asked = list(dict.fromkeys(name.strip() for name in ranking.shown_columns))
    if asked == ["all"] or not (asked or for_a_paper):
        return present
    if unknown := [name for name in asked if name not in present]:
        raise EartuneError(
            f"--columns {unknown[0]}: this table has no such column. Give all, or some of "
            f"{','.join(present)}."
        )
    paper = (*PAPER_COLUMNS, *(() if "test" in present else ["val-95"]))
    return asked or [name for name in present if name in paper]


def tabulate_less_patience(run: StoredRun) -> TextTable | None:
    stops, monitor = stops_by_patience(run), run.summary.monitor
    if len(stops) < 2:
        return None
    headings = ["patience", f"val {metric_title(monitor)}", "best step", "steps", "validations"]
    rows = [
        [
            *(str(stop.patience), _figure(monitor, stop.best_rate)),
            *map(_number, (stop.best_step, stop.steps, stop.validations)),
        ]
        for stop in stops
    ]
    note = "What each patience, in validations, would have given. The last is what this run did."
    return TextTable(headings, rows, [note])


def tabulate_test_sets(ranking: Ranking) -> TextTable:
    """Each model's error rate on each of the corpora that it was scored on."""
    rate, names = ranking.runs[0].summary.error_rate, ranking.test_set_names
    rows, notes = [], []
    for label, scores in ranking.test_set_scores:
        rows.append([label, *(_test_set_cell(scores[name], rate) for name in names)])
        for name in names:
            if (change := scores[name].get("change")) and (loops := describe_loops(change, rate)):
                notes.append(f"{label} against its base model, on {name}: {loops}")

    headings = ["model"]
    for name in names:
        every = [scores[name] for _, scores in ranking.test_set_scores]
        languages = sorted({code for score in every for code in score["languages"]} - {"und"})
        shown = f" ({', '.join(languages)})" if languages else ""
        headings.append(f"{name}{shown} {rate.upper()}")
        counts = every[0].get("left_out", {}).items()
        notes += [f"Left out of {name}: {n:,} clips, {why.replace('_', ' ')}." for why, n in counts]
    return TextTable(headings, rows, [*notes, f"Normaliser: {every[0]['normalizer']}."])


def _test_set_cell(score: dict[str, Any], rate: str) -> str:
    if score[rate] is None:
        return f"{score['words_heard']:.0f} words in {score['clips_with_words']:.0f} clips"
    interval = f" ({_interval('wer', score['wer_interval'])})" if rate == "wer" else ""
    return _figure(rate, score[rate]) + interval


def _notes(ranking: Ranking, columns: Sequence[str]) -> list[str]:
    """What explains these columns."""
    notes, runs = [], ranking.runs
    if "rank" in columns and any(row.rank for row in ranking.rows[1:]):
        notes.append(LEGEND if ranking.monitor in METRICS else LEGEND_WITHOUT_A_TEST)
    if _has_seeds(ranking):
        notes.append("Figures are means over finished seeds, and ± is their standard deviation.")
    if any(run.is_pooled for run in runs):
        notes.append("Figures are pooled over the folds, in which each clip is tested once.")
    if "change" in columns:
        seeds = " and seeds" * _has_seeds(ranking)
        notes.append(
            f"The change is in points from the base model, paired, with its 95% interval over "
            f"clips{seeds}; {SIGNIFICANT} is significant."
        )
    if "steps" in columns and any(run.summary.shared for run in runs):
        notes.append(
            "The cost of a cell that shared its training is what it would have been alone."
        )
    if "forgetting" in columns:
        notes.append("Forgetting is the rise in the error rate on general speech, in points.")
    if "status" not in columns and (ranks := [r.rank for r in ranking.rows if not r.finished]):
        notes.append(f"Not trained to the end: number {', '.join(map(str, ranks))}.")
    failed = (run for run in ranking.trainings if run.summary.status == "failed")
    reasons = "status" in columns  # which may quote a path or a clip
    return notes + [f"{r.name} failed{f': {r.summary.reason}' if reasons else '.'}" for r in failed]


def _cells(ranking: Ranking, row: Row) -> list[Cell]:
    figures, monitor = row.to_json(), ranking.monitor
    mark = "*" if row.cheapest_of_tied else "=" if row.tied_with_best else ""
    cells = [("rank", "#", f"{row.rank or '-'}{mark if len(ranking.rows) > 1 else ''}")]
    cells += [
        ("settings", name, _setting(k, row.settings[k])) for k, name in ranking.columns.items()
    ]
    if not ranking.columns:
        cells.append(("settings", "run", row.label))
    if _has_seeds(ranking):
        counted, begun = len(row.ranked_runs), len(row.runs)
        cells.append(
            ("seeds", "seeds", str(begun) if counted == begun else f"{counted} of {begun}")
        )
    cells += [
        ("interval", "interval", _number(figures["validation_interval"])),
        ("patience", "patience in effect", _number(figures["patience"])),
    ]
    for split, name in _splits(ranking).items():
        text = _figure(monitor, figures[name])
        if (spread := figures[f"{name}_spread"]) is not None:
            text += f" ±{in_points(monitor, spread):.{1 if monitor in METRICS else 3}f}"
        cells.append((split, f"{split} {metric_title(monitor)}", text))
        if monitor in METRICS:
            bounds = _interval(monitor, figures[f"{name}_bounds"])
            cells.append((f"{split}-95", f"{split} 95%", bounds))
    if any(each.change for each in ranking.rows):
        cells.append(("change", "change", _change(monitor, row.change)))
    for name in _others(ranking):
        cells.append((f"val-{name}", f"val {metric_title(name)}", _figure(name, row.at_best(name))))
    if any(run.summary.forgetting for run in ranking.runs):
        lost = figures["forgetting"]
        cells.append(("forgetting", "forgetting", "-" if lost is None else f"{100 * lost:+.1f}"))
    status = ", ".join(STATUS_WORDS.get(word, word) for word in row.status.split(", "))
    cells += [
        ("best-step", "best step", _number(figures["best_step"])),
        ("steps", "steps", _number(row.steps)),
        ("validations", "validations", _number(row.validations)),
        ("status", "status", status),
    ]
    return [Cell(*cell) for cell in cells]


def _base_cells(ranking: Ranking) -> dict[str, str]:
    """By column. Empty if the runs have different base models."""
    cells, monitor = {}, ranking.monitor
    fields = {"val": "baseline_validation", "test": "baseline"}
    if "test" not in _splits(ranking) and ranking.base_score(fields["val"]) is None:
        fields["val"] = "baseline"  # which is on the validation clips, as there are no others
    for split in _splits(ranking):
        if score := ranking.base_score(name := fields[split]):
            run = next((r for r in ranking.runs if r.has(name) and monitor in METRICS), None)
            bounds = run and estimate([run.predictions(name)], monitor).interval
            cells[split] = _figure(monitor, score.get(monitor))
            cells[f"{split}-95"] = _interval(monitor, bounds)
    return cells and cells | {"rank": "base"}


def _change(metric: str, change: Difference | None) -> str:
    if change is None:
        return "-"
    return format_change(metric, change.delta, change.interval) + SIGNIFICANT * change.significant


def _splits(ranking: Ranking) -> dict[str, str]:
    """From each split that has a column to the name of a row's figure on it."""
    finals = [run.summary.final["split"] for run in ranking.runs if run.summary.final]
    return {"val": "validation"} | ({} if "val" in finals else {"test": "final"})


def _others(ranking: Ranking) -> list[str]:
    """The figures that are shown beside the monitored one."""
    own = [name for run in ranking.runs for name in run.own_metrics]
    names = own if ranking.monitor in ERROR_RATES else ["wer", *own]
    return [name for name in dict.fromkeys(names) if name != ranking.monitor]


def _has_seeds(ranking: Ranking) -> bool:
    return any(len(row.runs) > 1 for row in ranking.rows)


def _setting(key: str, value: Any) -> str:
    if value is None:
        return "all" if key == MAX_HOURS else "-"
    if isinstance(value, float) and value != float(f"{value:.10g}"):  # drawn by a search, not typed
        return f"{value:.4g}"
    return str(value)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}"


def _figure(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.1f}" if name == "chrf" else format_metric(name, value)


def _interval(metric: str, bounds: Any) -> str:
    return "-" if bounds is None else "–".join(f"{in_points(metric, each):.1f}" for each in bounds)
