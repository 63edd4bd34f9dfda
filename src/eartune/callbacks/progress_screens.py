"""Three places to show progress: a terminal, a notebook and a log."""

import sys
import time
from typing import Any

from rich.console import Console
from rich.live import Live

from eartune.callbacks.progress_view import ProgressView

REDRAW_SECONDS = 0.1


class LogScreen:
    """Plain lines, spaced out in time, without escape codes."""

    def __init__(self, spacing_seconds: float) -> None:
        self._spacing_seconds = spacing_seconds
        self._shown_at = time.monotonic()

    def show(self, view: ProgressView, *, is_news: bool = False) -> None:
        """`is_news`: something began or ended. A log has its own lines for that."""
        if time.monotonic() - self._shown_at >= self._spacing_seconds:
            self._shown_at = time.monotonic()
            self._draw(view)

    def close(self) -> None:
        pass

    def _draw(self, view: ProgressView) -> None:
        if view.training or view.scoring:
            print(view.line(), flush=True)


class _RedrawnScreen(LogScreen):
    def __init__(self, console: Console) -> None:
        super().__init__(REDRAW_SECONDS)
        self._console = console

    def show(self, view: ProgressView, *, is_news: bool = False) -> None:
        if is_news:
            self._draw(view)
        else:
            super().show(view)


class TerminalScreen(_RedrawnScreen):
    """Whatever else is printed meanwhile scrolls above it."""

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        # No refresh thread: loader workers are forked, and could inherit its lock held.
        self._live = Live(console=console, auto_refresh=False, transient=True)
        self._live.start()

    def close(self) -> None:
        self._live.stop()

    def _draw(self, view: ProgressView) -> None:
        self._live.update(view.render(self._console.width), refresh=True)


class NotebookScreen(_RedrawnScreen):
    """Uses a display handle, since rich's own live display needs ipywidgets."""

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        ipython_display: Any = sys.modules["IPython.display"]
        self._handle = ipython_display.display(ProgressView().render(1), display_id=True)

    def _draw(self, view: ProgressView) -> None:
        self._handle.update(view.render(self._console.width))


def open_screen(log_spacing_seconds: float) -> LogScreen:
    console = Console()
    if console.is_jupyter:
        return NotebookScreen(console)
    if sys.stdout.isatty() and not console.is_dumb_terminal:
        return TerminalScreen(console)
    return LogScreen(log_spacing_seconds)
