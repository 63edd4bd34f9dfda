"""Runs on more and more of one training set: whether more labelling would help."""

from collections import defaultdict
from typing import NamedTuple

from eartune.report.ranking import Ranking, Row
from eartune.runs.settings import MAX_HOURS
from eartune.scoring.estimates import METRICS, paired_change, seed_margin, value_of
from eartune.scoring.metrics import format_change, metric_title


class Point(NamedTuple):
    hours: float
    row: Row


def learning_curves(ranking: Ranking) -> dict[str, list[Point]]:
    """For each combination of the other settings, its finished rows from the fewest hours up."""
    curves = defaultdict(list)
    for row in ranking.rows if MAX_HOURS in ranking.columns else ():
        if row.final_rate is not None:
            others = (
                f"{ranking.columns[k]}={v}" for k, v in row.settings.items() if k != MAX_HOURS
            )
            main_corpus, *_ = row.ranked_runs[0].provenance["data"]["train"].values()
            curves[", ".join(others)].append(Point(main_corpus["hours"], row))
    return {name: sorted(own, key=lambda p: p.hours) for name, own in curves.items() if own[1:]}


def describe_last_gain(ranking: Ranking) -> str | None:
    """What the last of the audio was worth, on the curve of the best setting."""
    curves, monitor = learning_curves(ranking), ranking.monitor
    if not curves or monitor not in METRICS:
        return None
    less, more = next(iter(curves.values()))[-2:]
    before, after = less.row.predictions("final"), more.row.predictions("final")
    margin = seed_margin(*([value_of(c, monitor) for c in side] for side in (before, after)))
    change = paired_change(before, after, monitor, margin)
    is_gain = change.significant and (change.delta > 0) == (METRICS[monitor] == "max")
    answer = "is likely to help" if is_gain else "has shown no sure gain"
    split = (more.row.ranked_runs[0].summary.final or {})["split"]
    return (
        f"More labelling {answer}: from {less.hours:.3g} to {more.hours:.3g} hours, "
        f"{split} {metric_title(monitor)} changed by "
        f"{format_change(monitor, change.delta, change.interval)}."
    )
