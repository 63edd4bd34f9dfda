"""`eartune score`: the error rates of a file of hypotheses against a file of references."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from eartune.commands.arguments import add_encoding_argument, normalizer_spec
from eartune.corpora import Problem
from eartune.corpora.text_pairs import TextPairs, keyed_texts, read_pairs
from eartune.errors import EartuneError
from eartune.scoring import (
    NORMALIZER_NAMES,
    Normalizer,
    Score,
    for_language,
    has_case_or_punctuation,
    lacks_spaces,
    make_normalizer,
    score_clip,
    spelling_advice,
    total_score,
    unnormalized_wer,
)
from eartune.scoring.casing import looks_turkish
from eartune.terminal import printable


def main(arguments: Sequence[str]) -> int:
    parser = _parser()
    given = parser.parse_args(arguments)
    if given.utt2spk and not given.ids:
        parser.error("--utt2spk needs --ids")
    pairs = read_pairs(given.reference, given.hypothesis, given.ids, given.encoding, _warn_of)
    references, hypotheses = pairs.references, pairs.hypotheses
    if not references:
        raise EartuneError(f"{given.reference} is empty, so there is nothing to score.")
    normalizer = make_normalizer(normalizer_spec(given.normalizer), given.drop_tags)
    normalizer = for_language(normalizer, given.language or _language_by_letters(pairs, normalizer))
    speakers = (
        keyed_texts(given.utt2spk, given.encoding, _warn_of) if given.utt2spk else pairs.speakers
    )
    clips = [
        score_clip(key, speakers.get(key), text, hypotheses.get(key, ""), normalizer)
        for key, text in references.items()
    ]
    score = total_score(clips, normalizer.name)
    is_styled = normalizer.name != "none" and has_case_or_punctuation(references.values())
    raw_wer = unnormalized_wer(clips) if is_styled else None
    if given.json:
        print(json.dumps(score.to_json() | ({"unnormalized_wer": raw_wer} if is_styled else {})))
    else:
        print(_describe(score, raw_wer))
    if lacks_spaces(references.values()):
        _warn("this script has no spaces between words, so go by CER, not WER.")
    if advice := spelling_advice(clips, normalizer.name):
        _warn(advice)
    if not score.words:
        _warn("the references hold no words, so each inserted word counts as 100%.")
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
    parser.add_argument("--language", help="such as tr, in which I is the capital of ı")
    parser.add_argument(
        "--normalizer",
        default="default",
        metavar="N",
        help=f"{', '.join(NORMALIZER_NAMES)}, or your own package.function from text to text",
    )
    parser.add_argument("--drop-tags", action="store_true", help="ignore [noise], <unk> and such")
    parser.add_argument(
        "--utt2spk",
        metavar="FILE",
        type=Path,
        help="`id speaker` lines, so that the interval is resampled by speaker",
    )
    add_encoding_argument(parser)
    parser.add_argument("--json", action="store_true", help="print the score as JSON")
    return parser


def _language_by_letters(pairs: TextPairs, normalizer: Normalizer) -> str | None:
    texts = [*pairs.references.values(), *pairs.hypotheses.values()]
    if for_language(normalizer, "tr") == normalizer or not looks_turkish(texts):
        return None
    _warn(
        "the letters look Turkish, so I is taken for the capital of ı; --language overrules that."
    )
    return "tr"


def _warn(message: str) -> None:
    print(f"note: {printable(message)}", file=sys.stderr)


def _warn_of(problem: Problem) -> None:
    _warn(f"{problem.where}: {problem.problem}.")


def _describe(score: Score, raw_wer: float | None) -> str:
    low, high = score.wer_interval
    lines = [
        f"WER {score.wer:7.2%}  (95% interval {low:.2%} to {high:.2%})",
        f"CER {score.cer:7.2%}",
    ]
    if raw_wer is not None:
        lines.append(f"WER {raw_wer:7.2%}  with case and punctuation")
    lines += [
        "",
        f"utterances {score.utterances:,}, words {score.words:,}, normaliser {score.normalizer}",
        f"substitutions {score.substitutions:,}, deletions {score.deletions:,}, "
        f"insertions {score.insertions:,}",
    ]
    return "\n".join(lines)
