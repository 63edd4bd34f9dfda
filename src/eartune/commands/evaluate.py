"""`eartune evaluate`: a model's error rates on a corpus."""

import argparse
import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.table import Table

from eartune.api.models import evaluate
from eartune.commands import arguments as shared
from eartune.console import make_console, printable, showing_progress
from eartune.scoring import NORMALIZER_NAMES
from eartune.scoring.totals import describe_words_heard

log = logging.getLogger(__name__)

SPEAKERS_SHOWN = 20
PASSED_ON = ["split", "base", "language", "beams", "device", "precision", "window"]
PASSED_ON += ["drop_tags", "batch_size", "terms", "overwrite", "skip_unusable"]


def main(arguments: Sequence[str]) -> int:
    given = _parser().parse_args(arguments)
    from eartune.devices import reusing_memory  # late, for a quick --help

    with reusing_memory(given.device), showing_progress() as show:
        score = evaluate(
            given.model,
            given.corpus,
            normalizer=given.normalizer and shared.normalizer_spec(given.normalizer),
            predictions=given.predictions,
            progress=show,
            **{name: getattr(given, name) for name in PASSED_ON},
            **shared.reading_options(given),
        )
    if given.json:
        print(json.dumps(score.to_json(), indent=2))
    else:
        _print_score(score.figures)
    if given.predictions:
        log.info(f"Wrote {given.predictions}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="eartune evaluate", description="Score a model on a corpus."
    )
    shared.add_model_arguments(parser)
    shared.add_corpus_arguments(parser)
    shared.add_decoding_arguments(parser)
    parser.add_argument(
        "--split", choices=("train", "val", "test"), help="default: the last of these that it has"
    )
    parser.add_argument(
        "--normalizer",
        metavar="N",
        help=f"{', '.join(NORMALIZER_NAMES)}, or package.function; default: the run's",
    )
    shared.add_drop_tags_argument(parser, default=None)
    shared.add_skip_argument(parser)
    parser.add_argument(
        "--precision", choices=("32-true", "bf16-mixed", "16-mixed"), help="default: the run's"
    )
    parser.add_argument(
        "--window", choices=("full", "cached"), default="full", help="cached is much faster"
    )
    parser.add_argument("--batch-size", type=int, default=16, metavar="CLIPS")
    parser.add_argument(
        "--predictions", type=Path, metavar="FILE", help="write a JSON line for each clip"
    )
    shared.add_overwrite_argument(parser)
    parser.add_argument("--json", action="store_true", help="print the score as JSON")
    return parser


def _print_score(score: Mapping[str, Any]) -> None:
    if not score["words"]:
        print(describe_words_heard(score))
        return
    table = Table(box=None, header_style="dim", pad_edge=False)
    table.add_column("speaker" if score["speakers"] else "", overflow="fold")
    for heading in ("clips", "words", "WER", "95% interval", "CER"):
        table.add_column(heading, justify="right")
    spoke = (item for item in score["speakers"].items() if item[1]["words"])
    worst_first = sorted(spoke, key=lambda item: -item[1]["wer"])
    for name, part in [*worst_first[:SPEAKERS_SHOWN], (f"all of {score['split']}", score)]:
        low, high = part["wer_interval"]
        interval = f"{low:.1%} to {high:.1%}" if part["utterances"] > 1 else ""
        table.add_row(
            *(printable(name), f"{part['utterances']:,}", f"{part['words']:,}"),
            *(f"{part['wer']:.1%}", interval, f"{part['cer']:.1%}"),
            style="bold" if part is score else None,
        )
    console = make_console()
    console.print(table)
    counts = ("substitutions", "deletions", "insertions", "runaways")
    notes = [", ".join(f"{name} {score[name]:,}" for name in counts)]
    notes.append(f"language {', '.join(score['languages'])}, normaliser {score['normalizer']}")
    if left_out := score.get("left_out"):
        counts_by_cause = (f"{n:,} {cause.replace('_', ' ')}" for cause, n in left_out.items())
        notes.append(f"clips left out: {', '.join(counts_by_cause)}")
    if "chrf" in score:
        notes.append(f"chrF {score['chrf']:.1f}, which suits a translation better than WER does")
    if "unnormalized_wer" in score:
        notes.append(f"WER {score['unnormalized_wer']:.1%} counting case and punctuation")
    if len(worst_first) > SPEAKERS_SHOWN:
        notes.append(f"The worst {SPEAKERS_SHOWN} of {len(worst_first)} speakers; --json has all.")
    console.print("", *map(printable, notes), sep="\n", style="dim")
