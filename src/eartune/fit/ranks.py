"""Ending every rank soon after one of them fails, with the cause on record.

A rank that waits in an NCCL collective is never told that its peer has gone. So each rank has a
thread that watches the key-value store through which the ranks find each other. The first failure
is posted there, rank 0 writes it into the run folder, and then they all exit.
"""

import json
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import timedelta
from typing import Any, NoReturn

from lightning.fabric.plugins.environments.cluster_environment import ClusterEnvironment
from lightning.fabric.plugins.environments.slurm import SLURMEnvironment
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.strategies.launchers import _SubprocessScriptLauncher
from rich.console import Console
from torch.distributed import DistError, PrefixStore, TCPStore  # type: ignore[attr-defined]

from eartune.config.building import device_count
from eartune.errors import USER_ERROR_EXIT_CODE, EartuneError
from eartune.fit.failures import Failure
from eartune.fit.slurm_job import allowing_ntasks, tasks_started
from eartune.runs.settings import Config

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
SILENCE_SECONDS = 30  # a rank that posts no heartbeat for this long is dead
GRACE_SECONDS = 3  # for the main thread to meet the same failure itself
PATIENCE_SECONDS = 20  # for anything that should follow a failure
CONNECT_SECONDS = 300  # imports from a cold network file system can take minutes
DIED = "died without a word. It may have been killed for lack of memory: see the job's output."
LEFT = b"left"


