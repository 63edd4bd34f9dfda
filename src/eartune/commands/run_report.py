"""The short table that ends a run."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.table import Table
from rich.text import Text

from eartune.console import clock, make_console, printable, short_path
from eartune.report.less_patience import stops_by_patience
from eartune.report.stored_runs import load_runs
from eartune.runs import RunFolder, Summary
from eartune.runs.settings import own_metrics
from eartune.scoring.drift import describe_drift
from eartune.scoring.metrics import format_metric, metric_title
from eartune.scoring.totals import describe_loops

MAX_PATIENCES_SHOWN = 4  # `eartune compare` has them all


def print_report(summary: Summary, folder: Path) -> None:
    if not (summary.baseline and summary.final and summary.change):
        return
    console = make_console()
    split, clips = summary.final["split"], summary.final["utterances"]
    scores = Table(box=None, header_style="dim", pad_edge=False)
    scores.add_column(f"{split}, {clips} clips")
    own = list(own_metrics(RunFolder(folder).read_config() or {}))
    for heading in ("WER", "95% interval", "CER", *own):
        scores.add_column(printable(metric_title(heading)), justify="right")
    scores.add_row("before", *_figures(summary.baseline, own))
    scores.add_row("after", *_figures(summary.final, own), style="bold")
    console.print("", scores, "", sep="")

    best = f", best at step {summary.best['step']}" if summary.best else ""
    lines = [
        ("change", _change(summary.change, summary.error_rate)),
        ("stopped", f"after {summary.steps} steps{best}. {summary.reason}"),
        ("time", _time(summary.seconds)),
        ("adapter", shlex.quote(short_path(folder / str(summary.adapter)))),
    ]
    if "unnormalized_wer" in summary.final:
        before, after = (s["unnormalized_wer"] for s in (summary.baseline, summary.final))
        lines.insert(1, ("raw WER", f"{before:.1%} to {after:.1%}, counting case and punctuation"))
    if summary.drift:
        lines.insert(1, ("drift", describe_drift(summary.drift)))
    if lost := summary.forgetting:
        rates = f"{lost['rate'].upper()} {lost['baseline']:.1%} to {lost['final']:.1%}"
        lines.insert(1, ("general", f"{rates} on the forgetting guard's corpus"))
        if lost["change"] and (loops := describe_loops(lost["change"], lost["rate"])):
            lines.insert(2, ("", loops))
    if loops := describe_loops(summary.change, summary.error_rate):
        lines.insert(1, ("loops", loops))
    lines += [
        ("" if index else "patience", text) for index, text in enumerate(_less_patience(folder))
    ]
    lines += [("warning", warning) for warning in summary.warnings]
    run = shlex.quote(short_path(folder))
    lines += [
        ("next", f"eartune transcribe {run} AUDIO"),
        ("", f"eartune export {run} exported"),
        ("", f"eartune compare {run} --html report.html"),
    ]
    for label, text in lines:
        style = "yellow" if label == "warning" else "dim"
        console.print(Text.assemble((f"{label:<9}", style), printable(text)), soft_wrap=True)


def _less_patience(folder: Path) -> list[str]:
    (run,) = load_runs([folder])
    monitor = run.summary.monitor
    return [
        f"{stop.patience} would have stopped after {stop.steps} steps, with validation "
        f"{metric_title(monitor)} {format_metric(monitor, stop.best_rate)} against "
        f"{format_metric(monitor, run.summary.best_rate or 0)}"
        for stop in stops_by_patience(run)[:-1][:MAX_PATIENCES_SHOWN]
        if stop.best_rate is not None
    ]


def _figures(score: Mapping[str, Any], own_metrics: Sequence[str]) -> list[str]:
    low, high = score["wer_interval"]
    return [
        f"{score['wer']:.1%}",
        f"{low:.1%} to {high:.1%}",
        *(format_metric(name, score[name]) for name in ("cer", *own_metrics)),
    ]


def _change(change: Mapping[str, Any], rate: str) -> str:
    low, high = (100 * bound for bound in change["interval"])
    verdict = "significant" if change["significant"] else "not significant"
    return (
        f"{100 * change['delta']:+.1f} points of {rate.upper()} "
        f"(paired interval {low:+.1f} to {high:+.1f}): {verdict}"
    )


def _time(seconds: Mapping[str, float]) -> str:
    parts = f"{clock(seconds['train'])} training and {clock(seconds['validation'])} validating"
    return f"{clock(seconds['total'])}, with {parts}"
