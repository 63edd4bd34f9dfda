"""`eartune compare`: rank runs, and write a page about them."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from eartune.interface import compare
from eartune.report.table import print_comparison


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

    comparison = compare(options.folders, html=options.html)
    if options.json:
        print(json.dumps(comparison.to_json(), indent=2))
    else:
        print_comparison(comparison)
    if options.html:
        print(f"Wrote {options.html}", file=sys.stderr)
    return 0
