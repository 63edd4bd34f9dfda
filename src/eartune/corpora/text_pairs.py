"""A file of references and a file of hypotheses, matched line by line or by id."""

from collections.abc import Sequence
from pathlib import Path

from eartune.corpora.records import Problem
from eartune.corpora.text_files import Report, keyed_lines, read_lines
from eartune.errors import EartuneError

MAX_TEXT_CHARACTERS = 300_000  # five hours of speech; aligning costs the square of the length

Texts = dict[str, str]  # by id, or by line number


def read_by_line(
    reference: Path, hypothesis: Path, encoding: str | None, report: Report
) -> tuple[Texts, Texts]:
    """A blank line is a clip with no words, except where it only pads the end of one file."""
    references, hypotheses = (
        [_within_limit(line, path, number) for number, line in read_lines(path, encoding, report)]
        for path in (reference, hypothesis)
    )
    count = min(len(references), len(hypotheses))
    if any(line.strip() for line in references[count:] + hypotheses[count:]):
        raise EartuneError(
            f"{reference} has {len(references)} lines, but {hypothesis} has {len(hypotheses)}. "
            "Give each clip one line in both (blank if it has no words), or match them by id with "
            "--ids."
        )
    keys = [str(number) for number in range(1, count + 1)]
    return dict(zip(keys, references, strict=False)), dict(zip(keys, hypotheses, strict=False))


def read_by_id(
    reference: Path, hypothesis: Path, encoding: str | None, report: Report
) -> tuple[Texts, Texts]:
    references, hypotheses = (
        keyed_texts(reference, encoding, report),
        keyed_texts(hypothesis, encoding, report),
    )
    if references and references.keys().isdisjoint(hypotheses):
        raise EartuneError(
            f"No id of {reference}, such as {next(iter(references))!r}, is in {hypothesis}. "
            "With --ids, each line starts with its clip's id."
        )
    if missing := [key for key in references if key not in hypotheses]:
        report(
            Problem(str(hypothesis), f"lacks {_some(missing)}; each is scored as all deleted", True)
        )
    if extra := [key for key in hypotheses if key not in references]:
        report(Problem(str(reference), f"lacks {_some(extra)}; each is left out", True))
    return references, hypotheses


def keyed_texts(path: Path, encoding: str | None, report: Report) -> Texts:
    texts: Texts = {}
    for number, key, text in keyed_lines(path, encoding, report):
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
