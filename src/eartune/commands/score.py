"""`eartune score`: the error rates of a file of hypotheses against a file of references."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from eartune.commands.arguments import add_encoding_argument, normalizer_spec
from eartune.corpora import Problem
from eartune.corpora.text_files import keyed_lines, read_lines
from eartune.errors import EartuneError
from eartune.scoring import (
    NORMALIZER_NAMES,
    Score,
    has_case_or_punctuation,
    lacks_spaces,
    make_normalizer,
    score_clip,
    total_score,
    unnormalized_wer,
)
from eartune.terminal import printable

MAX_TEXT_CHARACTERS = 300_000  # five hours of speech; aligning costs the square of the length

Texts = dict[str, str]  # by id, or by line number


def main(arguments: Sequence[str]) -> int:
    parser = _parser()
    given = parser.parse_args(arguments)
    if given.utt2spk and not given.ids:
        parser.error("--utt2spk needs --ids")
    normalizer = make_normalizer(normalizer_spec(given.normalizer), given.drop_tags)
    read_pair = _read_by_id if given.ids else _read_by_line
    references, hypotheses = read_pair(given.reference, given.hypothesis, given.encoding)
    if not references:
        raise EartuneError(f"{given.reference} is empty, so there is nothing to score.")
    speakers = _keyed_texts(given.utt2spk, given.encoding) if given.utt2spk else {}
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
    if not score.words:
        _warn("the references hold no words, so each inserted word counts as 100%.")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="eartune score", description="Score two text files, line against line."
    )
    parser.add_argument("reference", metavar="REF", type=Path, help="what was said")
    parser.add_argument("hypothesis", metavar="HYP", type=Path, help="what was recognised")
    parser.add_argument(
        "--ids", action="store_true", help="each line is `id text`, as in Kaldi; match by id"
    )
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


def _read_by_line(reference: Path, hypothesis: Path, encoding: str | None) -> tuple[Texts, Texts]:
    """A blank line is a clip with no words, except where it only pads the end of one file."""
    wanted, heard = (
        [_within_limit(line, path, number) for number, line in read_lines(path, encoding, _warn_of)]
        for path in (reference, hypothesis)
    )
    count = min(len(wanted), len(heard))
    if any(line.strip() for line in wanted[count:] + heard[count:]):
        raise EartuneError(
            f"{reference} has {len(wanted)} lines, but {hypothesis} has {len(heard)}. Give each "
            "clip one line in both (blank if it has no words), or match them by id with --ids."
        )
    keys = [str(number) for number in range(1, count + 1)]
    return dict(zip(keys, wanted, strict=False)), dict(zip(keys, heard, strict=False))


def _read_by_id(reference: Path, hypothesis: Path, encoding: str | None) -> tuple[Texts, Texts]:
    wanted, heard = _keyed_texts(reference, encoding), _keyed_texts(hypothesis, encoding)
    if wanted and wanted.keys().isdisjoint(heard):
        raise EartuneError(
            f"No id of {reference}, such as {next(iter(wanted))!r}, is in {hypothesis}. "
            "With --ids, each line starts with its clip's id."
        )
    if missing := [key for key in wanted if key not in heard]:
        _warn(f"{hypothesis} lacks {_some(missing)}; each is scored as all deleted.")
    if extra := [key for key in heard if key not in wanted]:
        _warn(f"{reference} lacks {_some(extra)}; each is left out.")
    return wanted, heard


def _keyed_texts(path: Path, encoding: str | None) -> Texts:
    texts: Texts = {}
    for number, key, text in keyed_lines(path, encoding, _warn_of):
        if key in texts:
            raise EartuneError(f"{path}:{number}: duplicate id {key!r}. Give each clip its own.")
        texts[key] = _within_limit(text, path, number)
    return texts


def _within_limit(text: str, path: Path, number: int) -> str:
    if len(text) > MAX_TEXT_CHARACTERS:
        raise EartuneError(
            f"{path}:{number}: the text is over the limit of {MAX_TEXT_CHARACTERS:,} characters. "
            "Score it in parts."
        )
    return text


def _some(ids: Sequence[str]) -> str:
    return f"{len(ids)} of the ids ({', '.join(ids[:3])}{', ...' if len(ids) > 3 else ''})"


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
