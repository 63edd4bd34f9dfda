"""One Hydra job: what it prints at the end, and how it exits."""

import logging
import math
import shlex
import signal
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from lightning.pytorch import Trainer
from omegaconf import DictConfig

from eartune.commands.assembly import build_trainer
from eartune.commands.fitting import explain
from eartune.commands.messages import quieten_libraries, show_messages
from eartune.commands.run_report import print_report
from eartune.commands.shared_run import train_shared
from eartune.commands.single_run import train_run
from eartune.config import Composer, RunRequest
from eartune.errors import USER_ERROR_EXIT_CODE, EartuneError
from eartune.runs import RunFolder, Summary
from eartune.runs.command_line import path_override, short_path, train_command, typed_arguments
from eartune.runs.folder import FolderInUseError
from eartune.sweeps.groups import read_group
from eartune.sweeps.preflight import refuse_ddp_in_one_process
from eartune.training.interruption import RunInterrupted, SignalWatch

log = logging.getLogger(__name__)


def run_job(config: DictConfig, started_at: float) -> float:
    """Returns the best validation rate, for a sweeper to minimise; infinity if there is none."""
    hydra_config = HydraConfig.get()
    in_sweep = hydra_config.mode == RunMode.MULTIRUN
    folder = RunFolder(hydra_config.runtime.output_dir)
    show_messages()
    quieten_libraries()
    signals, trainer = SignalWatch(), None
    cells = read_group(folder.path)
    requests = [RunRequest(RunFolder(path), cell.config, cell.overrides) for path, cell in cells]
    try:
        composer = Composer(GlobalHydra.instance().config_loader(), hydra_config.job.config_name)
        overrides = list(hydra_config.overrides.task)
        requests = requests or [composer.request(folder.path, config, overrides)]
        request = requests[0]
        if in_sweep:
            refuse_ddp_in_one_process(hydra_config, request.config)
        trainer = build_trainer(request.config, folder.path)
        show_messages(errors_only=not trainer.is_global_zero)
        if cells:
            train_shared(folder, requests, trainer, signals, started_at)
            return math.inf
        summary = train_run(request, trainer, signals, started_at)
    except RunInterrupted as interruption:
        if trainer and not trainer.is_global_zero:
            raise SystemExit(0) from None  # on any other code Lightning kills rank 0 mid-save
        command = train_command(_arguments_to_continue(hydra_config, folder.path))
        log.info(f"Interrupted by {interruption.signal.name}. To go on from here:\n  {command}")
        signals.hand_over(interruption)
        raise
    except Exception as error:
        advice = explain(error)
        if trainer and not trainer.is_global_zero:
            return _leave_failure_to_rank_zero(trainer, advice, error)
        if not isinstance(error, FolderInUseError):
            for failed in requests:
                _record_failure_to_start(failed, advice or error)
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


def _arguments_to_continue(hydra_config: Any, run_path: Path) -> list[str]:
    """The user's own, with the folder pinned, since its default name is the time of day."""
    key, folder = "hydra.run.dir", run_path
    if hydra_config.mode == RunMode.MULTIRUN:
        key, folder = "hydra.sweep.dir", Path(hydra_config.sweep.dir).resolve()
    return [*typed_arguments(without=key), path_override(key, short_path(folder))]


def _next_commands(request: RunRequest) -> list[str]:
    run = shlex.quote(short_path(request.folder.path))
    return [
        f"eartune transcribe {run} AUDIO",
        f"eartune export {run} exported",
        f"eartune compare {run} --html report.html",
    ]


def _record_failure_to_start(request: RunRequest, error: Exception) -> None:
    """A folder that holds a run keeps its own summary: refusing to resume changes nothing."""
    folder = request.folder
    with suppress(OSError, EartuneError):
        if not folder.has_begun():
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
