"""What the live display holds, and how a terminal, a notebook and a log show it."""

import sys
import time
from dataclasses import dataclass, field
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from eartune.console import clock, printable

MAX_WIDTH_COLUMNS = 88

REDRAW_SECONDS = 0.1


@dataclass
class CorpusRow:
    epoch: str = ""
    position: str = ""
    loss: float | None = None
    validation: str = ""


@dataclass
class Task:
    title: str
    done: int
    total: int | None

    def __str__(self) -> str:
        return f"{self.title} {self.done}" + (f"/{self.total}" if self.total else "")


@dataclass
class ProgressView:
    training: Task | None = None
    scoring: Task | None = None
    loss: float | None = None
    learning_rate: float | None = None
    audio_seconds_per_second: float | None = None
    seconds_left: float | None = None
    patience: str = ""
    corpora: dict[str, CorpusRow] = field(default_factory=dict)

    def render(self, width_columns: int) -> Table:
        page = Table.grid()
        page.add_column(width=min(width_columns, MAX_WIDTH_COLUMNS))
        if self.training:
            page.add_row(_bar(self.training))
            # Unbreakable spaces, so that a narrow terminal wraps between figures.
            page.add_row(Text("   ".join(f.replace(" ", "\xa0") for f in self._figures())))
            if self.corpora:
                page.add_row(self._corpus_table())
        if self.scoring:
            page.add_row(_bar(self.scoring))
        return page

    def line(self) -> str:
        if self.scoring:
            return f"{self.scoring} batches"
        parts = [str(self.training), *self._figures()]
        if len(self.corpora) > 1:
            parts += [
                f"{printable(name)} epoch {row.epoch} at {row.position} loss {row.loss:.3f}"
                for name, row in self.corpora.items()
                if row.loss is not None
            ]
        return " | ".join(parts)

    def _figures(self) -> list[str]:
        figures = []
        if self.loss is not None:
            figures.append(f"loss {self.loss:.3f}")
        if self.learning_rate is not None:
            figures.append(f"lr {self.learning_rate:.1e}")
        if self.audio_seconds_per_second:
            figures.append(f"{self.audio_seconds_per_second:.0f} audio s/s")
        if self.seconds_left is not None:
            figures.append(f"{'up to ' if self.patience else ''}{clock(self.seconds_left)} left")
        if self.patience:
            figures.append(f"patience {self.patience}")
        return figures

    def _corpus_table(self) -> Table:
        table = Table(box=None, header_style="dim", padding=(0, 1), pad_edge=False)
        table.add_column("corpus", overflow="fold")
        for heading in ("epoch", "batch", "loss", "validation"):
            table.add_column(heading, justify="right", no_wrap=True)
        for name, row in self.corpora.items():
            loss = "" if row.loss is None else f"{row.loss:.3f}"
            table.add_row(Text(printable(name)), row.epoch, row.position, loss, row.validation)
        return table


def _bar(task: Task) -> Table:
    row = Table.grid(padding=(0, 1), expand=True)
    row.add_column(no_wrap=True)
    row.add_column(ratio=1)
    row.add_row(Text(str(task), style="bold"), ProgressBar(task.total, task.done))
    return row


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
