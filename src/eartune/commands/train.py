"""`eartune train`, which is also `python train.py`. Torch is imported once the config is good."""

import sys
import time
from collections.abc import Sequence

import hydra
from omegaconf import DictConfig

from eartune.commands.messages import show_messages
from eartune.commands.mistyped_keys import key_probably_meant
from eartune.config import CONFIG_FOLDER


def main(arguments: Sequence[str]) -> int:
    subcommand = ["train"] if sys.argv[1:2] == ["train"] else []
    command_line = [sys.argv[0], *subcommand, *arguments]

    def task(config: DictConfig) -> float:
        started_at = time.perf_counter()
        sys.argv = command_line  # Lightning starts DDP's other ranks with it
        from eartune.commands.job import run_job

        return run_job(config, started_at)

    show_messages()
    original, sys.argv = sys.argv, [sys.argv[0], *arguments]
    try:
        hydra.main(str(CONFIG_FOLDER), "train", version_base="1.3")(task)()
    except SystemExit as hydra_exit:
        if key := key_probably_meant(hydra_exit):
            print(f"\nDid you mean {key}?", file=sys.stderr)
        raise
    finally:
        sys.argv = original
    return 0
