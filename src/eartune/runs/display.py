"""What the displays of runs have in common."""

import sys

from rich.console import Console

LOG_WIDTH_COLUMNS = 400  # so that tables, paths and commands aren't broken in a log


def make_console() -> Console:
    """Strings are printed as they are, never as rich's markup."""
    width = None if sys.stdout.isatty() else LOG_WIDTH_COLUMNS
    return Console(highlight=False, markup=False, emoji=False, width=width)


def clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
