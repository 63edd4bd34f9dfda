"""A ranking as cells of text, for the terminal, the page and `--table`."""

from typing import Any

from eartune.report.less_patience import stops_by_patience
from eartune.report.ranking import Ranking, Row
from eartune.report.stored_runs import StoredRun
from eartune.report.table_formats import TextTable
from eartune.scoring.metrics import ERROR_RATES, format_metric, metric_title
from eartune.scoring.totals import describe_loops

LEGEND = "= tied with the best, within the noise of clips and seeds  * the cheapest tied"
LEGEND_WITHOUT_A_TEST = (
    "= tied with the best (only WER and CER allow for the noise of clips)   * the cheapest of those"
)
STATUS_WORDS = {"early_stopped": "stopped", "completed": "done"}
SPARE_HEADINGS = ("patience in effect", "interval", "best step", "validations", "val 95%")

Cells = list[tuple[str, str]]  # each with its heading


def tabulate(ranking: Ranking) -> TextTable:
    """The ranking, and below it the base model if all runs have the same."""
    rows = [_cells(ranking, row) for row in ranking.rows]
    texts = [[text for _, text in row] for row in rows]
    headings = [heading for heading, _ in rows[0]]
    settings = len(ranking.columns) or 1  # whose headings are the user's, and may be any
    own_columns = {heading: index for index, heading in enumerate(headings) if index > settings}
    spare = [own_columns[heading] for heading in SPARE_HEADINGS if heading in own_columns]
    if base := _base_cells(ranking):
        figures = [base.get(heading, "") for heading in headings[1 + settings :]]
        texts.append(["base", *[""] * settings, *figures])
    winning_row = ranking.winning_row
    index = next((i for i, row in enumerate(ranking.rows) if row is winning_row), None)
    return TextTable(headings, texts, _notes(ranking), index, spare)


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
    interval = f" ({_interval(score['wer_interval'])})" if rate == "wer" else ""
    return _figure(rate, score[rate]) + interval


def _notes(ranking: Ranking) -> list[str]:
    notes, runs = [], ranking.runs
    if any(row.rank for row in ranking.rows[1:]):
        notes.append(LEGEND if ranking.monitor in ERROR_RATES else LEGEND_WITHOUT_A_TEST)
    if _has_seeds(ranking):
        notes.append("Figures are means over seeds, and ± is their standard deviation.")
    if any(run.summary.shared for run in runs):
        notes.append(
            "The cost of a cell that shared its training is what it would have been alone."
        )
    if any(run.summary.forgetting for run in runs):
        notes.append("Forgetting is the rise in the error rate on general speech, in points.")
    return notes + [
        f"{r.name} failed: {r.summary.reason}" for r in runs if r.summary.status == "failed"
    ]


def _cells(ranking: Ranking, row: Row) -> Cells:
    figures, monitor = row.to_json(), ranking.monitor
    mark = "*" if row.cheapest_of_tied else "=" if row.tied_with_best else ""
    cells = [("#", f"{row.rank or '-'}{mark if len(ranking.rows) > 1 else ''}")]
    cells += [(name, _setting(row.settings[key])) for key, name in ranking.columns.items()]
    if not ranking.columns:
        cells.append(("run", row.label))
    if _has_seeds(ranking):
        cells.append(("seeds", str(len(row.ranked_runs))))
    cells += [
        ("interval", _number(figures["validation_interval"])),
        ("patience in effect", _number(figures["patience"])),
    ]
    for split, name in _splits(ranking).items():
        spread = figures[f"{name}_spread"]
        scale = 100 if monitor in ERROR_RATES else 1
        plus_minus = "" if spread is None else f" ±{scale * spread:.{1 if scale > 1 else 3}f}"
        cells.append(
            (f"{split} {metric_title(monitor)}", _figure(monitor, figures[name]) + plus_minus)
        )
        if monitor in ERROR_RATES:
            cells.append((f"{split} 95%", _interval(figures[f"{name}_bounds"])))
    cells += [(f"val {metric_title(n)}", _figure(n, row.at_best(n))) for n in _others(ranking)]
    if any(run.summary.forgetting for run in ranking.runs):
        lost = figures["forgetting"]
        cells.append(("forgetting", "-" if lost is None else f"{100 * lost:+.1f}"))
    return [
        *cells,
        ("best step", _number(figures["best_step"])),
        ("steps", _number(row.steps)),
        ("validations", _number(row.validations)),
        ("status", ", ".join(STATUS_WORDS.get(word, word) for word in row.status.split(", "))),
    ]


def _base_cells(ranking: Ranking) -> dict[str, str]:
    cells, monitor = {}, ranking.monitor
    fields = {"val": "baseline_validation", "test": "baseline"}
    if "test" not in _splits(ranking) and ranking.base_score(fields["val"]) is None:
        fields["val"] = "baseline"  # which is on the validation clips, as there are no others
    for split in _splits(ranking):
        if score := ranking.base_score(fields[split]):
            cells[f"{split} {metric_title(monitor)}"] = _figure(monitor, score.get(monitor))
            cells[f"{split} 95%"] = _interval(score["wer_interval"] if monitor == "wer" else None)
    return cells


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


def _setting(value: Any) -> str:
    if isinstance(value, float) and value != float(f"{value:.10g}"):  # drawn by a search, not typed
        return f"{value:.4g}"
    return "-" if value is None else str(value)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}"


def _figure(name: str, value: float | None) -> str:
    return "-" if value is None else format_metric(name, value)


def _interval(bounds: Any) -> str:
    return "-" if bounds is None else "–".join(f"{100 * bound:.1f}" for bound in bounds)
