"""Runs in processes of their own, and ways to make them die at a chosen moment."""

import multiprocessing
import os
import signal
import time
from pathlib import Path

import torch
from lightning.pytorch import Callback

from eartune.commands.cli import main

# Children fork from a server that has done the imports, so each starts in a moment.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["eartune.fit.recipe", "eartune.sweeps.grid", __name__])
ERRORS = {"memory": torch.OutOfMemoryError("CUDA out of memory"), "bug": KeyError("planted")}


def start(arguments, fault=None, **environment):
    process = PROCESSES.Process(target=_train, args=(arguments, fault, os.environ | environment))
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


def fault(what, rank=0, step=3):
    """An override that makes a rank meet a signal, or one of `ERRORS`."""
    return f"+callbacks.fault={{_target_:{__name__}.Fault,what:{what},rank:{rank},step:{step}}}"


class Fault(Callback):
    """For runs that aren't our own children. It strikes once in a folder, and never if $SPARE is
    set, so that the same config also gives the resumed run and the undisturbed one."""

    def __init__(self, what, rank, step):
        self.what, self.rank, self.step = what, rank, step

    def on_train_batch_end(self, trainer, *_):
        struck = Path(trainer.default_root_dir, "struck")
        if trainer.global_step != self.step or "SPARE" in os.environ:
            return
        if trainer.global_rank == self.rank and not struck.exists():
            struck.touch()
            if self.what in ERRORS:
                raise ERRORS[self.what]
            os.kill(os.getpid(), signal.Signals[self.what])
        elif self.what in (*ERRORS, "SIGKILL"):
            time.sleep(600)  # as in an NCCL collective, which never hears that its peer has gone


class StandStill(Callback):
    """Keeps its run alive until the test kills it."""

    def on_train_epoch_start(self, *_):
        time.sleep(120)


class AwaitPreemption(Callback):
    """Stands still until a signal has come, on each attempt of a Slurm job at one of `steps`."""

    def __init__(self, steps):
        self.steps = dict(enumerate(steps))

    def on_train_batch_end(self, trainer, *_):
        attempt = int(os.environ.get("SLURM_RESTART_COUNT", 0))
        if trainer.global_step == self.steps.get(attempt):
            marker = Path(trainer.default_root_dir, f"waiting at {trainer.global_step}")
            marker.write_text(os.environ["SLURM_JOB_ID"])
            while not trainer.callbacks[-1].signals.received:
                time.sleep(0.1)
