"""One web page with everything in it, so that it needs no network."""

import json

from plotly.offline import get_plotlyjs

from eartune.report import charts
from eartune.report.analysis import analyze_predictions
from eartune.report.analysis_tables import tabulate_breakdowns
from eartune.report.comparison import Comparison
from eartune.report.mistakes import analyse_errors
from eartune.report.runs import Run
from eartune.report.table import tabulate, tabulate_less_patience, tabulate_test_sets
from eartune.report.templates import render
from eartune.scoring.metrics import metric_title


def render_page(comparison: Comparison) -> str:
    figures = {
        "curves": charts.curves(comparison),
        "heat_map": charts.heat_map(comparison),
        "forgetting": charts.forgetting(comparison),
        "cost": charts.rate_against_cost(comparison) if len(comparison.rows) > 1 else None,
    }
    # Errors are shown for the best-ranked run that has been scored.
    scored = (run for run in comparison.runs if run.summary.finished and run.summary.final)
    featured = comparison.winner or next(scored, None)
    only = comparison.runs[0] if len(comparison.runs) == 1 else None
    analysis = analyse_errors(featured) if featured else None
    if featured and analysis:
        figures["speakers"] = charts.speakers(
            analysis.speakers, featured.summary.error_rate.upper()
        )
    parents = {run.folder.path.parent.name for run in comparison.runs}
    breakdowns = (
        tabulate_breakdowns(analyze_predictions([featured.folder.path])) if featured else {}
    )
    return render(
        "page.html.jinja",
        breakdowns=breakdowns,
        title=only.name if only else ", ".join(sorted(parents)),
        comparison=comparison,
        rate=metric_title(comparison.monitor),
        facts=_facts(only) if only else [],
        table=tabulate(comparison),
        test_sets=comparison.test_set_scores and tabulate_test_sets(comparison),
        less_patience=only and tabulate_less_patience(only),
        figures={name: json.loads(f.to_json()) for name, f in figures.items() if f is not None},
        featured=featured,
        analysis=analysis,
        plotly_script=get_plotlyjs(),
    )


def _facts(run: Run) -> list[tuple[str, str]]:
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
    facts.append(("status", summary.reason))
    return facts + [("warning", warning) for warning in summary.warnings]
