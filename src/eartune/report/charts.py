"""The page's charts, as Plotly figures."""

import html
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import plotly.graph_objects as go

from eartune.report.learning_curve import learning_curves
from eartune.report.ranking import Ranking, Row
from eartune.report.stored_runs import StoredRun
from eartune.report.tree import branches_of
from eartune.scoring.metrics import ERROR_RATES, format_metric, metric_title

GREY, PALE, BLUE, GREEN = "#9aa3ad", "#d3d8de", "#2b6cb0", "#1a8a5a"
COLOURS = (GREEN, BLUE, "#d9822b", "#8e5bb5", "#c23b4e", "#2aa5b8", "#8a6d3b", "#d66fae")
MAX_RANK_WRITTEN = 12
MAX_SPEAKERS_SHOWN = 40
MAX_TICK_CHARACTERS = 12
FLAT_AXIS_MARGIN = 0.01
LABEL_SHARE_OF_AXIS = 0.06  # a line of text and its marker

Point = tuple[int, float]  # a step, and the rate there


def curves(ranking: Ranking) -> Any:
    """Each training once, as a tree whose trunk is the winner's, with each run's best and stop."""
    runs, winner = ranking.trainings, ranking.winner and ranking.winner.trainings[0]
    monitor = runs[0].summary.monitor  # as it was logged, whatever the ranking is by
    figure = _figure("optimiser step", f"validation {metric_title(monitor)}", monitor)
    row_of = {t.folder.path: row for row in ranking.rows for r in row.runs for t in r.trainings}
    branches = branches_of(sorted(runs, key=lambda run: run is not winner))
    trunk_width = 3 if runs[0].fold is None else 1.5  # no fold is a winner
    for index, branch in reversed(list(enumerate(branches))):  # the trunk is drawn on top
        rows = [row_of[run.folder.path] for run in branch.runs]
        is_named = index < len(COLOURS)
        steps, rates = zip(*branch.own_curve, strict=True)
        others = f" and {len(rows) - 1} more" if len(rows) > 1 else ""
        figure.add_scatter(
            x=steps,
            y=rates,
            name=_legend(rows[0], branch.runs[0], others),
            showlegend=is_named,
            legendrank=index,
            mode="lines+markers",
            line_color=COLOURS[index] if is_named else PALE,
            line_width=1.5 if index else trunk_width,
            marker={"size": 4},
            hoverlabel={"namelength": -1},
        )
    bests, stops = defaultdict(list), defaultdict(list)
    for run in runs:
        row, summary = row_of[run.folder.path], run.summary
        if summary.best and summary.best_rate is not None:
            bests[summary.best["step"], summary.best_rate].append(row)
        if run.curve and (summary.finished or summary.status == "pruned"):
            stops[run.curve[-1]].append(row)
    base = None if runs[0] is not ranking.runs[0] else ranking.base_figure("baseline_validation")
    limits = _range_of_interest(ranking, base)
    ranks = _ranks_above(stops, LABEL_SHARE_OF_AXIS * (limits[1] - limits[0]) if limits else 0)
    _mark_points(figure, bests, "best", {"symbol": "circle-open", "size": 12}, {})
    _mark_points(figure, stops, "stop, with its rank", {"symbol": "x-thin-open", "size": 9}, ranks)
    if base is not None:
        # If it is off the scale, its line stands at the edge and says so.
        level = min(max(base, limits[0]), limits[1]) if limits else base
        label = f"base model, {format_metric(monitor, base)}{' (off the scale)' * (level != base)}"
        figure.add_hline(level, line_dash="dot", line_color=GREY, annotation_text=label)
    figure.update_xaxes(rangemode="tozero")
    return figure.update_layout(height=420, yaxis_range=limits)


def _legend(row: Row, run: StoredRun, more: str = "") -> str:
    """The row's rank and settings, and what tells this run from the row's others."""
    own = [f"seed {run.settings.get('seed')}"] if len(row.runs) > 1 else []
    own += [] if run.fold is None else [f"fold {run.fold}"]
    return _text(f"{row.rank or '-'}  {', '.join([_shortened(row.label, 60), *own])}{more}")


def _shortened(text: str, characters: int) -> str:
    half = characters // 2
    return text if len(text) <= characters else f"{text[:half]}…{text[-half:]}"


def _ranks_above(rows_at: Mapping[Point, list[Row]], label_height: float) -> dict[Point, str]:
    """Labels for the leading rows. Points that would hide each other's share the highest one's."""
    stacks: dict[Point, list[Row]] = {}
    above: Point | None = None
    for step, rate in sorted(rows_at, reverse=True):
        if above is None or step != above[0] or above[1] - rate > label_height:
            stack = stacks[step, rate] = []
        stack += rows_at[step, rate]
        above = step, rate
    labels = {}
    for point, rows in stacks.items():
        ranks = sorted({row.rank or 0 for row in rows})
        if ranks[0] <= MAX_RANK_WRITTEN:
            shown = ",".join(str(rank or "-") for rank in ranks[:3])
            labels[point] = shown + "…" * (len(ranks) > 3)
    return labels


