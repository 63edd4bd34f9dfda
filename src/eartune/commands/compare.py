"""`eartune compare`: rank runs, and write a page about them."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from eartune.interface import compare
from eartune.report.table import print_comparison
from eartune.report.table_formats import FORMATS
from eartune.terminal import showing_progress


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="eartune compare", description="Rank runs by their best validation error rate."
    )
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="RUN_OR_SWEEP", help="finished or not"
    )
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print the ranking as JSON")
    output.add_argument("--table", choices=FORMATS, help="print just the table, in this format")
    parser.add_argument(
        "--test-sets",
        nargs="+",
        default=[],
        metavar="CORPUS",
        help="score the base model and each finished run on these, for a table of models by sets",
    )
    parser.add_argument("--html", type=Path, metavar="FILE", help="write a self-contained page")
    options = parser.parse_args(arguments)

    with showing_progress() as progress:
        comparison = compare(
            options.folders, html=options.html, test_sets=options.test_sets, progress=progress
        )
    if options.json:
        print(json.dumps(comparison.to_json(), indent=2))
    elif options.table:
        print(comparison.table(options.table), end="")
    else:
        print_comparison(comparison)
    if options.html:
        print(f"Wrote {options.html}", file=sys.stderr)
    return 0
