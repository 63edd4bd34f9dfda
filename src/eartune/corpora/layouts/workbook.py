"""An Excel workbook, whose sheets are read as tables. A sheet's name may give its split."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from decimal import ROUND_HALF_UP, Decimal, localcontext
from itertools import chain, islice, repeat
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from eartune.corpora.audio_paths import AudioLocator
from eartune.corpora.columns import TIME_NAMES, match_columns
from eartune.corpora.layouts.table import MAX_LINES_ABOVE_HEADER, Header, clips_of_cells
from eartune.corpora.records import Entry, Problem, ReadOptions, Utterance
from eartune.corpora.split_names import split_of
from eartune.errors import EartuneError

MAX_UNZIPPED_BYTES = 128 << 20
MAX_COLUMNS = 200
MAX_MERGED_ROWS = 1_000_000

_NUMBER_FORMAT = re.compile(r"(#,##|#*)(0*)(?:\.(0*)(#*))?(%?)")
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})"')


class Cell(NamedTuple):
    value: object
    shown: str | None  # None if what Excel shows is not what was typed, or can't be told
    is_merged: bool = False  # with the one above, whose value it has


EMPTY = Cell(None, "")

Sheet = dict[int, list[Cell]]  # the rows that hold anything, by their numbers


def read(path: Path, options: ReadOptions) -> Iterator[Entry]:
    sheets = _sheets(path)
    headers = {name: h for name, sheet in sheets.items() if (h := _header(sheet, options))}
    tables = {name: header for name, header in headers.items() if header.is_complete}
    if unread := [repr(name) for name in headers if tables and name not in tables]:
        options.log.say(f"Sheets not read, for lack of audio or text: {', '.join(unread)}.")
    # Beside sheets named after their splits, one that names none is most likely all of them.
    named = {name: header for name, header in tables.items() if split_of(PurePath(name))}
    if any(split_of(PurePath(name)) == "train" for name in named) and len(named) < len(tables):
        unnamed = ", ".join(repr(name) for name in tables if name not in named)
        options.log.say(f"Sheets not read, since they name no split: {unnamed}.")
        tables = named
    locator = AudioLocator(path, options)
    for name, header in (tables or dict(islice(headers.items(), 1))).items():
        place = f"{path}[{name}]" if len(sheets) > 1 else str(path)
        body = {f"{place}:{n}": row for n, row in sheets[name].items() if n > header.line}
        rows = ((where, _texts_of(row, header)) for where, row in body.items())
        text_column = header.columns.get("text", "")
        for item in clips_of_cells(rows, header, f"{place}:{header.line}", locator, options):
            if isinstance(item, Utterance):
                cells = dict(zip(header.names, body.get(item.where, ()), strict=False))
                if named and not item.split:
                    item = replace(item, split=name if name in named else "train")
                if (written := cells.get(text_column, EMPTY)).shown is None:
                    problem = f"Excel has turned the transcript into {written.value}"
                    advice = "format the cell as text, and type it again"
                    item = Problem(item.where, f"{problem}; {advice}", usable=False)
                elif written.is_merged:
                    problem = "its transcript's cell is merged with the one above; unmerge them"
                    item = Problem(item.where, problem, usable=False)
            yield item


def holds_clips(path: Path, options: ReadOptions) -> bool:
    with suppress(EartuneError):
        sheets = _sheets(path, MAX_LINES_ABOVE_HEADER)
        headers = (_header(sheet, options) for sheet in sheets.values())
        return any(header and header.is_complete for header in headers)
    return False


def _sheets(path: Path, max_rows: int | None = None) -> dict[str, Sheet]:
    import openpyxl  # slow to import, and most corpora never need it

    try:
        with zipfile.ZipFile(path) as archive:
            size_bytes = sum(member.file_size for member in archive.infolist())
        if size_bytes > MAX_UNZIPPED_BYTES:
            raise EartuneError(
                f"{path} unzips to over the limit of {MAX_UNZIPPED_BYTES >> 20} MiB. "
                "Save it as CSV (UTF-8)."
            )
        sheets: dict[str, Sheet] = {}
        with (
            warnings.catch_warnings(action="ignore"),  # of styles and extensions that it skips
            path.open("rb") as file,
            closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
        ):
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs state them wrongly
                rows = enumerate(islice(sheet.iter_rows(), max_rows), 1)
                sheets[sheet.title] = {
                    number: list(map(_cell, row[:MAX_COLUMNS]))
                    for number, row in rows
                    if any(cell.value is not None for cell in row)
                }
                if max_rows is None:
                    with sheet._get_source() as source:  # type: ignore[attr-defined]
                        _fill_merged(sheets[sheet.title], source.read())
        return sheets
    except EartuneError:
        raise
    except Exception as error:  # zip's, XML's and openpyxl's own errors share no narrower class
        raise EartuneError(
            f"{path} can't be read as an Excel workbook ({str(error)[:200]}). Save it again as "
            ".xlsx without a password, or as CSV (UTF-8)."
        ) from None


def _header(sheet: Sheet, options: ReadOptions) -> Header | None:
    """Find the first row that names the audio and the text, else the one that comes closest."""
    candidates = []
    for number, row in islice(sheet.items(), MAX_LINES_ABOVE_HEADER):
        names = [_as_text(cell.value).strip() for cell in row]
        while names and not names[-1]:
            names.pop()
        candidates.append(Header(number, "", names, match_columns(names, options), False))
    complete = next((header for header in candidates if header.is_complete), None)
    return complete or max(candidates, key=lambda header: len(header.columns), default=None)


def _as_text(cell: object) -> str:
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes:.0f}:{seconds:09.6f}"
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell)


def _texts_of(row: list[Cell], header: Header) -> list[str]:
    """Write each cell as Excel shows it; but times in full, since it shows them rounded."""
    times = [header.columns.get(field) for field in TIME_NAMES]
    return [
        _as_text(cell.value) if cell.shown is None or name in times else cell.shown
        for name, cell in zip(header.names, chain(row, repeat(EMPTY)), strict=False)
    ]


def _cell(cell: Any) -> Cell:
    """Excel turns `3-4` into a date and `- yes` into an error, and what was typed is lost."""
    from openpyxl.utils.escape import unescape

    value = cell.value
    if value is None:
        return EMPTY
    if cell.data_type == "e" or not isinstance(value, str | int | float):
        return Cell(value, None)
    if isinstance(value, str):
        return Cell(text := unescape(value), text)
    if isinstance(value, bool):
        return Cell(value, str(value).upper())
    return Cell(value, _formatted(value, cell.number_format))


def _formatted(number: float, number_format: str) -> str | None:
    """Apply one of the formats that typing a number gives, such as `000`, `0.00` or `0%`."""
    if number_format.lower() in ("general", "@"):
        return f"{number:.15g}"
    if not (parts := _NUMBER_FORMAT.fullmatch(number_format)) or not abs(number) < 1e15:
        return None
    grouping, digits, decimals, optional, percent = parts.groups("")
    with localcontext(rounding=ROUND_HALF_UP):
        exact = Decimal(str(abs(number))) * (100 if percent else 1)
        written = f"{exact:{',' * (',' in grouping)}.{len(decimals + optional)}f}"
    whole, _, fraction = written.partition(".")
    fraction = fraction.rstrip("0").ljust(len(decimals), "0")
    return (
        f"{'-' * (number < 0)}{whole.zfill(len(digits))}{'.' * bool(fraction)}{fraction}{percent}"
    )


def _fill_merged(sheet: Sheet, xml: bytes) -> None:
    """A cell that is merged down, such as a speaker's, holds for each of its rows."""
    from openpyxl.utils import column_index_from_string

    budget = MAX_MERGED_ROWS
    for letters, first, last in _MERGED.findall(xml):
        column, top = column_index_from_string(letters.decode()) - 1, sheet.get(int(first), [])
        if (budget := budget - max(int(last) - int(first), 0)) < 0:
            raise ValueError(f"it merges over the limit of {MAX_MERGED_ROWS:,} rows")
        for row in filter(None, map(sheet.get, range(int(first) + 1, int(last) + 1))):
            if column < len(top):
                row += [EMPTY] * (column + 1 - len(row))
                row[column] = top[column]._replace(is_merged=True)
