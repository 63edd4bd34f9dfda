"""`eartune train`, which is also `python train.py`. Torch is imported once the config is good."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path

import hydra
from omegaconf import DictConfig, OmegaConf

from eartune.commands.messages import show_messages
from eartune.commands.mistyped_keys import key_probably_meant
from eartune.demo import DEMO_CORPUS

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the configs inside the package; a checkout has them at its top.
CONFIG_FOLDER = next(
    folder
    for folder in (_PACKAGE / "configs", _PACKAGE.parents[1] / "configs")
    if (folder / "train.yaml").exists()
)

OmegaConf.register_new_resolver("demo_corpus", lambda: str(DEMO_CORPUS), replace=True)
OmegaConf.register_new_resolver(
    "gpus_for", lambda accelerator, devices: None if accelerator == "cpu" else devices, replace=True
)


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
