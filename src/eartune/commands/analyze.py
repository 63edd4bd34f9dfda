"""`eartune analyze`: where saved predictions are wrong."""

import argparse
import json
from collections.abc import Sequence

from eartune.api.results import analyze
from eartune.commands.arguments import add_recounting_arguments, normalizer_spec
from eartune.console import printable
from eartune.report import analysis_tables as tables
from eartune.report.table_formats import print_table


def main(arguments: Sequence[str]) -> int:
    given = _parser().parse_args(arguments)
    normalizer = given.normalizer and normalizer_spec(given.normalizer)
    options = {name: getattr(given, name) for name in ("by", "terms", "metric")}
    analysis = analyze(given.sources, normalizer=normalizer, **options)
    if given.json:
        print(json.dumps(analysis.to_json(), indent=2))
        return 0
    print_table(tables.tabulate_overall(analysis))
    print_table(tables.tabulate_edits(analysis))
    for table in tables.tabulate_breakdowns(analysis).values():
        print_table(table)
    for table in tables.tabulate_confusions(analysis).values():
        print_table(table)
    if examples := tables.describe_examples(analysis):
        print("", *map(printable, examples), sep="\n")
    if analysis.terms:
        print_table(tables.tabulate_terms(analysis))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="eartune analyze",
        description="Break down the errors in saved predictions, without decoding anything.",
        epilog="Each is paired with the first. A run on its own is paired with its base model.",
    )
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="RUN_OR_PREDICTIONS",
        help="a run, a sweep, or a file from evaluate",
    )
    parser.add_argument(
        "--by",
        action="append",
        default=[],
        metavar="COLUMN",
        help="a column of the manifest, speaker or duration; may be repeated",
    )
    parser.add_argument("--terms", metavar="FILE", help="give these words' recall and precision")
    add_recounting_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print everything as JSON")
    return parser