def _mark_points(
    figure: Any,
    rows_at: Mapping[Point, list[Row]],
    name: str,
    marker: dict[str, Any],
    labels: Mapping[Point, str],
) -> None:
    figure.add_scatter(
        x=[step for step, _ in rows_at],
        y=[rate for _, rate in rows_at],
        text=[labels.get(point, "") for point in rows_at],
        hovertext=["<br>".join(_text(row.label) for row in rows) for rows in rows_at.values()],
        name=name,
        mode="markers+text" if labels else "markers",
        textposition="top center",
        marker={**marker, "color": "#222", "line": {"width": 1.5}},
    )


def _range_of_interest(ranking: Ranking, base: float | None) -> list[float] | None:
    """An axis for what decided the ranking: the better half of the runs, from their bests on.

    The first validations can be many times worse, and would flatten the rest.
    """
    runs = [run for run in ranking.trainings if run.is_ranked and run.curve]
    if not runs:
        return None
    core = [
        rate
        for run in runs[: (len(runs) + 1) // 2]
        for step, rate in run.curve
        if step >= (run.summary.best or {})["step"]
    ]
    low, high = min(core), max(core)
    reach = max(high - low, abs(low), FLAT_AXIS_MARGIN)
    rest = [rate for run in runs for _, rate in run.curve] + ([] if base is None else [base])
    return _axis_around([rate for rate in rest if low - reach <= rate <= high + reach] + core)


def _axis_around(values: list[float]) -> list[float]:
    low, high = min(values), max(values)
    # On a narrower axis a tiny gap looks large, and its rounded ticks repeat.
    margin = max(0.1 * (high - low), FLAT_AXIS_MARGIN - (high - low))
    return [max(low - margin, 0) if low >= 0 else low - margin, high + margin]


def forgetting(ranking: Ranking) -> Any | None:
    figure = _figure("optimiser step", "rise over the base model")
    for index, row in enumerate(ranking.rows):
        for run in (each for seed in row.runs for each in seed.trainings):
            if history := run.history("val/guard/forgetting"):
                steps, rises = zip((0, 0.0), *history, strict=True)
                name = _legend(row, run)
                figure.add_scatter(x=steps, y=rises, name=name, line_color=_colour(index))
    summaries = [run.summary for run in ranking.trainings]
    for limit in {s.forgetting["max_loss"] for s in summaries if s.forgetting}:
        figure.add_hline(limit, line_dash="dot", line_color=GREY, annotation_text="limit")
    return figure if figure.data else None


def heat_map(ranking: Ranking) -> Any | None:
    """Patience against decay if they were swept, else the first two settings that were.

    A square stands for its best row. All that are tied with the best have one colour.
    """
    keys = sorted(ranking.columns, key=lambda k: not k.endswith(("patience", "decay", "factor")))
    if len(keys) < 2:
        return None
    down, across = sorted(keys[:2], key=lambda key: not key.endswith("patience"))
    squares: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in ranking.rows:
        if row.rank:
            squares[str(row.settings[down]), str(row.settings[across])].append(row)
    ys, xs = (_ordered(ranking, key) for key in (down, across))
    grid = [[squares[y, x] for x in xs] for y in ys]
    figure = _figure(ranking.columns[across], ranking.columns[down])
    figure.add_heatmap(
        x=[_text(x) for x in xs],
        y=[_text(y) for y in ys],
        z=[[_shade(ranking, rows[0]) if rows else None for rows in line] for line in grid],
        zmin=0,
        zmax=1,
        text=[[_square_text(rows) for rows in line] for line in grid],
        texttemplate="%{text}",
        hoverinfo="x+y+text",
        colorscale=[[0, "#9fd9bb"], [0.5, "#fbf3e4"], [1, "#eeb98c"]],
        showscale=False,
        xgap=3,
        ygap=3,
    )
    figure.update_xaxes(type="category", showgrid=False)
    return figure.update_yaxes(type="category", showgrid=False, tickformat="")


def rate_against_cost(ranking: Ranking) -> Any:
    figure = _figure(
        "optimiser steps", f"best validation {metric_title(ranking.monitor)}", ranking.monitor
    )
    kinds = defaultdict(list)
    for row in ranking.rows:
        if row.rank:
            tie = "cheapest" if row.cheapest_of_tied else "tied" if row.tied_with_best else "worse"
            kinds[tie if row.finished else "unfinished"].append(row)
    for kind, name, colour, symbol in (
        ("unfinished", "not trained to the end", GREY, "circle-open"),
        ("worse", "worse than the winner", GREY, "circle"),
        ("tied", "tied with the winner", BLUE, "circle"),
        ("cheapest", "cheapest of those", GREEN, "star"),
    ):
        figure.add_scatter(
            x=[row.steps for row in kinds[kind]],
            y=[row.validation_rate for row in kinds[kind]],
            hovertext=[_text(f"{row.rank}  {row.label}") for row in kinds[kind]],
            name=name,
            mode="markers",
            marker={"color": colour, "symbol": symbol, "size": 16 if kind == "cheapest" else 10},
        )
    if rates := [row.validation_rate or 0 for rows in kinds.values() for row in rows]:
        figure.update_yaxes(range=_axis_around(rates))
    figure.update_xaxes(rangemode="tozero")
    return figure.update_layout(legend={"orientation": "h", "y": 1.12})


def speakers(rates: Mapping[str, tuple[float, float]], rate_name: str) -> Any:
    """The speakers who are worst off afterwards come first."""
    shown = sorted(rates, key=lambda speaker: -rates[speaker][1])[:MAX_SPEAKERS_SHOWN]
    of_all = f" (the worst {len(shown)} of {len(rates)})" if len(shown) < len(rates) else ""
    figure = _figure(f"speaker{of_all}", rate_name)
    # Not an axis of categories, on which Plotly would take the place 2 for the speaker "2".
    places = list(range(len(shown)))
    for index, (name, colour) in enumerate([("before", GREY), ("after", BLUE)]):
        heights = [rates[speaker][index] for speaker in shown]
        figure.add_bar(x=places, y=heights, name=name, marker_color=colour)
    figure.update_traces(hovertext=list(map(_text, shown)), hoverinfo="text+y+name")
    ticks = [_text(_shortened(speaker, MAX_TICK_CHARACTERS)) for speaker in shown]
    return figure.update_xaxes(tickvals=places, ticktext=ticks)


def learning_curve(ranking: Ranking) -> Any | None:
    """The final figure against the hours trained on, with its interval."""
    curves, monitor = learning_curves(ranking), ranking.monitor
    if not curves:
        return None
    split = (next(iter(curves.values()))[0].row.ranked_runs[0].summary.final or {})["split"]
    figure = _figure("hours of training audio", f"{split} {metric_title(monitor)}", monitor)
    for index, (name, points) in enumerate(curves.items()):
        rates = [point.row.final_rate or 0 for point in points]
        bounds = [
            p.row.bounds["final_bounds"] or [r, r] for p, r in zip(points, rates, strict=True)
        ]
        figure.add_scatter(
            x=[point.hours for point in points],
            y=rates,
            error_y={
                "array": [high - rate for rate, (_, high) in zip(rates, bounds, strict=True)],
                "arrayminus": [rate - low for rate, (low, _) in zip(rates, bounds, strict=True)],
            },
            name=_text(name),
            mode="lines+markers",
            line_color=_colour(index),
        )
    if (base := ranking.base_figure("baseline")) is not None:
        figure.add_hline(base, line_dash="dot", line_color=GREY, annotation_text="base model")
    hours = sorted({point.hours for points in curves.values() for point in points})
    return figure.update_xaxes(type="log", tickvals=hours).update_yaxes(rangemode="tozero")


def _figure(x_title: str, y_title: str, metric: str = "wer") -> Any:
    return go.Figure(
        layout={
            "template": "plotly_white",
            "height": 340,
            "margin": {"l": 10, "r": 10, "t": 20, "b": 10},
            "xaxis": {"title": _text(x_title)},
            "yaxis": {
                "title": _text(y_title),
                "tickformat": ".1%" if metric in ERROR_RATES else "",
            },
        }
    )


def _colour(row_index: int) -> str:
    return COLOURS[row_index % len(COLOURS)]


def _text(users_text: str) -> str:
    """Plotly reads links and other tags in any label."""
    return html.escape(users_text, quote=False)


def _ordered(ranking: Ranking, key: str) -> list[str]:
    values = {str(row.settings[key]): row.settings[key] for row in ranking.rows}
    numeric = all(isinstance(value, int | float) for value in values.values())
    return sorted(values, key=values.__getitem__ if numeric else str)


def _shade(ranking: Ranking, row: Row) -> float:
    """0 for a row that is tied with the winner, and from a half up to 1 for the rest, by rank."""
    if row.is_pruned:
        return 0.5
    return 0 if row.tied_with_best else (1 + (row.rank or 0) / len(ranking.rows)) / 2


def _square_text(rows: list[Row]) -> str:
    if not rows:
        return ""
    rate = format_metric(rows[0].runs[0].summary.monitor, rows[0].validation_rate or 0)
    return f"<b>{rate}</b><br>{rows[0].steps:.0f} steps{', pruned' * rows[0].is_pruned}"
