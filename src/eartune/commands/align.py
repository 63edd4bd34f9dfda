"""`eartune align`: long recordings with plain transcripts, cut into a corpus."""

import argparse
import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from eartune.api.corpora import MIN_SCORE, align
from eartune.commands import arguments as shared
from eartune.console import clock, printable, showing_progress
from eartune.corpora.layouts.jsonl import LEFT_OUT_FILE

if TYPE_CHECKING:
    from eartune.labelling.aligning import Alignment

FAILED_RECORDINGS_EXIT_CODE = 1
STRETCHES_SHOWN = 5
PASSED_ON = ("language", "min_score", "vad", "base", "device", "overwrite")


def main(arguments: Sequence[str]) -> int:
    given = _parser().parse_args(arguments)
    from eartune.devices import reusing_memory  # late, for a quick --help

    options = {name: getattr(given, name) for name in PASSED_ON} | shared.reading_options(given)
    with reusing_memory(given.device), showing_progress() as show:
        result = align(given.model, given.corpus, given.out, progress=show, **options)
    if given.json:
        print(json.dumps(result.to_json(), indent=2))
    else:
        print("\n".join(map(printable, _describe(result))))
    return 0 if all(p.usable for p in result.problems) else FAILED_RECORDINGS_EXIT_CODE


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="eartune align",
        description="Cut long recordings with plain transcripts into a corpus of clips.",
        epilog="A recording that can't be aligned is named and skipped; the exit code is then 1.",
    )
    shared.add_model_arguments(parser)
    shared.add_corpus_arguments(parser)
    parser.add_argument("out", metavar="OUT", type=Path, help="a new folder for the corpus")
    parser.add_argument("--language", help="such as en; default: the corpus's, or the model's")
    parser.add_argument(
        "--min-score",
        type=float,
        default=MIN_SCORE,
        metavar="S",
        help="how alike a clip's letters and those heard must be; default: %(default)s",
    )
    shared.add_vad_argument(parser)
    shared.add_device_argument(parser)
    shared.add_overwrite_argument(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser


def _describe(result: "Alignment") -> list[str]:
    lines = [f"Wrote {result.clips:,} clips to {result.path}."]
    if result.words:
        lines.append(
            f"Kept {result.kept_seconds / 60:.1f} of {result.seconds / 60:.1f} minutes, and "
            f"{result.kept_words:,} of {result.words:,} words "
            f"({result.kept_words / result.words:.0%})."
        )
    if result.left_out:
        lines += [
            "",
            f"{result.path / LEFT_OUT_FILE} has all that was left out but silence. The longest:",
        ]
    for gap in sorted(result.left_out, key=lambda g: -len(g.typed + g.heard))[:STRETCHES_SHOWN]:
        lines += [
            f"  {gap.where}, {clock(gap.start)} to {clock(gap.end)}",
            f"    typed  {gap.typed[:66] or '(nothing)'}",
            f"    heard  {gap.heard[:66] or '(nothing)'}",
        ]
    return [*lines, "", f"Next: eartune check {shlex.quote(str(result.path))}"]
