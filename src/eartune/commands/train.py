"""`eartune train`, which is also `python train.py`: what a training prints, and how it exits."""

import gc
import importlib
import logging
import math
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig

from eartune.commands.run_report import print_report
from eartune.config.composing import CONFIG_FOLDER, Composer, key_probably_meant
from eartune.config.overrides import (
    override_key,
    path_override,
    quote_paths,
    train_command,
    typed_arguments,
)
from eartune.console import short_path, showing_messages
from eartune.errors import USER_ERROR_EXIT_CODE, EartuneError, exiting_on_user_error
from eartune.fit.slurm_job import wait_out_preemption
from eartune.runs import Summary
from eartune.runs.outputs import check_writable
from eartune.runs.privacy import without_api_key_overrides
from eartune.runs.request import JOB_KEY, Training

log = logging.getLogger(__name__)

SLURM_LAUNCHER = "hydra_plugins.eartune_plugins.launchers.SlurmLauncher"

Train = Callable[[Training], Sequence[Summary]]


class FolderCheck(Callback):
    """Refuses an output folder that can't be written, before Hydra fails to make it."""

    def on_run_start(self, config: DictConfig, **_: Any) -> None:
        with exiting_on_user_error():
            check_writable(f"hydra.run.dir={config.hydra.run.dir}", str(config.hydra.run.dir))

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        with exiting_on_user_error():
            check_writable(f"hydra.sweep.dir={config.hydra.sweep.dir}", str(config.hydra.sweep.dir))


def _train(training: Training) -> Sequence[Summary]:
    from eartune.fit import recipe  # late, so that a mistyped override needs no torch

    return recipe.train(training)


def main(arguments: Sequence[str], train: Train = _train) -> int:
    """Let Hydra read `arguments`, and call `train` for the run or for each training of a sweep."""
    arguments = without_api_key_overrides(arguments)
    subcommand = ["train"] if sys.argv[1:2] == ["train"] else []
    command_line = [sys.argv[0], *subcommand, *arguments]

    def task(config: DictConfig) -> float:
        sys.argv = command_line  # Lightning starts DDP's other ranks with it
        with showing_messages():  # again, since a Slurm job starts here
            return _run_job(config, train)

    original, sys.argv = sys.argv, [sys.argv[0], *quote_paths(arguments)]
    try:
        with showing_messages():
            hydra.main(str(CONFIG_FOLDER), "train", version_base="1.3")(task)()
    except SystemExit as hydra_exit:
        if key := key_probably_meant(hydra_exit.__context__):
            print(f"\nDid you mean {key}?", file=sys.stderr)
        raise
    finally:
        sys.argv = original
    return 0


def _run_job(config: DictConfig, train: Train) -> float:
    """Returns what a sweeper minimises: infinity if the run has no best validation."""
    _import_libraries()
    from eartune.fit.trainer import quiet_training

    hydra_config = HydraConfig.get()
    in_sweep, path = hydra_config.mode == RunMode.MULTIRUN, Path(hydra_config.runtime.output_dir)
    composer = Composer(GlobalHydra.instance().config_loader(), str(hydra_config.job.config_name))
    try:
        training = composer.training(path, config, list(hydra_config.overrides.task))
        if in_sweep:
            from eartune.sweeps.plan import refuse_ddp_in_one_process

            refuse_ddp_in_one_process(hydra_config, training.config)
        with quiet_training():
            summaries = train(training)
    except SystemExit as stop:
        if received := getattr(stop, "signal", None):
            _after_interruption(received, _arguments_to_continue(hydra_config, path))
        raise
    except Exception as error:
        exit_code = _report_failure(error)
        if in_sweep and hydra_config.launcher["_target_"] != SLURM_LAUNCHER:
            return math.inf  # the other cells go on, in this process
        raise SystemExit(exit_code) from None
    if training.is_shared:
        return math.inf
    if _rank() == 0:
        print_report(summaries[0], path)
    return summaries[0].objective


def _import_libraries() -> None:
    """Keep the garbage collector off the objects that imports make, which all live to the end."""
    if "eartune.fit.recipe" not in sys.modules:
        gc.disable()
        importlib.import_module("eartune.fit.recipe")
        gc.freeze()
        gc.enable()


def _after_interruption(received: signal.Signals, arguments: Sequence[str]) -> None:
    if _rank() != 0:
        wait_out_preemption()  # some clusters end all tasks soon after the first
        raise SystemExit(0) from None  # on any other code a launcher may kill rank 0 mid-save
    log.info(f"Interrupted by {received.name}. To go on from here:\n  {train_command(arguments)}")
    # Now that all is saved, submitit's own handler for the time limit may requeue the job.
    handler = signal.getsignal(received)
    if received in (signal.SIGUSR1, signal.SIGUSR2) and callable(handler):
        handler(received, None)
    wait_out_preemption()


def _report_failure(error: Exception) -> int:
    """Print it and return the exit code; or, where other ranks may be waiting, exit at once."""
    import torch

    from eartune.fit.ranks import exit_at_once

    is_advice = isinstance(error, EartuneError)
    exit_code = USER_ERROR_EXIT_CODE if is_advice else 1
    # Rank 0 prints any rank's failure, so only a task with a log of its own says it again.
    if _rank() == 0 or "SLURM_PROCID" in os.environ:
        log.error(error if is_advice else traceback.format_exc())
    if torch.distributed.is_initialized():
        exit_at_once(exit_code)
    return exit_code


def _rank() -> int:
    from lightning.pytorch.utilities import rank_zero_only

    return int(rank_zero_only.rank)  # type: ignore[attr-defined]


def _arguments_to_continue(hydra_config: Any, run_path: Path) -> list[str]:
    """The user's own, with the folder pinned, since its default name is the time of day."""
    key, folder = "hydra.run.dir", run_path
    if hydra_config.mode == RunMode.MULTIRUN:
        key, folder = "hydra.sweep.dir", Path(hydra_config.sweep.dir).resolve()
    # A job's file is its sweep's, and would overrule any setting that the user adds.
    typed = [argument for argument in typed_arguments(key) if override_key(argument) != JOB_KEY]
    return [*typed, path_override(key, short_path(folder))]
