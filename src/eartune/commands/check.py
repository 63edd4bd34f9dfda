"""`eartune check`: read every clip of a corpus, and report what is there and what is wrong."""

import argparse
import io
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from eartune.corpora import Corpus, ModelLimits, ReadOptions, check_corpus
from eartune.corpora.fields import USUAL_COLUMNS
from eartune.corpora.layouts import READERS
from eartune.corpora.model_limits import read_model_limits
from eartune.corpora.overview import describe_corpus, describe_problem, totals
from eartune.corpora.terminal import printable_json
from eartune.errors import EartuneError

UNUSABLE_CLIPS_EXIT_CODE = 1


def main(arguments: Sequence[str]) -> int:
    given = _parser().parse_args(arguments)
    options = ReadOptions(
        given.layout, given.audio_root, _columns(given.column), given.allow_commands
    )
    limits = read_model_limits(given.model) if given.model else None
    corpus = _check_with_progress(given.corpus, options, limits)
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
    parser.add_argument("corpus", metavar="CORPUS", help="a folder, or one manifest")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--all", action="store_true", help="show every problem, not just the first")
    output.add_argument("--json", action="store_true", help="print totals and problems as JSON")
    output.add_argument("--list", action="store_true", help="print a JSON line per usable clip")
    parser.add_argument(
        "--model", help="also apply this model's limits: a hub name such as openai/whisper-tiny"
    )
    parser.add_argument("--layout", help=f"instead of detecting it: {', '.join(READERS)}")
    parser.add_argument(
        "--audio-root", metavar="FOLDER", help="where the audio is, if the manifest's paths are old"
    )
    parser.add_argument(
        "--column",
        action="append",
        default=[],
        metavar="FIELD=NAME",
        help=f"the column that holds a field ({', '.join(USUAL_COLUMNS)}); may be repeated",
    )
    parser.add_argument(
        "--allow-commands",
        action="store_true",
        help="run the shell commands in a wav.scp; only for a corpus that you trust",
    )
    return parser


def _columns(pairs: Sequence[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise EartuneError(f"--column takes FIELD=NAME, such as text=sentence, not {pair!r}.")
    return dict(pair.split("=", 1) for pair in pairs)


def _check_with_progress(root: str, options: ReadOptions, limits: ModelLimits | None) -> Corpus:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task("reading manifests", total=None)

        def show(doing: str, done: int, total: int) -> None:
            if done == 1:
                bar.reset(task, description=doing, total=total)
            bar.update(task, completed=done)

        return check_corpus(root, options, limits, show)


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
