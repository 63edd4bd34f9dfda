"""One web page with everything in it, so that it needs no network."""

import json
from dataclasses import replace

from plotly.offline import get_plotlyjs

from eartune.report import charts
from eartune.report.analysis import analyze_predictions
from eartune.report.analysis_tables import tabulate_breakdowns, tabulate_confusions
from eartune.report.comparison import Comparison
from eartune.report.mistakes import speakers_rates, worst_clips
from eartune.report.predictions import predictions_of
from eartune.report.stored_runs import StoredRun
from eartune.report.table import (
    tabulate,
    tabulate_folds,
    tabulate_less_patience,
    tabulate_test_sets,
)
from eartune.report.templates import render
from eartune.runs.privacy import without_local_paths
from eartune.scoring.estimates import METRICS
from eartune.scoring.metrics import metric_title
from eartune.scoring.totals import describe_loops


def render_page(comparison: Comparison, with_clips: bool = False) -> str:
    """Without `with_clips` it holds figures and settings, and nothing that anyone said."""
    if not with_clips:
        comparison = _without_local_paths(comparison)
    figures = {
        "curves": charts.curves(comparison),
        "learning_curve": charts.learning_curve(comparison),
        "heat_map": charts.heat_map(comparison),
        "forgetting": charts.forgetting(comparison),
        "cost": charts.rate_against_cost(comparison) if len(comparison.rows) > 1 else None,
    }
    # Errors are shown for the best-ranked run that has been scored.
    scored = (run for run in comparison.runs if run.summary.finished and run.summary.final)
    featured = comparison.winner or next(scored, None)
    only = comparison.runs[0] if len(comparison.trainings) == 1 else None
    breakdowns, confusions = {}, {}
    if featured:
        rates = speakers_rates(featured, with_names=with_clips)
        figures["speakers"] = charts.speakers(rates, featured.summary.error_rate.upper())
        by = () if with_clips else ["duration"]  # another column may hold names or sentences
        metric = comparison.monitor if comparison.monitor in METRICS else None
        analysis = analyze_predictions(predictions_of(featured), by, metric=metric)
        breakdowns = tabulate_breakdowns(analysis)
        confusions = tabulate_confusions(analysis) if with_clips else {}
    parents = {run.folder.path.parent.name for run in comparison.runs}
    return render(
        "page.html.jinja",
        breakdowns=breakdowns,
        title=only.name if only else ", ".join(sorted(parents)),
        comparison=comparison,
        rate=metric_title(comparison.monitor),
        facts=_facts(only) if only else [],
        table=tabulate(comparison),
        test_sets=comparison.test_set_scores and tabulate_test_sets(comparison),
        folds=tabulate_folds(comparison),
        less_patience=only and tabulate_less_patience(only.trainings[0]),
        figures={name: json.loads(f.to_json()) for name, f in figures.items() if f is not None},
        featured=featured,
        confusions=confusions,
        worst_clips=worst_clips(featured) if featured and with_clips else None,
        plotly_script=get_plotlyjs(),
    )


def _without_local_paths(comparison: Comparison) -> Comparison:
    def public(run: StoredRun) -> StoredRun:
        has_failed = run.summary.status == "failed"  # its error may quote a clip
        summary = replace(
            run.summary,
            reason="See its train.log." if has_failed else run.summary.reason,
            warnings=without_local_paths(run.summary.warnings),
        )
        settings, made_from = without_local_paths(run.settings), list(map(public, run.made_from))
        return replace(run, summary=summary, settings=settings, made_from=made_from)

    rows = [
        replace(
            row,
            label=without_local_paths(row.label),
            settings=without_local_paths(row.settings),
            runs=list(map(public, row.runs)),
        )
        for row in comparison.rows
    ]
    scores = [
        (without_local_paths(label), {without_local_paths(name): s for name, s in sets.items()})
        for label, sets in comparison.test_set_scores
    ]
    command = without_local_paths(comparison.command)
    return replace(comparison, rows=rows, command=command, test_set_scores=scores)


def _facts(run: StoredRun) -> list[tuple[str, str]]:
    """What a single run's page opens with."""
    summary, rate = run.summary, run.summary.error_rate
    facts = [("model", str(run.settings.get("model.name", "unknown")))]
    for name, size in run.provenance.get("data", {}).get("train", {}).items():
        facts.append(
            ("corpus", f"{name}: {size['clips']:,} clips, {60 * size['hours']:.0f} minutes")
        )
    if summary.baseline and summary.final:
        change = f"{summary.baseline[rate]:.1%} before, {summary.final[rate]:.1%} after"
        if summary.change:
            change += f": {'' if summary.change['significant'] else 'not '}a significant change"
        facts.append((f"{summary.final['split']} {rate.upper()}", change))
    if summary.change and (loops := describe_loops(summary.change, rate)):
        facts.append(("loops", loops))
    facts.append(("status", summary.reason))
    return facts
