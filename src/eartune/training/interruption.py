"""Signals that ask a run to stop. The handler only sets a flag; the loop picks the moment."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)


class RunInterrupted(SystemExit):
    """A SystemExit, so that it also ends a sweep, and submitit doesn't take it for a result."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(128 + signal_number)
        self.signal = signal.Signals(signal_number)


class SignalWatch:
    def __init__(self) -> None:
        self.received = 0  # the first signal's number
        self._previous: dict[int, Any] = {}

    @contextmanager
    def installed(self) -> Iterator[None]:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) for number in STOP_SIGNALS}
        try:
            yield
        finally:
            for number, handler in self._previous.items():
                signal.signal(number, handler)

    def hand_over(self, interruption: RunInterrupted) -> None:
        """Once all is saved, let submitit's own handler for the time limit requeue the job."""
        handler = self._previous.get(signal.SIGUSR2)
        if interruption.signal == signal.SIGUSR2 and callable(handler):
            handler(signal.SIGUSR2, None)

    def _note(self, number: int, _frame: FrameType | None) -> None:
        if self.received == number == signal.SIGINT:
            raise KeyboardInterrupt
        if not self.received and number == signal.SIGINT and os.isatty(2):
            # os.write, because the display may be in the middle of a print.
            os.write(2, b" Saving at the end of this step; Ctrl-C again quits at once. ")
        self.received = self.received or number
