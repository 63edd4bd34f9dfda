"""LJSpeech and its kin: `id|text|normalised text` or `path|speaker|text`, with no header."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from statistics import fmean

from rapidfuzz import fuzz
from rapidfuzz.utils import default_process

from eartune.corpora.audio_paths import AudioLocator
from eartune.corpora.columns import IGNORE_COLUMN
from eartune.corpora.fields import BadValueError, clean_label, clean_text, id_from_file, shorten
from eartune.corpora.records import Entry, Problem, ReadOptions, Utterance
from eartune.corpora.text_files import read_lines
from eartune.errors import EartuneError

ROWS_SAMPLED = 200
MIN_LIKENESS_PERCENT = 55  # between a text and its normalised form
MAX_SPEAKER_WORDS = 3
_LANGUAGE_CODE = re.compile(r"[A-Za-z]{2}([-_][A-Za-z]{2})?")

Column = list[str]  # its values in the sampled rows


def read(path: Path, options: ReadOptions, delimiter: str = "|") -> Iterator[Entry]:
    """The first rows show which column holds what, unless `options` numbers them."""
    rows = (
        (f"{path}:{number}", [cell.strip() for cell in line.split(delimiter)])
        for number, line in read_lines(path, options.encoding, options.log)
        if line.replace(delimiter, "").strip()
    )
    head = list(islice(rows, ROWS_SAMPLED))
    if not head:
        return
    columns = _columns([cells for _, cells in head])
    chosen = _chosen_columns(path, options, len(columns))
    text, twins = _text_column(columns)
    rivals = (column for index, column in enumerate(columns) if index and index not in twins)
    if "text" not in chosen and not all(_is_no_text(rival, columns[text]) for rival in rivals):
        raise EartuneError(
            f"{head[0][0]}: there is no header, and the text may be in more than one column. If it "
            f"is {shorten(columns[text][0])}, set data.columns.text={text + 1} "
            f"(--column text={text + 1})."
        )
    if chosen.get("text", text) not in twins:
        twins = [chosen["text"] or text]
    others = {i: column for i, column in enumerate(columns) if i and i not in twins}
    fields = {"text": text} | _speaker_and_language(others) | chosen
    place = {field: index for field, index in fields.items() if index is not None}
    unread = ", ".join(str(i + 1) for i in range(1, len(columns)) if i not in place.values())
    sources = "".join(f", {field} from {index + 1}" for field, index in place.items())
    options.log.say(
        f"Columns: audio from 1{sources}." + (f" Not read: {unread}." if unread else "")
    )

    locator = AudioLocator(path, options)
    for where, cells in chain(head, rows):
        if len(cells) < 2 or not cells[0] or any(cells[len(columns) :]):
            problem = (
                f"expected {len(columns)} fields with {delimiter!r} between, as in the other rows"
            )
            yield Problem(where, problem, usable=False)
            continue
        cells += [""] * len(columns)
        # A row may lack its normalised text.
        texts = (cells[i] for i in (place["text"], *(() if "text" in chosen else twins)))
        try:
            audio = locator.locate(cells[0])
        except BadValueError as error:
            yield Problem(where, str(error), usable=False)
            continue
        yield Utterance(
            id=id_from_file(audio),
            audio=audio,
            text=clean_text(next(filter(None, texts), "")),
            speaker=clean_label(cells[place["speaker"]]) if "speaker" in place else None,
            language=clean_label(cells[place["language"]]) if "language" in place else None,
            where=where,
        )


def _columns(rows: Sequence[Sequence[str]]) -> list[Column]:
    """Return as many columns as most rows fill, and at least 3 if any has a normalised text."""
    filled = sorted(max((i for i, cell in enumerate(row, 1) if cell), default=0) for row in rows)
    has_normalised = any(len(row) == 3 and _are_alike([row[1]], [row[2]]) for row in rows)
    width = max(filled[(len(filled) - 1) // 2], 3 if has_normalised else 2)
    return [[row[i] if i < len(row) else "" for row in rows] for i in range(width)]


def _chosen_columns(path: Path, options: ReadOptions, width: int) -> dict[str, int | None]:
    chosen: dict[str, int | None] = {}
    for field in ("text", "speaker", "language"):
        number = str((options.columns or {}).get(field) or "")
        if number == IGNORE_COLUMN and field != "text":
            chosen[field] = None
        elif number in map(str, range(2, max(width, 3) + 1)):
            chosen[field] = int(number) - 1
        elif number:
            raise EartuneError(
                f"{path} has no header, so data.columns.{field} (--column {field}=) must be "
                f"{'2 or 3' if width <= 3 else f'from 2 to {width}'}, not {number!r}."
            )
    return chosen


def _text_column(columns: Sequence[Column]) -> tuple[int, list[int]]:
    """Find the columns that hold forms of the text. The last spells numbers out, so it is taken."""
    # Speakers and languages repeat, and numbers are short.
    sizes = {i: len("".join(set(column)).encode()) for i, column in enumerate(columns) if i}
    # A translation or a phonetic form comes after the text.
    first = next(i for i, size in sizes.items() if 2 * size >= max(sizes.values()))
    twins = [i for i in sizes if i == first or _are_alike(columns[first], columns[i])]
    return twins[-1], twins


def _is_no_text(column: Column, text: Column) -> bool:
    """Tell whether a column beside the text plainly holds something else, such as speakers."""
    repeats = len(set(column)) <= len(column) / 2 < len(set(text))
    are_codes = all(cell.isascii() and " " not in cell for cell in column)
    has_words = any(" " in cell or not cell.isascii() for cell in text)
    return not any(column) or repeats or (are_codes and has_words)


def _are_alike(one: Column, other: Column) -> bool:
    scores = [_likeness_percent(a, b) for a, b in zip(one, other, strict=True) if a and b]
    return bool(scores) and fmean(scores) >= MIN_LIKENESS_PERCENT


def _likeness_percent(text: str, other: str) -> float:
    has_number = " " in text and re.search(r"\d", text)
    if has_number and len(other) > len(text) and not re.search(r"\d", other):
        return 100  # it has been spelled out, which may leave few letters alike
    return fuzz.ratio(text[:500], other[:500], processor=default_process)


def _speaker_and_language(columns: dict[int, Column]) -> dict[str, int | None]:
    def holds_names(column: Column) -> bool:
        repeats = len(column) < 10 or len(set(column)) <= len(column) / 2
        are_short = all(len(cell.split()) <= MAX_SPEAKER_WORDS for cell in column)
        is_filled = 2 * column.count("") < len(column)
        return repeats and are_short and is_filled and not re.fullmatch(r"\d*[.,]\d+", column[0])

    names = [index for index, column in columns.items() if holds_names(column)]
    codes = [i for i in names if all(map(_LANGUAGE_CODE.fullmatch, columns[i]))]
    language = codes[-1] if codes and len(names) > 1 else None
    return {"speaker": next((i for i in names if i != language), None), "language": language}
