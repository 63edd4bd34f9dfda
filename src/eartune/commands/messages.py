"""What a command prints, and what it keeps libraries from printing."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from eartune.corpora.terminal import printable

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


def show_messages(*, errors_only: bool = False, on_stderr: bool = False) -> None:
    """`on_stderr` is for a command whose standard output is its result."""
    _log.handlers = [_ConsoleHandler(on_stderr)]
    _log.setLevel(logging.ERROR if errors_only else logging.INFO)
    _log.propagate = False


def quieten_models() -> None:
    from transformers.utils import logging as transformers_logging

    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)


def quieten_libraries() -> None:
    from lightning.fabric.utilities.warnings import PossibleUserWarning

    quieten_models()
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", category=FutureWarning, module=r"lightning\..*")
    # Logged values are already totals over all ranks.
    warnings.filterwarnings("ignore", message=".*sync_dist=True.*")


class _QuietFileHandler(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """On a full disk the run's own error says so, once."""


@contextmanager
def logging_to_file(path: Path) -> Iterator[None]:
    handler = _QuietFileHandler(path, encoding="utf-8", delay=True)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    _log.addHandler(handler)
    try:
        yield
    finally:
        _log.removeHandler(handler)
        with suppress(OSError):
            handler.close()
