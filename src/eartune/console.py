"""What reaches the terminal and the log: safe text, progress, and eartune's own messages.

Each context manager here puts logging back as it found it.
"""

import logging
import os
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from eartune.errors import EartuneError

LOG_WIDTH_COLUMNS = 400  # so that tables, paths and commands aren't broken in a log
LOG_SPACING_SECONDS = 30.0
# Control codes, direction overrides, and the stand-ins for a file name's undecodable bytes.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

ShowProgress = Callable[[str, float, float], None]  # what is being done, how much, and of how much

_log = logging.getLogger("eartune")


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


def short_path(path: Path) -> str:
    """Relative to the working folder, if it lies inside it."""
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


class _ConsoleHandler(logging.Handler):
    def __init__(self, on_stderr: bool) -> None:
        super().__init__()
        self._on_stderr = on_stderr

    def emit(self, record: logging.LogRecord) -> None:
        # The streams are looked up each time, since the live display redirects them.
        message = "\n".join(map(printable, record.getMessage().splitlines()))
        if record.levelno >= logging.WARNING:
            print(f"{record.levelname.lower()}: {message}", file=sys.stderr, flush=True)
        else:
            print(message, file=sys.stderr if self._on_stderr else sys.stdout, flush=True)


class _LogFileHandler(logging.FileHandler):
    def __init__(self, path: Path, held_back: bool) -> None:
        super().__init__(path, encoding="utf-8", delay=True)
        self._held: list[logging.LogRecord] | None = [] if held_back else None

    def emit(self, record: logging.LogRecord) -> None:
        if self._held is None:
            super().emit(record)
        else:
            self._held.append(record)

    def stop_holding(self) -> None:
        held, self._held = self._held or [], None
        for record in held:
            self.emit(record)

    def handleError(self, record: logging.LogRecord) -> None:
        """Say nothing: on a full disk the run's own error says so, once."""


@contextmanager
def at_level(logger_name: str, level: int) -> Iterator[None]:
    logger = logging.getLogger(logger_name)
    previous = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(previous)


@contextmanager
def showing_messages(*, on_stderr: bool = False) -> Iterator[None]:
    """Print eartune's messages. `on_stderr` is for a command whose output is its result."""
    previous = _log.handlers, _log.propagate
    _log.handlers, _log.propagate = [_ConsoleHandler(on_stderr)], False
    try:
        with at_level(_log.name, logging.INFO):
            yield
    finally:
        _log.handlers, _log.propagate = previous


def showing_messages_unless_logging_is_set_up() -> AbstractContextManager[None]:
    """For a host program, whose own handlers get the messages if it has any."""
    return at_level(_log.name, logging.INFO) if _log.hasHandlers() else showing_messages()


@contextmanager
def logging_to_file(path: Path, *, held_back: bool = False) -> Iterator[Callable[[], None]]:
    """Also write messages to `path`, but for a failure, which is written with its traceback.

    If `held_back`, they wait for a call of what this yields, and without one are never written.
    """
    handler = _LogFileHandler(path, held_back)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    handler.addFilter(lambda record: record.levelno < logging.ERROR)
    _log.addHandler(handler)
    try:
        yield handler.stop_holding
    finally:
        _log.removeHandler(handler)
        with suppress(OSError):
            handler.close()


@contextmanager
def quiet_models() -> Iterator[None]:
    """Hide the progress bars and advice of transformers, which entering this imports."""
    with warnings.catch_warnings(), ExitStack() as stack:
        from transformers.utils import logging as transformers_logging

        if transformers_logging.is_progress_bar_enabled():
            transformers_logging.disable_progress_bar()
            stack.callback(transformers_logging.enable_progress_bar)
        for name in ("huggingface_hub", "transformers"):
            stack.enter_context(at_level(name, logging.ERROR))
        yield
