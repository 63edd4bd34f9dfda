"""Signals that ask a run to stop. The handler only sets a flag; the loop picks the moment."""

import os
import select
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


class RunInterrupted(SystemExit):
    """A run has saved and stopped because of a signal.

    It is a SystemExit so that it also ends a sweep, and submitit doesn't take it for a result.
    """

    def __init__(self, signal_number: int) -> None:
        super().__init__(128 + signal_number)
        self.signal = signal.Signals(signal_number)


class SignalWatch:
    def __init__(self) -> None:
        self.received = 0  # the first signal's number

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Note the stop signals during the block, and put the earlier handlers back after it."""
        numbers = (
            set(STOP_SIGNALS) if threading.current_thread() is threading.main_thread() else set()
        )
        if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # under nohup, the run goes on
            numbers.discard(signal.SIGHUP)
        previous = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        except SystemExit as stop:
            if self.received and not isinstance(stop, RunInterrupted):
                # Lightning turns a second Ctrl-C into a plain exit.
                raise RunInterrupted(signal.SIGINT) from None
            raise
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def _note(self, number: int, _frame: FrameType | None) -> None:
        if self.received == number == signal.SIGINT:
            raise KeyboardInterrupt
        if not self.received and number == signal.SIGINT and os.isatty(2):
            # os.write, because the display may be in the middle of a print.
            os.write(2, b" Saving at the end of this step; Ctrl-C again quits at once. ")
        if number == signal.SIGHUP:
            _discard_output_to_a_closed_terminal()
        self.received = self.received or number


def _discard_output_to_a_closed_terminal() -> None:
    """Printing there would raise an error before the run has saved."""
    poll = select.poll()
    for descriptor in (1, 2):
        poll.register(descriptor, select.POLLHUP | select.POLLERR)
    for descriptor, _event in poll.poll(0):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
