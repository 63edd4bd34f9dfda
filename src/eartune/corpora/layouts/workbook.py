"""An Excel workbook, whose sheets are read as tables. A sheet's name may give its split."""

import datetime
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path, PurePath

from eartune.corpora.audio_paths import AudioLocator
from eartune.corpora.columns import match_columns
from eartune.corpora.layouts.table import MAX_LINES_ABOVE_HEADER, Header, clips_of_cells
from eartune.corpora.records import Entry, Problem, ReadOptions, Utterance
from eartune.corpora.split_names import split_of
from eartune.errors import EartuneError

MAX_UNZIPPED_BYTES = 128 << 20
MAX_COLUMNS = 200

Sheet = list[tuple[int, list[object]]]  # the rows that hold anything, with their numbers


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
    locator = AudioLocator(path.parent, options.audio_root)
    for name, header in (tables or dict(islice(headers.items(), 1))).items():
        place = f"{path}[{name}]" if len(sheets) > 1 else str(path)
        body = {f"{place}:{number}": row for number, row in sheets[name] if number > header.line}
        width, text_column = len(header.names), header.columns.get("text", "")
        padding = [""] * width
        rows = ((where, [*map(_as_text, row), *padding][:width]) for where, row in body.items())
        for item in clips_of_cells(rows, header, f"{place}:{header.line}", locator, options):
            if isinstance(item, Utterance):
                written = dict(zip(header.names, body[item.where], strict=False)).get(text_column)
                if named and not item.split:
                    item = replace(item, split=name if name in named else "train")
                item = _unless_converted(item, written)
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
                rows = enumerate(islice(sheet.iter_rows(values_only=True), max_rows), 1)
                sheets[sheet.title] = [
                    (number, list(row[:MAX_COLUMNS]))
                    for number, row in rows
                    if any(cell is not None for cell in row)
                ]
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
    for number, row in sheet[:MAX_LINES_ABOVE_HEADER]:
        names = [_as_text(cell).strip() for cell in row]
        while names and not names[-1]:
            names.pop()
        candidates.append(Header(number, "", names, match_columns(names, options.columns), False))
    complete = next((header for header in candidates if header.is_complete), None)
    return complete or max(candidates, key=lambda header: len(header.columns), default=None)


def _as_text(cell: object) -> str:
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes:.0f}:{seconds:09.6f}"
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell)


def _unless_converted(clip: Utterance, written: object) -> Entry:
    """Excel turns `3-4` into a date and `- yes` into an error, and what was typed is lost."""
    is_error = isinstance(written, str) and written in ("#NAME?", "#N/A", "#REF!", "#VALUE!")
    if is_error or isinstance(written, datetime.date | datetime.time | datetime.timedelta):
        problem = f"Excel has turned the transcript into {written}; format the cell as text"
        return Problem(clip.where, f"{problem}, and type it again", usable=False)
    return clip
