"""A command's progress on standard error: a bar in a terminal, and spaced lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from eartune.corpora import printable

LOG_SPACING_SECONDS = 30.0

ShowProgress = Callable[[str, float, float], None]  # what is being done, how much, and of how much


@contextmanager
def showing_progress() -> Iterator[ShowProgress]:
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
