"""A table of text, written for a terminal, a spreadsheet, a README or a paper."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from rich.cells import cell_len
from rich.table import Table

from eartune.console import make_console, printable
from eartune.errors import EartuneError

FORMATS = ("csv", "markdown", "latex")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*(e[+-]?\d+)?%?)?")
_MINUS = re.compile(r"(?<![^\s(])-(?=\d)")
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
    "†": r"$^\dagger$",
    "–": "--",
}


@dataclass(frozen=True)
class TextTable:
    headings: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    winning_row: int | None = None  # its index
    spare_columns: list[int] = field(default_factory=list)  # for a narrow terminal to drop, in turn


def print_table(text: TextTable) -> None:
    console = make_console()
    lines = [[printable(cell) for cell in line] for line in (text.headings, *text.rows)]
    # A heading may wrap between its words, but a cell that wraps is hard to read.
    widths = {
        index: max(map(cell_len, [*heading.split(), *cells]), default=0)
        for index, (heading, *cells) in enumerate(zip(*lines, strict=True))
    }
    left_out = []
    for index in text.spare_columns:
        if sum(widths.values()) + len(widths) > console.width:
            del widths[index]
            left_out.append(text.headings[index])
    is_tight = (
        sum(max(width, cell_len(lines[0][i])) + 1 for i, width in widths.items()) > console.width
    )

    table = Table(box=None, header_style="dim", pad_edge=False, collapse_padding=True)
    for index, width in widths.items():
        table.add_column(
            lines[0][index],
            justify="right" if index else "left",
            overflow="fold",
            max_width=width if is_tight else None,
        )
    for index, cells in enumerate(lines[1:]):
        style = "bold" if index == text.winning_row else None
        table.add_row(*(cells[column] for column in widths), style=style)
    console.print()
    console.print(table)
    narrow = [f"A wider terminal also shows: {', '.join(left_out)}."] if left_out else []
    for note in (*text.notes, *narrow):
        console.print(printable(note), style="dim", soft_wrap=True)


def format_table(table: TextTable, format: str) -> str:
    """With every cell escaped so that it stays text. CSV has no place for the notes."""
    if format not in FORMATS:
        raise EartuneError(f"--table {format} is not one of {', '.join(FORMATS)}.")
    lines = [[printable(cell) for cell in line] for line in (table.headings, *table.rows)]
    if format == "csv":
        return _csv(lines)
    note = printable(" ".join(each.rstrip(".") + "." for each in table.notes))
    return (_markdown if format == "markdown" else _latex)(lines, note.replace("  ", "; "))


def _csv(lines: Sequence[Sequence[str]]) -> str:
    def as_text(cell: str) -> str:
        is_formula = cell.lstrip().startswith(tuple("=+-@")) and not _NUMBER.fullmatch(cell)
        return f"'{cell}" if is_formula else cell

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(as_text, line) for line in lines)
    return text.getvalue()


def _markdown(lines: Sequence[Sequence[str]], note: str) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", text)

    headings, *rows = ([escaped(cell) for cell in line] for line in lines)
    rule = ["---", *["---:"] * (len(headings) - 1)]
    table = "".join(f"| {' | '.join(line)} |\n" for line in (headings, rule, *rows))
    return f"{table}\n{escaped(note)}\n" if note else table


def _latex(lines: Sequence[Sequence[str]], note: str) -> str:
    def escaped(text: str) -> str:
        return _MINUS.sub("$-$", text.translate(str.maketrans(_LATEX_ESCAPES)))

    headings, *rows = (" & ".join(map(escaped, line)) + r" \\" for line in lines)
    begin = rf"\begin{{tabular}}{{l{'r' * (len(lines[0]) - 1)}}}"
    table = [begin, r"\hline", headings, r"\hline", *rows, r"\hline", r"\end{tabular}"]
    below = [rf"\par\smallskip{{\footnotesize {escaped(note)}\par}}"] if note else []
    return "".join(f"{line}\n" for line in (*table, *below))
