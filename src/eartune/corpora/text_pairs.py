"""A file of references and a file of hypotheses, matched by id or line by line.

Each may hold plain lines, Kaldi's `id text`, sclite's `text (id)`, or JSON Lines.
"""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from eartune.corpora.columns import USUAL_COLUMNS, match_columns
from eartune.corpora.marks import splits_clitics, times_or_markup, without_marks
from eartune.corpora.records import Problem, ReadingLog, ReadOptions
from eartune.corpora.text_files import read_lines
from eartune.errors import EartuneError
from eartune.scoring import remove_tags

MAX_TEXT_CHARACTERS = 300_000  # five hours of speech; aligning costs the square of the length
MIN_MARKED_SHARE = 0.5
REFERENCE_KEYS = ("reference", "ref", *USUAL_COLUMNS["text"])
HYPOTHESIS_KEYS = ("hypothesis", "hyp", "pred_text", "prediction", *USUAL_COLUMNS["text"])
TABLE_SUFFIXES = (".csv", ".ctm", ".stm", ".srt", ".vtt", ".eaf", ".textgrid")

_TRN_LINE = re.compile(r"(.*)\(([^\s()]+)(?: -?\d+)?\)\s*")  # Sphinx adds a score to the id
_LIKE_AN_ID = re.compile(r"(?=.*\d)(?=.*\D)[\w.@#:/-]+|\w+_\w+|0\d+")

Texts = dict[str, str]  # by id, or by line number
Lines = Sequence[tuple[int, str]]
Report = Callable[[Problem], None]


@dataclass
class _Transcripts:
    """One file: its texts with their line numbers, and their ids if it has them."""

    path: Path
    lines: Lines
    ids: Sequence[str] | None = None
    speakers: dict[str, str] = field(default_factory=dict)
    is_plain: bool = False


@dataclass(frozen=True)
class TextPairs:
    references: Texts
    hypotheses: Texts
    speakers: Texts


def read_pairs(
    reference: Path, hypothesis: Path, by_id: bool | None, encoding: str | None, report: Report
) -> TextPairs:
    """`by_id` says whether plain lines begin with an id. With None, that is told from the lines."""
    paths = dict.fromkeys((reference, hypothesis))  # one file may hold both
    lines = {path: _lines_of(path, encoding, report) for path in paths}
    files = [
        _parse(reference, lines[reference], REFERENCE_KEYS, by_id is None),
        _parse(hypothesis, lines[hypothesis], HYPOTHESIS_KEYS, by_id is None),
    ]
    keyed = [_with_leading_ids(file) if file.is_plain else file for file in files]
    has_ids = by_id
    if by_id is None and any(file.is_plain for file in files):
        has_ids = _begin_with_ids(files, keyed, report)
    references, hypotheses = keyed if has_ids else files
    for file in (references, hypotheses):
        _check_length(file)
        if by_id is not False:
            _check_holds_only_words(file)
            joins_clitics = splits_clitics(text for _, text in file.lines)
            file.lines = [(n, without_marks(text, (), joins_clitics)) for n, text in file.lines]
    if references.ids is None or hypotheses.ids is None:
        return TextPairs(*_match_by_line(references, hypotheses), {})
    return TextPairs(*_match_by_id(references, hypotheses, report), references.speakers)


def keyed_texts(path: Path, encoding: str | None, report: Report) -> Texts:
    return _by_id(_with_leading_ids(_Transcripts(path, _lines_of(path, encoding, report))))


def _lines_of(path: Path, encoding: str | None, report: Report) -> Lines:
    log = ReadingLog()
    lines = list(read_lines(path, encoding, log))
    if not (encoding or (used := log.encodings.pop()).startswith("utf")):
        report(Problem(str(path), f"read as {used}; --encoding names another", True))
    return lines


def _parse(path: Path, lines: Lines, keys: Sequence[str], may_be_trn: bool) -> _Transcripts:
    filled = [(number, line) for number, line in lines if line.strip()]
    if filled and re.match(r'\s*(\[\s*)?\{\s*("|$)|\[\s*$', filled[0][1]):
        return _json_lines(path, filled, keys)
    is_named_trn = path.name.lower().removesuffix(".gz").endswith(".trn")
    matches = [_TRN_LINE.fullmatch(line) for _, line in filled]
    found = [match for match in matches if match]
    ids = [match[2] for match in found]
    are_ids = is_named_trn or (may_be_trn and all(map(_LIKE_AN_ID.fullmatch, ids)))
    if found and are_ids and len(found) == len(filled):
        texts = (re.sub(r"</?s>", " ", match[1]).strip() for match in found)
        return _Transcripts(path, list(zip((n for n, _ in filled), texts, strict=True)), ids)
    if is_named_trn and found:
        number = filled[matches.index(None)][0]
        raise EartuneError(
            f"{path}:{number}: the line lacks its id. End it with one, as in (ann-1)."
        )
    return _Transcripts(path, lines, is_plain=True)


def _json_lines(path: Path, lines: Lines, keys: Sequence[str]) -> _Transcripts:
    """Read JSON Lines, such as a run's predictions or NeMo's `text` and `pred_text`."""
    texts, ids, speakers = [], [], {}
    columns: dict[str, str] = {}
    for number, line in lines:
        try:
            row = json.loads(line)
            text = next(row[key] for key in keys if key in row)
        except (ValueError, TypeError, StopIteration, RecursionError):
            text = None
        if not isinstance(text, str):
            raise EartuneError(
                f"{path}:{number}: the file is JSON, but this line is no object with a text under "
                f"{keys[0]!r} or 'text'. Give JSON Lines, or a plain line for each clip."
            )
        texts.append((number, text))
        columns = columns or match_columns(row, ReadOptions())
        if (name := row.get(columns.get("id"))) is not None:
            ids.append(str(name))
            if speaker := row.get(columns.get("speaker")):
                speakers[str(name)] = str(speaker)
    return _Transcripts(path, texts, ids if len(ids) == len(texts) else None, speakers)


