"""However a training ends, its run folders say how."""

import errno
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch

from eartune.config import RunRequest
from eartune.errors import USER_ERROR_EXIT_CODE, EartuneError
from eartune.fit.interruption import RunInterrupted
from eartune.fit.recorder import RunRecorder
from eartune.runs import Summary
from eartune.runs.folder import SWEEP_FILE, FolderInUseError

if TYPE_CHECKING:
    from eartune.fit.ranks import RankWatch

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


class FailureRecord:
    """Writes an interruption or a failure into the folders of `runs`.

    Until it is given `recorders`, the runs have not started, and a folder that holds an earlier
    start keeps its summary: a refusal changes nothing.
    """

    def __init__(self, runs: Sequence[RunRequest]) -> None:
        self.runs = runs
        self.recorders: Sequence[RunRecorder] = ()

    @contextmanager
    def recording(self, ranks: "RankWatch") -> Iterator[None]:
        """Record what ends the block, and turn it into advice where there is some."""
        try:
            yield
        except RunInterrupted as interruption:
            reason = f"It was interrupted by {interruption.signal.name}."
            for recorder in self.recorders:
                recorder.record_unfinished("interrupted", reason)
            raise
        except Exception as error:
            cause = ranks.root_cause(error)
            if ranks.rank == 0 and not isinstance(cause, FolderInUseError):
                failure = Failure.of(cause)
                self.write(failure)
                for recorder in self.recorders:
                    recorder.record_unfinished("failed", failure.reason)
            if (advice := explain(cause)) and advice is not error:
                raise advice from error
            raise

    def write(self, failure: Failure) -> None:
        """Touch only files, so that another thread or rank can call it."""
        line = f"{time.strftime('%Y-%m-%d %H:%M:%S')} ERROR {failure.reason}\n{failure.details}"
        for request in self.runs:
            folder = request.folder
            with suppress(OSError, EartuneError):  # it must not hide the failure itself
                is_refusal = failure.exit_code == USER_ERROR_EXIT_CODE and not self.recorders
                # A sweep points to its cells' logs, since their jobs' output may be far away.
                in_sweep = (folder.path.parent / SWEEP_FILE).exists()
                if is_refusal and folder.has_begun() and not in_sweep:
                    continue
                summary = folder.read_summary() or Summary()
                if not folder.has_begun():
                    folder.write_config(request.config, request.overrides)
                if not summary.is_at_rest and (self.recorders or not folder.has_begun()):
                    folder.write_summary(replace(summary, status="failed", reason=failure.reason))
            with suppress(OSError), folder.log_path.open("ab") as file:
                file.write(line.encode(errors="backslashreplace"))