class RankWatch(Callback):
    """Spans a whole run, as a context manager. With one device it does nothing.

    Args:
        config: The run's config, which says how many devices it wants.
        record: Writes a failure into the run folder, from any thread.
    """

    def __init__(self, config: Config, record: Callable[[Failure], None]) -> None:
        self.rank, self._ranks = 0, 1
        self._config = config
        self._record = record
        self._store: Any = None
        self._launcher: Any = None
        self._others_started = True
        self._heartbeats: dict[int, tuple[bytes, int]] = {}  # the last one, and the poll it came at
        self._has_failed = threading.Event()
        self._has_left = threading.Event()

    def __enter__(self) -> "RankWatch":
        # Slurm's tasks meet before anything can fail, even making the Trainer.
        with suppress(EartuneError), allowing_ntasks():
            if SLURMEnvironment.detect() and tasks_started() == device_count(self._config) > 1:
                self._connect(SLURMEnvironment())
        return self

    def join(self, trainer: Trainer) -> None:
        """Meet the other ranks of `trainer`, if it has any."""
        strategy: Any = trainer.strategy
        if trainer.world_size > 1 and isinstance(strategy.launcher, _SubprocessScriptLauncher):
            self._launcher = strategy.launcher
            environment = strategy.cluster_environment
            self._others_started = environment.creates_processes_externally
            # Slurm's tasks have met by now, unless they are too few or too many, which is refused.
            if self._store is None and not isinstance(environment, SLURMEnvironment):
                self._connect(environment)

    def start_others(self) -> None:
        """Start this machine's other ranks, unless Slurm or torchrun has.

        Left to Lightning, they would get an observer that kills rank 0 before it has recorded why.
        """
        if not self._others_started:
            self._others_started = True
            self._launcher._call_children_scripts()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        if isinstance(exception, Exception):  # now, since Lightning's teardown may hang
            self._post(exception)

    def root_cause(self, error: Exception) -> Exception:
        """`error`, unless it only says that the connection to another rank has broken."""
        is_broken = isinstance(error, DistError) or "gloo/transport" in str(error)
        if self._store is None or not is_broken or "imed out" in str(error):
            return error
        time.sleep(POLL_SECONDS)  # for a child's exit code to be there
        return EartuneError(self._dead_child() or f"Another rank {DIED}")

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if self._store is None:
            return
        try:
            if isinstance(error, Exception):
                self._post(error)
            self._has_left.set()
            self._leave(failed=isinstance(error, Exception))
        except DistError:
            self._outlive_rank_zero()

    def _connect(self, environment: ClusterEnvironment) -> None:
        self.rank, self._ranks = environment.global_rank(), environment.world_size()
        # The store that torch is about to open at this address anyway; torchrun hosts its own.
        store = TCPStore(
            environment.main_address,
            environment.main_port,
            is_master=self.rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True",
            timeout=timedelta(seconds=CONNECT_SECONDS),
            wait_for_workers=False,
            multi_tenant=True,
        )
        store.set_timeout(timedelta(seconds=SILENCE_SECONDS))
        self._store = PrefixStore(f"eartune{os.environ.get('TORCHELASTIC_RESTART_COUNT')}", store)
        threading.Thread(target=self._watch, daemon=True).start()

    def _post(self, error: Exception) -> None:
        """Tell the other ranks, unless one of them has failed first."""
        if self._store is not None and not self._has_failed.is_set():
            self._has_failed.set()
            failure = Failure.of(cause := self.root_cause(error))
            if cause is error:
                failure = replace(failure, reason=f"Rank {self.rank}: {failure.reason}")
            with suppress(DistError):
                self._store.compare_set("failure", "", json.dumps(asdict(failure)))

    def _watch(self) -> None:
        polls, failure = 0, None
        try:
            while failure is None:
                if self._has_left.wait(POLL_SECONDS):
                    return
                polls += 1
                self._store.set(f"heartbeat/{self.rank}", str(polls))
                failure = self._find_failure(polls)
            if self._main_thread_takes_over():
                return
            if self.rank == 0:
                self._report(failure)
            self._leave(failed=True)
        except DistError:
            if self._main_thread_takes_over():
                return
            self._outlive_rank_zero()
        exit_at_once(failure.exit_code if failure else 1)

    def _main_thread_takes_over(self) -> bool:
        return self._has_left.wait(GRACE_SECONDS) or (
            self._has_failed.is_set() and self._has_left.wait(PATIENCE_SECONDS)
        )

    def _find_failure(self, polls: int) -> Failure | None:
        if self.rank == 0 and (death := self._dead_child() or self._silent_rank(polls)):
            self._store.compare_set("failure", "", json.dumps(asdict(Failure(death))))
        posted = self._read("failure")
        return Failure(**json.loads(posted)) if posted else None

    def _dead_child(self) -> str | None:
        for rank, child in enumerate(getattr(self._launcher, "procs", ()), start=1):
            if code := child.poll():
                how = signal.Signals(-code).name if code < 0 else f"exit code {code}"
                return f"Rank {self.rank + rank} ({how}) {DIED}"
        return None

    def _silent_rank(self, polls: int) -> str | None:
        # Counted in polls, so that a job which Slurm suspends as a whole is not taken for dead.
        for rank in range(1, self._ranks):
            heartbeat = self._read(f"heartbeat/{rank}")
            last, since = self._heartbeats.get(rank, (b"", polls))
            if heartbeat != last or heartbeat in (b"", LEFT):
                self._heartbeats[rank] = heartbeat, polls
            elif (polls - since) * POLL_SECONDS > SILENCE_SECONDS:
                return f"Rank {rank} {DIED}"
        return None

    def _leave(self, *, failed: bool) -> None:
        """Rank 0 hosts the store, so it goes last; but none goes before a failure is on record."""
        if self.rank:
            if failed:
                _wait_until(lambda: bool(self._read("recorded")))
            self._store.set(f"heartbeat/{self.rank}", LEFT)
        elif self._others_started:
            if failed:
                self._store.set("recorded", "yes")
            one_is_dead = DIED.encode() in self._read("failure")
            others = [f"heartbeat/{rank}" for rank in range(1, self._ranks)]
            _wait_until(lambda: sum(self._read(key) != LEFT for key in others) <= one_is_dead)

    def _outlive_rank_zero(self) -> None:
        if self.rank == 1:
            self._report(Failure(f"Rank 0 {DIED}"))

    def _report(self, failure: Failure) -> None:
        self._record(failure)
        is_advice = failure.exit_code == USER_ERROR_EXIT_CODE
        log.error(failure.reason if is_advice else f"{failure.details}{failure.reason}")

    def _read(self, key: str) -> bytes:
        return bytes(self._store.get(key)) if self._store.check([key]) else b""


def exit_at_once(exit_code: int) -> NoReturn:
    """Exit without Python's clean-up, which would wait on a collective that never completes."""
    with suppress(OSError):
        Console().show_cursor()  # the live display hides it
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(exit_code)


def _wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition() and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS / 10)
