"""The page's charts, as Plotly figures."""

import html
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import Any

import plotly.graph_objects as go
from plotly.colors import qualitative

from eartune.report.comparison import Comparison, Row
from eartune.scoring.metrics import ERROR_RATES, format_metric, metric_title

GREY, BLUE, GREEN = "#9aa3ad", "#2b6cb0", "#1a8a5a"
MAX_SPEAKERS_SHOWN = 40
FLAT_AXIS_MARGIN = 0.01


def curves(comparison: Comparison) -> Any:
    """Cells that share a training lie on top of each other, so their stops are told by number."""
    figure = _figure(
        "optimiser step", f"validation {metric_title(comparison.monitor)}", comparison.monitor
    )
    stops = defaultdict(list)
    for index, row in enumerate(comparison.rows):
        drawn = [run for run in row.runs if run.curve]
        for run in drawn:
            steps, rates = zip(*run.curve, strict=True)
            figure.add_scatter(
                x=steps,
                y=rates,
                name=_text(f"{row.rank or '-'}  {row.label}"),
                legendgroup=str(index),
                showlegend=run is drawn[0],
                mode="lines+markers",
                line={"color": _colour(index), "width": 1.5},
                marker={"size": 5},
                hoverlabel={"namelength": -1},
            )
            if run.summary.finished:
                stops[run.curve[-1]].append(str(row.rank or "-"))
    figure.add_scatter(
        x=[step for step, _ in stops],
        y=[rate for _, rate in stops],
        text=[",".join(ranks) for ranks in stops.values()],
        name="where each stopped",
        mode="markers+text",
        textposition="top center",
        cliponaxis=False,
        marker={"symbol": "x", "size": 11, "color": "#222"},
    )
    return figure


def forgetting(comparison: Comparison) -> Any | None:
    figure = _figure("optimiser step", "rise over the base model")
    for index, row in enumerate(comparison.rows):
        for history in filter(None, (run.history("val/guard/forgetting") for run in row.runs)):
            steps, rises = zip((0, 0.0), *history, strict=True)
            name = _text(f"{row.rank or '-'}  {row.label}")
            figure.add_scatter(x=steps, y=rises, name=name, line_color=_colour(index))
    summaries = [run.summary for run in comparison.runs]
    for limit in {s.forgetting["max_loss"] for s in summaries if s.forgetting}:
        figure.add_hline(limit, line_dash="dot", line_color=GREY, annotation_text="limit")
    return figure if figure.data else None


def heat_map(comparison: Comparison) -> Any | None:
    """Patience against decay if they were swept, else the first two settings that were."""
    keys = sorted(comparison.columns, key=lambda k: not k.endswith(("patience", "decay", "factor")))
    if len(keys) < 2:
        return None
    down, across = sorted(keys[:2], key=lambda key: not key.endswith("patience"))
    squares: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in comparison.rows:
        if row.rank:
            squares[str(row.settings[down]), str(row.settings[across])].append(row)
    ys, xs = (_ordered(comparison, key) for key in (down, across))
    grid = [[squares[y, x] for x in xs] for y in ys]
    figure = _figure(comparison.columns[across], comparison.columns[down])
    figure.add_heatmap(
        x=[_text(x) for x in xs],
        y=[_text(y) for y in ys],
        z=[[_mean_rate(rows) if rows else None for rows in line] for line in grid],
        text=[[_square_text(rows) for rows in line] for line in grid],
        texttemplate="%{text}",
        hoverinfo="x+y+text",
        colorscale=[[0, "#7fcba4"], [1, "#f6e7cf"]],
        reversescale=comparison.runs[0].summary.direction == "max",
        showscale=False,
        xgap=3,
        ygap=3,
    )
    figure.update_xaxes(type="category", showgrid=False)
    return figure.update_yaxes(type="category", showgrid=False, tickformat="")


def rate_against_cost(comparison: Comparison) -> Any:
    figure = _figure(
        "minutes", f"best validation {metric_title(comparison.monitor)}", comparison.monitor
    )
    kinds = defaultdict(list)
    for row in comparison.rows:
        if row.rank:
            kinds[row.cheapest_of_tied, row.tied_with_best].append(row)
    for kind, name, colour, symbol in (
        ((False, False), "worse than the best", GREY, "circle"),
        ((False, True), "tied with the best", BLUE, "circle"),
        ((True, True), "cheapest of those", GREEN, "star"),
    ):
        figure.add_scatter(
            x=[(row.seconds or 0) / 60 for row in kinds[kind]],
            y=[row.validation_rate for row in kinds[kind]],
            hovertext=[_text(f"{row.rank}  {row.label}") for row in kinds[kind]],
            name=name,
            mode="markers",
            marker={"color": colour, "symbol": symbol, "size": 16 if kind[0] else 10},
        )
    rates = {row.validation_rate for rows in kinds.values() for row in rows}
    if len(rates) == 1 and (rate := rates.pop()) is not None:
        # Around a single value, plotly would draw an axis from -100% to 100%.
        figure.update_yaxes(range=[rate - FLAT_AXIS_MARGIN, rate + FLAT_AXIS_MARGIN])
    return figure.update_layout(legend={"orientation": "h", "y": 1.12})


def speakers(rates: Mapping[str, tuple[float, float]], rate_name: str) -> Any:
    """The speakers who are worst off afterwards come first."""
    shown = sorted(rates, key=lambda speaker: -rates[speaker][1])[:MAX_SPEAKERS_SHOWN]
    of_all = f" (the worst {len(shown)} of {len(rates)})" if len(shown) < len(rates) else ""
    figure = _figure(f"speaker{of_all}", rate_name)
    for index, (name, colour) in enumerate([("before", GREY), ("after", BLUE)]):
        heights = [rates[speaker][index] for speaker in shown]
        figure.add_bar(x=list(map(_text, shown)), y=heights, name=name, marker_color=colour)
    return figure.update_xaxes(type="category")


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
    return str(qualitative.Dark24[row_index % len(qualitative.Dark24)])


def _text(users_text: str) -> str:
    """Plotly reads links and other tags in any label."""
    return html.escape(users_text, quote=False)


def _ordered(comparison: Comparison, key: str) -> list[str]:
    values = {str(row.settings[key]): row.settings[key] for row in comparison.rows}
    numeric = all(isinstance(value, int | float) for value in values.values())
    return sorted(values, key=values.__getitem__ if numeric else str)


def _mean_rate(rows: list[Row]) -> float:
    return fmean(row.validation_rate or 0 for row in rows)


def _square_text(rows: list[Row]) -> str:
    if not rows:
        return ""
    steps = fmean(row.mean(lambda summary: summary.steps) or 0 for row in rows)
    rate = format_metric(rows[0].runs[0].summary.monitor, _mean_rate(rows))
    return f"<b>{rate}</b><br>{steps:.0f} steps"
