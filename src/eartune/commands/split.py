"""`eartune split`: a corpus in three splits that share no speaker, recording or sentence."""

import argparse
import json
import shlex
from collections.abc import Sequence
from pathlib import Path

from eartune.api.splits import HELD_OUT_SHARE, split
from eartune.commands import arguments as shared
from eartune.console import printable, showing_progress
from eartune.corpora.overview import tabulate_splits

PASSED_ON = ("by", "val", "test", "overwrite", "language", "translate")


def main(arguments: Sequence[str]) -> int:
    given = _parser().parse_args(arguments)
    options = {name: getattr(given, name) for name in PASSED_ON}
    with showing_progress() as show:
        reading = shared.reading_options(given)
        made = split(given.corpus, given.out, progress=show, **options, **reading)
    if given.json:
        print(json.dumps(made.to_json(), indent=2))
        return 0
    root = shlex.quote(f"data.root={made.path}")
    lines = [*tabulate_splits(made.corpus), "", *made.corpus.notes, ""]
    print("\n".join(map(printable, [*lines, f"Next: eartune train data=corpus {root}"])))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="eartune split",
        description="Divide a corpus into train, val and test. No audio is copied.",
    )
    shared.add_corpus_arguments(parser)
    parser.add_argument("out", metavar="OUT", type=Path, help="a new folder for the corpus")
    parser.add_argument(
        "--by",
        metavar="speaker|recording|COLUMN",
        help="what no two splits share; default: speaker, or recording if no clip names one",
    )
    for name in ("val", "test"):
        parser.add_argument(
            f"--{name}",
            type=float,
            default=HELD_OUT_SHARE,
            metavar="SHARE",
            help="its share of the audio; default: %(default)s",
        )
    parser.add_argument("--language", help="of the subtitles to read, if they come in several")
    parser.add_argument(
        "--translate", action="store_true", help="keep the translations as the text"
    )
    shared.add_overwrite_argument(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser
