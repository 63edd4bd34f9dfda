"""Where eartune's messages go, and what it keeps libraries from printing.

Each of these is a context manager that puts logging back as it found it.
"""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from eartune.terminal import printable

_log = logging.getLogger("eartune")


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


@contextmanager
def quiet_training() -> Iterator[None]:
    """Hide Lightning's advice too."""
    with quiet_models(), ExitStack() as stack:
        from lightning.fabric.utilities.warnings import PossibleUserWarning

        for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
            stack.enter_context(at_level(name, logging.ERROR))
        warnings.filterwarnings("ignore", category=PossibleUserWarning)
        warnings.filterwarnings("ignore", category=FutureWarning, module=r"lightning\..*")
        # Logged values are already totals over all ranks.
        warnings.filterwarnings("ignore", message=".*sync_dist=True.*")
        yield
