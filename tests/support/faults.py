"""Runs in processes of their own, and ways to make them die at a chosen moment."""

import multiprocessing
import os
import signal
import time
from pathlib import Path

from lightning.pytorch import Callback

from eartune.commands.cli import main

# Children fork from a server that has done the imports, so each starts in a moment.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["eartune.fit.run", "eartune.sweeps.grid", __name__])
FAULT_CALLBACK = f"+callbacks.fault._target_={__name__}.Fault"


def start(arguments, fault=None):
    process = _PROCESSES.Process(target=_train, args=(arguments, fault, dict(os.environ)))
    process.start()
    return process


def exit_code(arguments, fault=None):
    """`fault` is (a function's dotted name, which call of it, a signal's name)."""
    process = start(arguments, fault)
    process.join(timeout=180)
    if process.exitcode is None:
        process.kill()
        raise TimeoutError("the run hung")
    return process.exitcode


def _train(arguments, fault, environment):
    os.environ.update(environment)
    multiprocessing.set_start_method("fork", force=True)  # loader workers, as a user's run has them
    if fault:
        signal_at(*fault)
    raise SystemExit(main(["train", *arguments]))


def signal_at(dotted_name, call_number, signal_name, monkeypatch=None):
    """Make this process send itself the signal as that call begins."""
    from hydra.utils import get_object

    owner_name, _, name = dotted_name.rpartition(".")
    owner = get_object(owner_name)
    original, calls = getattr(owner, name), []

    def signalling(*arguments, **options):
        calls.append(None)
        if len(calls) == call_number:
            os.kill(os.getpid(), signal.Signals[signal_name])
        return original(*arguments, **options)

    (monkeypatch.setattr if monkeypatch else setattr)(owner, name, signalling)


class Fault(Callback):
    """For runs that aren't our own children. While a file named by $FAULT_FILE exists, the last
    rank removes it at `step` and sends itself SIGTERM."""

    def __init__(self, step=6):
        self.step = step

    def on_train_batch_end(self, trainer, *_):
        trigger = Path(os.environ.get("FAULT_FILE", "/nonexistent"))
        is_last_rank = trainer.global_rank == trainer.world_size - 1
        if is_last_rank and trainer.global_step == self.step and trigger.exists():
            trigger.unlink()
            os.kill(os.getpid(), signal.SIGTERM)


class StandStill(Callback):
    """Keeps its run alive until the test kills it."""

    def on_train_epoch_start(self, *_):
        time.sleep(120)


class AwaitPreemption(Callback):
    """On a Slurm job's first attempt, stands still at `step` until a signal has come."""

    def __init__(self, step=6):
        self.step = step

    def on_train_batch_end(self, trainer, *_):
        first_attempt = "SLURM_JOB_ID" in os.environ and "SLURM_RESTART_COUNT" not in os.environ
        if first_attempt and trainer.global_step == self.step:
            Path(trainer.default_root_dir, "waiting").write_text(os.environ["SLURM_JOB_ID"])
            while not trainer.callbacks[-1].signals.received:
                time.sleep(0.1)
