"""`eartune compare`: rank runs, and write a page about them."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from eartune.errors import EartuneError
from eartune.report.comparison import compare_runs
from eartune.report.table import print_comparison
from eartune.runs.atomic import write_text


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="eartune compare", description="Rank runs by their best validation error rate."
    )
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="RUN_OR_SWEEP", help="finished or not"
    )
    parser.add_argument("--json", action="store_true", help="print the ranking as JSON")
    parser.add_argument("--html", type=Path, metavar="FILE", help="write a self-contained page")
    options = parser.parse_args(arguments)

    comparison = compare_runs(options.folders)
    if options.json:
        rows = [row.to_json() for row in comparison.rows]
        print(json.dumps({"monitor": comparison.monitor, "rows": rows}, indent=2))
    else:
        print_comparison(comparison)
    if options.html:
        from eartune.report.page import render_page

        page = render_page(comparison)
        try:
            write_text(options.html, page)
        except OSError as error:
            raise EartuneError(
                f"--html {options.html} can't be written ({error.strerror}). Give another file."
            ) from error
        print(f"Wrote {options.html}", file=sys.stderr)
    return 0
