"""`eartune check`: read every clip of a corpus, and report what is there and what is wrong."""

import argparse
import io
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from eartune.commands.arguments import add_corpus_arguments, read_options
from eartune.commands.progress_bar import showing_progress
from eartune.corpora import Corpus, check_corpus
from eartune.corpora.model_limits import read_model_limits
from eartune.corpora.overview import describe_corpus, describe_problem, totals
from eartune.corpora.terminal import printable_json

UNUSABLE_CLIPS_EXIT_CODE = 1


def main(arguments: Sequence[str]) -> int:
    given = _parser().parse_args(arguments)
    limits = read_model_limits(given.model) if given.model else None
    with showing_progress() as show:
        corpus = check_corpus(given.corpus, read_options(given), limits, show)
    problems = [problem for split in corpus.splits for problem in split.problems]
    if isinstance(sys.stdout, io.TextIOWrapper):
        # JSON is UTF-8 whatever the locale; a report must not fail on a terminal that isn't.
        sys.stdout.reconfigure(encoding="utf-8" if given.list else None, errors="backslashreplace")
    if given.list:
        _print_clips(corpus)
        for problem in problems:
            print(describe_problem(problem), file=sys.stderr)
    elif given.json:
        print(json.dumps(_summary(corpus), indent=2))
    else:
        print(describe_corpus(corpus, given.corpus, every_problem=given.all))
    return 0 if all(problem.usable for problem in problems) else UNUSABLE_CLIPS_EXIT_CODE


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="eartune check",
        description="Read every clip of a corpus and report what is wrong with it.",
        epilog="Exits with 1 if a clip is unusable, and with 2 if the corpus cannot be read.",
    )
    add_corpus_arguments(parser)
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--all", action="store_true", help="show every problem, not just the first")
    output.add_argument("--json", action="store_true", help="print totals and problems as JSON")
    output.add_argument("--list", action="store_true", help="print a JSON line per usable clip")
    parser.add_argument(
        "--model", help="also apply this model's limits: a hub name such as openai/whisper-tiny"
    )
    return parser


def _print_clips(corpus: Corpus) -> None:
    for split in corpus.splits:
        for clip in split.utterances:
            fields = ("id", "audio", "start", "duration", "text", "speaker")
            line = json.dumps({field: getattr(clip, field) for field in fields}, ensure_ascii=False)
            print(printable_json(line))


def _summary(corpus: Corpus) -> dict[str, Any]:
    return {
        **totals([clip for split in corpus.splits for clip in split.utterances])._asdict(),
        "problems": [asdict(problem) for split in corpus.splits for problem in split.problems],
        "splits": {split.name: totals(split.utterances)._asdict() for split in corpus.splits},
        "notes": list(corpus.notes),
    }
