"""Showing text and progress in a terminal or a log, without letting a corpus's text act on it."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from eartune.errors import EartuneError

LOG_WIDTH_COLUMNS = 400  # so that tables, paths and commands aren't broken in a log
LOG_SPACING_SECONDS = 30.0
# Control codes, direction overrides, and the stand-ins for a file name's undecodable bytes.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

ShowProgress = Callable[[str, float, float], None]  # what is being done, how much, and of how much


def printable(text: str) -> str:
    """The text with each character that a terminal would obey written as its escape."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_json(line: str) -> str:
    """The same JSON value, still legible in any script."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", line)


@contextmanager
def printable_errors() -> Iterator[None]:
    """For code whose errors quote the names of files that it came across."""
    try:
        yield
    except EartuneError as error:
        raise EartuneError(printable(str(error))) from None


def make_console() -> Console:
    """A console that prints strings as they are, never as rich's markup."""
    width = None if sys.stdout.isatty() else LOG_WIDTH_COLUMNS
    return Console(highlight=False, markup=False, emoji=False, width=width)


def clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


@contextmanager
def showing_progress() -> Iterator[ShowProgress]:
    """Progress on standard error: a bar in a terminal, and spaced lines in a log."""
    in_terminal = sys.stderr.isatty()
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        *(BarColumn(), TaskProgressColumn(), TimeRemainingColumn()),
        console=Console(stderr=True),
        transient=True,
        disable=not in_terminal,
        redirect_stdout=sys.stdout.isatty(),  # results that are piped must stay on standard output
    )
    task, shown, logged_at = bar.add_task("reading", total=None), "", time.monotonic()

    def show(doing: str, done: float, total: float) -> None:
        nonlocal shown, logged_at
        if doing != shown:
            shown = doing
            bar.reset(task, description=printable(doing))
        bar.update(task, completed=done, total=total)
        if not in_terminal and time.monotonic() - logged_at >= LOG_SPACING_SECONDS:
            logged_at = time.monotonic()
            print(f"{printable(doing)}: {done / (total or 1):.0%}", file=sys.stderr, flush=True)

    with bar:
        yield show