def _with_leading_ids(file: _Transcripts) -> _Transcripts:
    rows = [(number, [*line.split(maxsplit=1), ""]) for number, line in file.lines if line.strip()]
    texts = [(number, parts[1].strip()) for number, parts in rows]
    return _Transcripts(file.path, texts, [parts[0] for _, parts in rows])


def _begin_with_ids(
    files: Sequence[_Transcripts], keyed: Sequence[_Transcripts], report: Report
) -> bool:
    """Tell whether each line's first word is its id, and refuse where that is in doubt."""
    ours, theirs = (file.ids or () for file in keyed)
    are_distinct = all(len(set(ids)) == len(ids) for ids in (ours, theirs))
    are_shared = are_distinct and 2 * len(set(ours) & set(theirs)) > len(ours)
    # A call sign or a flight number may open a sentence, so one line shows too little.
    if are_shared and all(map(_LIKE_AN_ID.fullmatch, ours)) and len(ours) > 1:
        message = f"each line begins with an id such as {ours[0]!r}, so clips are matched by it"
        report(Problem(str(keyed[0].path), f"{message}; --no-ids scores it as a word", True))
        return True
    for file, words in zip(files, (ours, theirs), strict=True):
        are_own = are_shared or 1 < len(words) == len(set(words))
        has_more = any(len(text.split()) > 1 for _, text in file.lines)
        if file.is_plain and are_own and has_more and all(re.search(r"[\d_]", w) for w in words):
            raise EartuneError(
                f"{file.path}: each line begins with something like {words[0]!r}. If that is its "
                "id, give --ids, with ids in both files; if it is a word, give --no-ids."
            )
    return False


def _check_length(file: _Transcripts) -> None:
    for number, text in file.lines:
        if len(text) > MAX_TEXT_CHARACTERS:
            raise EartuneError(
                f"{file.path}:{number}: the text is over the limit of {MAX_TEXT_CHARACTERS:,} "
                "characters. Score it in parts."
            )


def _check_holds_only_words(file: _Transcripts) -> None:
    """Refuse subtitles and tables, whose times and other columns would be scored as words."""
    advice = "Give the transcripts alone, one on each line; or --no-ids, if all of it is words."
    filled = [(number, text) for number, text in file.lines if text.strip()]
    marked = [number for number, text in filled if times_or_markup(remove_tags(text))]
    # A format that keeps its texts apart has times in a stray one only where they were said.
    if marked and (file.is_plain or len(marked) >= MIN_MARKED_SHARE * len(filled)):
        raise EartuneError(f"{file.path}:{marked[0]}: holds times or markup. {advice}")
    has_tabs = any("\t" in text.strip() for _, text in filled[:1])
    if file.is_plain and (has_tabs or file.path.suffix.lower() in TABLE_SUFFIXES):
        raise EartuneError(f"{file.path} seems to have several columns. {advice}")


def _match_by_line(reference: _Transcripts, hypothesis: _Transcripts) -> tuple[Texts, Texts]:
    """A blank line is a clip with no words, except where it only pads the end of one file."""
    references, hypotheses = ([text for _, text in file.lines] for file in (reference, hypothesis))
    count = min(len(references), len(hypotheses))
    if any(line.strip() for line in references[count:] + hypotheses[count:]):
        raise EartuneError(
            f"{reference.path} has {len(references)} lines, but {hypothesis.path} has "
            f"{len(hypotheses)}. Give each clip one line in both (blank if it has no words), or "
            "match them by id with --ids."
        )
    keys = [str(number) for number in range(1, count + 1)]
    return dict(zip(keys, references, strict=False)), dict(zip(keys, hypotheses, strict=False))


def _match_by_id(
    reference: _Transcripts, hypothesis: _Transcripts, report: Report
) -> tuple[Texts, Texts]:
    references, hypotheses = _by_id(reference), _by_id(hypothesis)
    if references and references.keys().isdisjoint(hypotheses):
        raise EartuneError(
            f"No id of {reference.path}, such as {next(iter(references))!r}, is in "
            f"{hypothesis.path}. With --ids, each line starts with its clip's id."
        )
    if missing := [key for key in references if key not in hypotheses]:
        message = f"lacks {_some(missing)}; each is scored as all deleted"
        report(Problem(str(hypothesis.path), message, True))
    if extra := [key for key in hypotheses if key not in references]:
        report(Problem(str(reference.path), f"lacks {_some(extra)}; each is left out", True))
    return references, hypotheses


def _by_id(file: _Transcripts) -> Texts:
    texts: Texts = {}
    for key, (number, text) in zip(file.ids or (), file.lines, strict=True):
        if key in texts:
            raise EartuneError(
                f"{file.path}:{number}: duplicate id {key!r}. Give each clip its own."
            )
        texts[key] = text
    return texts


def _some(ids: Sequence[str]) -> str:
    return f"{len(ids)} of the ids ({', '.join(ids[:3])}{', ...' if len(ids) > 3 else ''})"
