"""`eartune evaluate`: a model's error rates on a corpus."""

import argparse
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.table import Table

from eartune.commands import arguments as shared
from eartune.commands.messages import quieten_models, show_messages
from eartune.commands.progress_bar import showing_progress
from eartune.corpora import prepare_evaluation, printable
from eartune.errors import EartuneError
from eartune.runs import RunFolder
from eartune.runs.atomic import write_lines
from eartune.runs.display import make_console
from eartune.runs.settings import flatten
from eartune.scoring import NORMALIZER_NAMES, Normalizer, make_normalizer

log = logging.getLogger(__name__)

SPEAKERS_SHOWN = 20


def main(arguments: Sequence[str]) -> int:
    given = _parser().parse_args(arguments)
    show_messages(on_stderr=True)
    if given.batch_size < 1:
        raise EartuneError(f"--batch-size {given.batch_size} must be 1 or more.")
    split = prepare_evaluation(given.corpus, given.split, shared.read_options(given))
    if unusable := sum(not problem.usable for problem in split.problems):
        log.warning(f"{unusable} of the split's entries are unusable; `eartune check` lists them.")

    from eartune.inference.corpus_scoring import score_clips, scores_by_speaker, settle_languages
    from eartune.inference.opening import ModelSource

    quieten_models()
    source = ModelSource.find(given.model)
    normalizer = _normalizer(given, source.run)
    listener = source.listen(given.base, given.beams, given.device)
    clips = settle_languages(split, listener, given.language, source.language)
    with showing_progress() as show:
        evaluation = score_clips(
            listener, clips, normalizer, given.batch_size, lambda n: show("scoring", n, len(clips))
        )
    score = {
        **evaluation.score(normalizer.name),
        "split": split.name,
        "languages": sorted(set(clips.languages.values())),
        "speakers": scores_by_speaker(evaluation, normalizer.name),
    }
    if given.json:
        print(json.dumps(score, indent=2))
    else:
        _print_score(score)
    if given.predictions:
        try:
            write_lines(given.predictions, map(asdict, evaluation.predictions))
        except OSError as error:
            raise EartuneError(
                f"--predictions {given.predictions} can't be written ({error.strerror})."
            ) from error
        log.info(f"Wrote {given.predictions}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="eartune evaluate", description="Score a model on a corpus, at the stock window."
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
    parser.add_argument("--drop-tags", action="store_true", help="ignore [noise], <unk> and such")
    parser.add_argument("--batch-size", type=int, default=16, metavar="CLIPS")
    parser.add_argument(
        "--predictions", type=Path, metavar="FILE", help="write a JSON line for each clip"
    )
    parser.add_argument("--json", action="store_true", help="print the score as JSON")
    return parser


def _normalizer(given: argparse.Namespace, run: RunFolder | None) -> Normalizer:
    if given.normalizer:
        return make_normalizer(shared.normalizer_spec(given.normalizer), given.drop_tags)
    settings = flatten((run and run.read_config()) or {"scoring": {"normalizer": "default"}})
    name = settings.get("scoring.normalizer")
    if name not in NORMALIZER_NAMES:  # a run folder is data, and gets no code imported
        log.warning("The run had a normaliser of its own. To use it here, give --normalizer.")
        name = "default"
    return make_normalizer(str(name), given.drop_tags or bool(settings.get("data.drop_tags")))


def _print_score(score: Mapping[str, Any]) -> None:
    table = Table(box=None, header_style="dim", pad_edge=False)
    table.add_column("speaker" if score["speakers"] else "", overflow="fold")
    for heading in ("clips", "words", "WER", "95% interval", "CER"):
        table.add_column(heading, justify="right")
    worst_first = sorted(score["speakers"].items(), key=lambda item: -item[1]["wer"])
    for name, part in [*worst_first[:SPEAKERS_SHOWN], (f"all of {score['split']}", score)]:
        low, high = part["wer_interval"]
        table.add_row(
            *(printable(name), f"{part['utterances']:,}", f"{part['words']:,}"),
            *(f"{part['wer']:.1%}", f"{low:.1%} to {high:.1%}", f"{part['cer']:.1%}"),
            style="bold" if part is score else None,
        )
    console = make_console()
    console.print(table)
    counts = ("substitutions", "deletions", "insertions", "runaways")
    notes = [", ".join(f"{name} {score[name]:,}" for name in counts)]
    notes.append(f"language {', '.join(score['languages'])}, normaliser {score['normalizer']}")
    if "unnormalized_wer" in score:
        notes.append(f"WER {score['unnormalized_wer']:.1%} counting case and punctuation")
    if len(worst_first) > SPEAKERS_SHOWN:
        notes.append(f"The worst {SPEAKERS_SHOWN} of {len(worst_first)} speakers; --json has all.")
    console.print("", *map(printable, notes), sep="\n", style="dim")
