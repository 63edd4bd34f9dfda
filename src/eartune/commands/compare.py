"""`eartune compare`: rank runs, and write a page about them."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from eartune.api.results import compare
from eartune.commands.arguments import (
    CONDITION_OPTIONS,
    add_condition_arguments,
    add_overwrite_argument,
    add_recounting_arguments,
    add_skip_argument,
    normalizer_spec,
)
from eartune.console import printable, showing_progress
from eartune.report.comparison import print_comparison
from eartune.report.table_formats import FORMATS

PASSED_ON = ("html", "with_clips", "overwrite", "test_sets", "skip_unusable", "metric", "columns")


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
        "--columns", metavar="NAME,...", help="the table's, such as settings,test,change; or all"
    )
    add_recounting_arguments(parser)
    parser.add_argument(
        "--test-sets",
        nargs="+",
        default=[],
        metavar="CORPUS",
        help="score the base model and each finished run on these, for a table of models by sets",
    )
    add_condition_arguments(parser)
    parser.add_argument("--html", type=Path, metavar="FILE", help="write a self-contained page")
    parser.add_argument(
        "--with-clips",
        action="store_true",
        help="put audio, transcripts, speakers' names and local paths on that page",
    )
    add_overwrite_argument(parser)
    add_skip_argument(parser)
    options = parser.parse_args(arguments)

    normalizer = options.normalizer and normalizer_spec(options.normalizer)
    with showing_progress() as progress:
        passed_on = {name: getattr(options, name) for name in (*PASSED_ON, *CONDITION_OPTIONS)}
        comparison = compare(options.folders, normalizer=normalizer, progress=progress, **passed_on)
    if options.json:
        print(json.dumps(comparison.to_json(), indent=2))
    elif options.table:
        print(comparison.table(options.table), end="")
        for warning in comparison.warnings:
            print(f"warning: {printable(warning)}", file=sys.stderr)
    else:
        print_comparison(comparison)
    if options.html:
        print(f"Wrote {options.html}", file=sys.stderr)
    return 0
