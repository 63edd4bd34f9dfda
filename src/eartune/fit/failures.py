"""A failure as a run folder records it, and as advice where the user can act on it."""

import errno
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass, replace

import torch

from eartune.errors import USER_ERROR_EXIT_CODE, EartuneError
from eartune.runs import Summary
from eartune.runs.folder import SWEEP_FILE
from eartune.runs.request import Run

OUT_OF_MEMORY_ADVICE = (
    "Out of memory. Lower data.batch_size or data.batch_seconds (raising "
    "trainer.accumulate_grad_batches keeps the step the same), lower data.eval_batch_size if it "
    "happened while scoring, or set model.gradient_checkpointing=true."
)


@dataclass(frozen=True)
class Failure:
    reason: str  # one line, for the summary
    details: str = ""  # a traceback, for the log
    exit_code: int = 1

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        advice = explain(error)
        reason = str(advice) if advice else f"{type(error).__name__}: {error}"
        says_it_all = advice is error and not error.__cause__ and "\n" not in reason
        return cls(
            reason.partition("\n")[0],
            "" if says_it_all else "".join(traceback.format_exception(error)),
            USER_ERROR_EXIT_CODE if advice else 1,
        )

    def write(self, run: Run, *, has_started: bool) -> None:
        """Put it into a run's folder. This touches only files, so any thread or rank can call it.

        Before this start has begun to train, a folder that holds an earlier one keeps its summary.
        """
        folder = run.folder
        with suppress(OSError, EartuneError):  # it must not hide the failure itself
            is_refusal = self.exit_code == USER_ERROR_EXIT_CODE and not has_started
            # A sweep points to its cells' logs, since their jobs' output may be far away.
            in_sweep = (folder.path.parent / SWEEP_FILE).exists()
            if is_refusal and folder.has_begun() and not in_sweep:
                return
            summary = folder.read_summary() or Summary()
            if not folder.has_begun():
                folder.write_config(run.config, run.overrides)
            if not summary.is_at_rest and (has_started or not folder.has_begun()):
                folder.write_summary(replace(summary, status="failed", reason=self.reason))
        line = f"{time.strftime('%Y-%m-%d %H:%M:%S')} ERROR {self.reason}\n{self.details}"
        with suppress(OSError), folder.log_path.open("ab") as file:
            file.write(line.encode(errors="backslashreplace"))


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
    if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return EartuneError(
            f"{error.filename or 'A file'} can't be used ({error.strerror}). Change its "
            "permissions, or give another folder."
        )
    return None
