"""One web page with everything in it, so that it needs no network."""

import json
from pathlib import Path

import jinja2
from plotly.offline import get_plotlyjs

from eartune.report import charts
from eartune.report.comparison import Comparison
from eartune.report.mistakes import analyse_errors
from eartune.report.table import tabulate
from eartune.scoring.metrics import metric_title

TEMPLATE = Path(__file__).with_name("page.html.jinja")


def render_page(comparison: Comparison) -> str:
    figures = {
        "curves": charts.curves(comparison),
        "heat_map": charts.heat_map(comparison),
        "forgetting": charts.forgetting(comparison),
        "cost": charts.rate_against_cost(comparison),
    }
    # Errors are shown for the best-ranked run that has been scored.
    featured = next((r for r in comparison.runs if r.summary.finished and r.summary.final), None)
    analysis = analyse_errors(featured) if featured else None
    if featured and analysis:
        figures["speakers"] = charts.speakers(
            analysis.speakers, featured.summary.error_rate.upper()
        )
    parents = {run.folder.path.parent.name for run in comparison.runs}
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(TEMPLATE.read_text(encoding="utf-8")).render(
        title=comparison.runs[0].name if len(comparison.runs) == 1 else ", ".join(sorted(parents)),
        comparison=comparison,
        rate=metric_title(comparison.monitor),
        table=tabulate(comparison),
        figures={name: json.loads(f.to_json()) for name, f in figures.items() if f is not None},
        featured=featured,
        analysis=analysis,
        plotly_script=get_plotlyjs(),
    )
