"""What is checked or fetched before any job starts."""

import logging
from collections.abc import Iterable
from typing import Any

from eartune.config import device_count
from eartune.errors import USER_ERROR_EXIT_CODE, EartuneError
from eartune.runs.command_line import train_command, typed_arguments
from eartune.runs.settings import Config

log = logging.getLogger(__name__)


def refuse_ddp_in_one_process(hydra_config: Any, config: Config) -> None:
    """Under the basic launcher, each new rank would start the whole sweep again."""
    if hydra_config.launcher["_target_"].endswith(".BasicLauncher") and device_count(config) > 1:
        command = train_command(
            [*typed_arguments(without="hydra/launcher"), "hydra/launcher=local"]
        )
        log.error(
            "A sweep over runs on several devices needs a process for each run. Use "
            f"hydra/launcher=slurm, or on this machine:\n  {command}"
        )
        raise SystemExit(USER_ERROR_EXIT_CODE)  # an exception would fail only this one job


def fetch_models(configs: Iterable[Config]) -> None:
    """Once, here: compute nodes are often offline, and parallel jobs would each download."""
    from eartune.recognizers.pretrained import fetch_model

    wanted = {(config["model"]["name"], config["model"].get("revision")) for config in configs}
    for name, revision in wanted:
        try:
            fetch_model(name, revision)
        except EartuneError as error:
            log.warning(error)  # its cells fail and say so; the others go on
