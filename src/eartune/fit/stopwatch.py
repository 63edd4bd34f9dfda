"""Where a run's time went."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    """Time counts toward `total`, and toward `train` or `validation` if that is the phase."""

    def __init__(self, head_start_seconds: float = 0.0) -> None:
        self._seconds = {"total": head_start_seconds, "train": 0.0, "validation": 0.0}
        self._phase: str | None = None
        self._running = True
        self._read_at = time.perf_counter()

    def seconds(self) -> dict[str, float]:
        self._catch_up()
        return {name: round(value, 3) for name, value in self._seconds.items()}

    def add(self, **seconds: float) -> None:
        for name, value in seconds.items():
            self._seconds[name] += value

    def enter(self, phase: str | None) -> None:
        self._catch_up()
        self._phase = phase

    def set_running(self, running: bool) -> None:
        self._catch_up()
        self._running = running

    @contextmanager
    def stopped(self) -> Iterator[None]:
        was_running = self._running
        self.set_running(False)
        try:
            yield
        finally:
            self.set_running(was_running)

    def _catch_up(self) -> None:
        now = time.perf_counter()
        if self._running:
            self._seconds["total"] += now - self._read_at
            if self._phase:
                self._seconds[self._phase] += now - self._read_at
        self._read_at = now
