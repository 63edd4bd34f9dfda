"""One Hydra job: what it prints at the end, and how it exits."""

import logging
import math
import shlex
import signal
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from lightning.pytorch import Trainer
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from eartune.commands.assembly import build_trainer
from eartune.commands.cli import USER_ERROR_EXIT_CODE
from eartune.commands.fitting import explain
from eartune.commands.messages import quieten_libraries, show_messages, train_command
from eartune.commands.run_parts import RunRequest
from eartune.commands.run_report import print_report, short_path
from eartune.commands.single_run import train_run
from eartune.errors import EartuneError
from eartune.runs import RunFolder, Summary
from eartune.runs.folder import FolderInUseError
from eartune.runs.overrides import path_override
from eartune.training.interruption import RunInterrupted, SignalWatch

log = logging.getLogger(__name__)


def run_job(config: DictConfig, started_at: float) -> float:
    """Returns the best validation rate, for a sweeper to minimise; infinity if there is none."""
    hydra_config = HydraConfig.get()
    in_sweep = hydra_config.mode == RunMode.MULTIRUN
    folder = RunFolder(hydra_config.runtime.output_dir)
    show_messages()
    quieten_libraries()
    signals, trainer, request = SignalWatch(), None, None
    try:
        request = RunRequest(folder, _resolved(config), list(hydra_config.overrides.task))
        trainer = build_trainer(request.config, folder.path)
        show_messages(errors_only=not trainer.is_global_zero)
        summary = train_run(request, trainer, signals, started_at)
    except RunInterrupted as interruption:
        if trainer and not trainer.is_global_zero:
            raise SystemExit(0) from None  # on any other code Lightning kills rank 0 mid-save
        log.info(f"Interrupted by {interruption.signal.name}. To go on from here:")
        log.info(f"  {train_command(_arguments_to_continue(hydra_config, folder.path))}")
        signals.hand_over(interruption)
        raise
    except Exception as error:
        advice = explain(error)
        if trainer and not trainer.is_global_zero:
            return _leave_failure_to_rank_zero(trainer, advice, error)
        if not isinstance(error, FolderInUseError):
            _record_failure_to_start(folder, request, advice or error)
        if advice is None and not in_sweep:
            _end_other_ranks(trainer)
            raise
        log.error(advice or traceback.format_exc())
        _end_other_ranks(trainer)
        if in_sweep:
            return math.inf  # the other cells go on
        raise SystemExit(USER_ERROR_EXIT_CODE) from None
    if trainer.is_global_zero:
        print_report(summary, folder.path, _next_commands(request))
    return math.inf if summary.best_rate is None else summary.best_rate


def _resolved(config: DictConfig) -> dict[str, Any]:
    try:
        return cast(
            dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        )
    except OmegaConfBaseException as error:
        raise EartuneError(f"{error.full_key}: {str(error).splitlines()[0]}") from error


def _arguments_to_continue(hydra_config: Any, run_path: Path) -> list[str]:
    kept = [o for o in hydra_config.overrides.task if not o.startswith("hydra.")]
    return [*kept, path_override("hydra.run.dir", short_path(run_path))]


def _next_commands(request: RunRequest) -> list[str]:
    return [f"eartune compare {shlex.quote(short_path(request.folder.path))} --html report.html"]


def _record_failure_to_start(
    folder: RunFolder, request: RunRequest | None, error: Exception
) -> None:
    """A folder that holds a run keeps its own summary: refusing to resume changes nothing."""
    with suppress(OSError, EartuneError):
        summary = folder.read_summary()
        if summary and (summary.schedule or summary.steps):
            return
        if request:
            folder.write_config(request.config, request.overrides)
        folder.write_summary(Summary(status="failed", reason=str(error).partition("\n")[0]))


def _leave_failure_to_rank_zero(
    trainer: Trainer, advice: EartuneError | None, error: Exception
) -> float:
    # Rank 0 meets the same failure, or loses its connection to this rank, and records it.
    if advice is not error:
        log.error(f"rank {trainer.global_rank}: {advice or traceback.format_exc()}")
    raise SystemExit(0)


def _end_other_ranks(trainer: Trainer | None) -> None:
    """They may be waiting for this one, for ever."""
    if trainer and trainer.strategy.launcher:
        trainer.strategy.launcher.kill(signal.SIGKILL)
