"""Run `fit` so that, however it ends, the run folders say how."""

import errno
import signal
from collections.abc import Sequence

import torch

from eartune.callbacks.recorder import RunRecorder
from eartune.commands.assembly import Trajectory
from eartune.errors import EartuneError
from eartune.training.interruption import RunInterrupted, SignalWatch

OUT_OF_MEMORY_ADVICE = (
    "Out of memory. Lower data.batch_size or data.batch_seconds (raising "
    "trainer.accumulate_grad_batches keeps the step the same), lower data.eval_batch_size if it "
    "happened while scoring, or set model.gradient_checkpointing=true."
)


def fit(
    trajectory: Trajectory,
    checkpoint_path: str | None,
    recorders: Sequence[RunRecorder],
    signals: SignalWatch,
) -> None:
    trainer = trajectory.trainer
    with signals.installed():
        try:
            trainer.fit(
                trajectory.module,
                datamodule=trajectory.data,
                ckpt_path=checkpoint_path,
                weights_only=True,
            )
        except SystemExit as stop:
            # Lightning turns a second Ctrl-C into a plain exit.
            if not isinstance(stop, RunInterrupted) and not signals.received:
                raise
            interruption = (
                stop if isinstance(stop, RunInterrupted) else RunInterrupted(signal.SIGINT)
            )
            reason = f"It was interrupted by {interruption.signal.name}."
            for recorder in recorders:
                recorder.record_unfinished(trainer, "interrupted", reason)
            raise interruption from None
        except Exception as error:
            explained = explain(error)
            reason = str(explained) if explained else f"{type(error).__name__}: {error}"
            for recorder in recorders:
                recorder.record_unfinished(trainer, "failed", reason.partition("\n")[0])
            if explained is None or explained is error:
                raise
            raise explained from error


def explain(error: BaseException) -> EartuneError | None:
    """The error as advice, if it is one that a user can act on."""
    if isinstance(error, EartuneError):
        return error
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and "can't allocate memory" in str(error)
    ):
        return EartuneError(OUT_OF_MEMORY_ADVICE)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return EartuneError(
            f"The disk is full ({error.strerror}). The last checkpoint and adapters are intact: "
            "free some space, and run the same command into the same folder."
        )
    return None
