"""`eartune score`: the error rates of a file of hypotheses against a file of references."""

import argparse
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from eartune.commands import arguments as shared
from eartune.console import printable
from eartune.corpora import Problem
from eartune.corpora.text_pairs import keyed_texts, read_pairs
from eartune.errors import EartuneError
from eartune.scoring import NORMALIZER_NAMES, lacks_spaces, make_normalizer, score_clip
from eartune.scoring.spellings import language_by_letters
from eartune.scoring.totals import describe_words_heard, figures_of, spelling_advice


def main(arguments: Sequence[str]) -> int:
    parser = _parser()
    given = parser.parse_args(arguments)
    if given.utt2spk and not given.ids:
        parser.error("--utt2spk needs --ids")
    pairs = read_pairs(given.reference, given.hypothesis, given.ids, given.encoding, _warn_of)
    references, hypotheses = pairs.references, pairs.hypotheses
    if not references:
        raise EartuneError(f"{given.reference} is empty, so there is nothing to score.")
    normalizer = make_normalizer(shared.normalizer_spec(given.normalizer), given.drop_tags)
    language = given.language or language_by_letters([*references.values(), *hypotheses.values()])
    if language == "tr" and not given.language and normalizer.name == "default":
        _warn("the letters look Turkish, so I pairs with ı; --language overrules that.")
    speakers = pairs.speakers
    if given.utt2spk:
        speakers = keyed_texts(given.utt2spk, given.encoding, _warn_of)
    clips = [
        score_clip(key, speakers.get(key), text, hypotheses.get(key, ""), normalizer, language)
        for key, text in references.items()
    ]
    score = figures_of(clips, normalizer)
    del score["runaways"]  # which a file of texts doesn't tell
    if normalizer.name == "none":
        score.pop("unnormalized_wer", None)

    print(json.dumps(score) if given.json else _describe(score))
    if lacks_spaces(references.values()):
        _warn("this script has no spaces between words, so go by CER, not WER.")
    if advice := spelling_advice(clips, normalizer):
        _warn(advice)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="eartune score",
        description="Score two files of transcripts: plain lines, Kaldi text, .trn or JSON Lines.",
    )
    parser.add_argument("reference", metavar="REF", type=Path, help="what was said")
    parser.add_argument("hypothesis", metavar="HYP", type=Path, help="what was recognised")
    parser.add_argument(
        "--ids",
        action="store_true",
        default=None,
        help="each line is `id text`, as in Kaldi; by default, that is told from the lines",
    )
    parser.add_argument(
        "--no-ids", action="store_false", dest="ids", default=None, help="every word is a word"
    )
    parser.add_argument("--language", help="such as fa or tr; default: told from the letters")
    parser.add_argument(
        "--normalizer",
        default="default",
        metavar="N",
        help=f"{', '.join(NORMALIZER_NAMES)}, or your own package.function from text to text",
    )
    shared.add_drop_tags_argument(parser, default=True)
    parser.add_argument(
        "--utt2spk",
        metavar="FILE",
        type=Path,
        help="`id speaker` lines, so that the interval is resampled by speaker",
    )
    shared.add_encoding_argument(parser)
    parser.add_argument("--json", action="store_true", help="print the score as JSON")
    return parser


def _warn(message: str) -> None:
    print(f"note: {printable(message)}", file=sys.stderr)


def _warn_of(problem: Problem) -> None:
    _warn(f"{problem.where}: {problem.problem}.")


def _describe(score: Mapping[str, Any]) -> str:
    if not score["words"]:
        return describe_words_heard(score)
    low, high = score["wer_interval"]
    lines = [
        f"WER {score['wer']:7.2%}  (95% interval {low:.2%} to {high:.2%})",
        f"CER {score['cer']:7.2%}",
    ]
    if "unnormalized_wer" in score:
        lines.append(f"WER {score['unnormalized_wer']:7.2%}  with case and punctuation")
    sizes = f"utterances {score['utterances']:,}, words {score['words']:,}"
    edits = (f"{name} {score[name]:,}" for name in ("substitutions", "deletions", "insertions"))
    return "\n".join([*lines, "", f"{sizes}, normaliser {score['normalizer']}", ", ".join(edits)])
