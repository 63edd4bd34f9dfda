"""`eartune evaluate`: a model's error rates on a corpus, or several models' side by side."""

import argparse
import json
import logging
from collections.abc import Sequence
from pathlib import Path

from eartune.api.evaluation import evaluate
from eartune.commands import arguments as shared
from eartune.commands.score_tables import print_ranking, print_score
from eartune.console import showing_progress
from eartune.scoring import NORMALIZER_NAMES

log = logging.getLogger(__name__)

PASSED_ON = ["split", "base", "language", "beams", "device", "precision", "window"]
PASSED_ON += ["drop_tags", "batch_size", "terms", "overwrite", "skip_unusable"]
PASSED_ON += ["lm", "lm_weight", "fallback", *shared.CONDITION_OPTIONS]
FAILED_MODELS_EXIT_CODE = 1


def main(arguments: Sequence[str]) -> int:
    given = _parser().parse_intermixed_args(arguments)
    from eartune.devices import reusing_memory  # late, for a quick --help

    with reusing_memory(given.device), showing_progress() as show:
        result = evaluate(
            given.model if len(given.model) > 1 else given.model[0],
            given.corpus,
            normalizer=given.normalizer and shared.normalizer_spec(given.normalizer),
            predictions=given.predictions,
            progress=show,
            **{name: getattr(given, name) for name in PASSED_ON},
            **shared.reading_options(given),
        )
    figures = result.to_json()
    if given.json:
        print(json.dumps(figures, indent=2))
    elif len(given.model) > 1:
        print_ranking(figures)
    else:
        print_score(figures)
    if given.predictions:
        log.info(f"Wrote {given.predictions}")
    return FAILED_MODELS_EXIT_CODE if figures.get("failed") else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="eartune evaluate", description="Score a model on a corpus, or rank several on it."
    )
    shared.add_model_arguments(parser, several=True)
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
    parser.add_argument(
        "--fallback", action="store_true", help="decode a clip that loops again, as transcribe does"
    )
    shared.add_condition_arguments(parser)
    parser.add_argument("--batch-size", type=int, default=16, metavar="CLIPS")
    parser.add_argument(
        "--predictions", type=Path, metavar="FILE", help="write a JSON line for each clip"
    )
    shared.add_overwrite_argument(parser)
    parser.add_argument("--json", action="store_true", help="print the score as JSON")
    return parser
