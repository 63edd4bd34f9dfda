"""A table of text, written for a terminal, a spreadsheet, a README or a paper."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from rich.table import Table

from eartune.errors import EartuneError
from eartune.terminal import make_console, printable

FORMATS = ("csv", "markdown", "latex")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*(e[+-]?\d+)?%?)?")
_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # or the `\\` before takes them
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "–": "--",
}


@dataclass(frozen=True)
class TextTable:
    headings: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    winning_row: int | None = None  # its index


def print_table(text: TextTable) -> None:
    table = Table(box=None, header_style="dim", pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(text.headings):
        table.add_column(printable(heading), justify="right" if index else "left", overflow="fold")
    for index, cells in enumerate(text.rows):
        table.add_row(*map(printable, cells), style="bold" if index == text.winning_row else None)
    console = make_console()
    console.print()
    console.print(table)
    for note in text.notes:
        console.print(printable(note), style="dim", soft_wrap=True)


def format_table(table: TextTable, format: str) -> str:
    """The headings and the rows, with every cell escaped so that it stays text."""
    if format not in FORMATS:
        raise EartuneError(f"--table {format} is not one of {', '.join(FORMATS)}.")
    lines = [[printable(cell) for cell in line] for line in (table.headings, *table.rows)]
    return {"csv": _csv, "markdown": _markdown, "latex": _latex}[format](lines)


def _csv(lines: Sequence[Sequence[str]]) -> str:
    def as_text(cell: str) -> str:
        is_formula = cell.lstrip().startswith(tuple("=+-@")) and not _NUMBER.fullmatch(cell)
        return f"'{cell}" if is_formula else cell

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(as_text, line) for line in lines)
    return text.getvalue()


def _markdown(lines: Sequence[Sequence[str]]) -> str:
    headings, *rows = (
        [re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", cell) for cell in line] for line in lines
    )
    rule = ["---", *["---:"] * (len(headings) - 1)]
    return "".join(f"| {' | '.join(line)} |\n" for line in (headings, rule, *rows))


def _latex(lines: Sequence[Sequence[str]]) -> str:
    escapes = str.maketrans(_LATEX_ESCAPES)
    headings, *rows = (" & ".join(c.translate(escapes) for c in line) + r" \\" for line in lines)
    begin = rf"\begin{{tabular}}{{l{'r' * (len(lines[0]) - 1)}}}"
    return "\n".join([begin, r"\hline", headings, r"\hline", *rows, r"\hline", "\\end{tabular}\n"])
