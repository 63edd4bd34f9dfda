"""`eartune train`, which is also `python train.py`. Torch is imported only once the config is good."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path

import hydra
from omegaconf import DictConfig, OmegaConf

from eartune.demo import DEMO_CORPUS

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the configs inside the package; a checkout has them at its top.
CONFIG_FOLDER = next(
    folder
    for folder in (_PACKAGE / "configs", _PACKAGE.parents[1] / "configs")
    if (folder / "train.yaml").exists()
)

OmegaConf.register_new_resolver("demo_corpus", lambda: str(DEMO_CORPUS), replace=True)


def main(arguments: Sequence[str]) -> int:
    command_line = sys.argv

    def task(config: DictConfig) -> float:
        started_at = time.perf_counter()
        sys.argv = command_line  # Lightning starts DDP's other ranks with it
        from eartune.commands.job import run_job

        return run_job(config, started_at)

    sys.argv = [command_line[0], *arguments]
    try:
        hydra.main(str(CONFIG_FOLDER), "train", version_base="1.3")(task)()
    finally:
        sys.argv = command_line
    return 0
