"""`eartune check`: read every clip of a corpus, and report what is there and what is wrong."""

import argparse
import io
import json
import sys
from collections.abc import Sequence

from eartune.api.corpora import check
from eartune.commands import arguments as shared
from eartune.console import printable_json, showing_progress
from eartune.corpora import Corpus
from eartune.corpora.overview import describe_corpus, describe_problem
from eartune.report.suspects import describe_suspects
from eartune.scoring import remove_tags

UNUSABLE_CLIPS_EXIT_CODE = 1
RESTYLE_CHOICES: dict[str, bool | str] = {"auto": "auto", "true": True, "false": False}
HOW_TO_HEAR = "--html FILE writes a page to hear them on."
PASSED_ON = ("model", "language", "listen", "html", "base", "device", "overwrite", "translate")


def main(arguments: Sequence[str]) -> int:
    given = _parser().parse_args(arguments)
    with showing_progress() as show:
        options = {name: getattr(given, name) for name in PASSED_ON} | shared.reading_options(given)
        restyle = False if given.list else RESTYLE_CHOICES[given.restyle]  # a list has no labels
        checked = check(given.corpus, restyle=restyle, progress=show, **options)
    corpus, problems = checked.corpus, checked.problems
    if isinstance(sys.stdout, io.TextIOWrapper):
        # JSON is UTF-8 whatever the locale; a report must not fail on a terminal that isn't.
        sys.stdout.reconfigure(encoding="utf-8" if given.list else None, errors="backslashreplace")
    if given.list:
        _print_clips(corpus)
        for problem in problems:
            print(describe_problem(problem), file=sys.stderr)
    elif given.json:
        print(json.dumps(checked.to_json(), indent=2))
    else:
        print(describe_corpus(corpus, given.corpus, given.all, checked.examples))
        if checked.suspects:
            print(f"\n{describe_suspects(checked.suspects)}")
            print(f"Wrote {given.html}" if given.html else HOW_TO_HEAR)
    return 0 if all(problem.usable for problem in problems) else UNUSABLE_CLIPS_EXIT_CODE


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="eartune check",
        description="Read every clip of a corpus and report what is wrong with it.",
        epilog="Exits with 1 if a clip is unusable, and with 2 if the corpus cannot be read.",
    )
    shared.add_corpus_arguments(parser)
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--all", action="store_true", help="show every problem, not just the first")
    output.add_argument("--json", action="store_true", help="print totals and problems as JSON")
    output.add_argument("--list", action="store_true", help="print a JSON line per usable clip")
    parser.add_argument(
        "--model", help="whose limits apply: a hub name, a folder or none; default: Whisper's"
    )
    parser.add_argument(
        "--restyle",
        choices=RESTYLE_CHOICES,
        default="auto",
        help="as data.restyle: show labels with --model's capitals and punctuation",
    )
    parser.add_argument("--language", help="as data.language, such as en")
    parser.add_argument(
        "--translate", action="store_true", help="read it as model.task=translate does"
    )
    parser.add_argument(
        "--listen",
        metavar="MODEL",
        help="decode every clip, and rank those whose transcripts fit worst",
    )
    parser.add_argument(
        "--html", metavar="FILE", help="with --listen: a page on which to hear them"
    )
    parser.add_argument("--base", help="where the base model of --listen is, if it has moved")
    shared.add_device_argument(parser)
    shared.add_overwrite_argument(parser)
    return parser


def _print_clips(corpus: Corpus) -> None:
    for split in corpus.splits:
        for clip in split.utterances:
            fields = ("id", "audio", "start", "duration", "text", "speaker")
            line = {field: getattr(clip, field) for field in fields}
            if (label := remove_tags(clip.text)) != clip.text:
                line["without_tags"] = label
            print(printable_json(json.dumps(line, ensure_ascii=False)))
