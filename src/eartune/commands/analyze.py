"""`eartune analyze`: where saved predictions are wrong."""

import argparse
import json
from collections.abc import Sequence

from eartune.api.models import analyze
from eartune.commands.arguments import normalizer_spec
from eartune.report.analysis_tables import tabulate_breakdowns, tabulate_overall, tabulate_terms
from eartune.report.table_formats import print_table
from eartune.scoring import NORMALIZER_NAMES


def main(arguments: Sequence[str]) -> int:
    given = _parser().parse_args(arguments)
    normalizer = given.normalizer and normalizer_spec(given.normalizer)
    analysis = analyze(given.sources, by=given.by, terms=given.terms, normalizer=normalizer)
    if given.json:
        print(json.dumps(analysis.to_json(), indent=2))
        return 0
    for table in (tabulate_overall(analysis), *tabulate_breakdowns(analysis).values()):
        print_table(table)
    if analysis.terms:
        print_table(tabulate_terms(analysis))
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
    parser.add_argument(
        "--normalizer",
        metavar="N",
        help=f"count anew with {', '.join(NORMALIZER_NAMES)}, or package.function",
    )
    parser.add_argument("--json", action="store_true", help="print everything as JSON")
    return parser
