"""`metrics.jsonl` as a Lightning logger, so that it gets whatever anything logs."""

import math
from collections.abc import Mapping
from typing import Any

from lightning.pytorch import LightningModule
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from eartune.fit.stopwatch import Stopwatch
from eartune.runs import FORMAT, RunFolder
from eartune.training.loops import epoch_number


class MetricsFile(Logger):
    def __init__(self, folder: RunFolder, module: LightningModule, stopwatch: Stopwatch) -> None:
        self._folder = folder
        self._module = module
        self._stopwatch = stopwatch

    @property
    def name(self) -> str:
        return "metrics"

    @property
    def version(self) -> int:
        return FORMAT

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """They are in `.hydra/config.yaml`."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        line = {
            "step": self._module.global_step,
            "epoch": epoch_number(self._module.trainer),
            "seconds": self._stopwatch.seconds()["total"],
        }
        # JSON has no NaN or infinity.
        values = {
            name: float(value) if math.isfinite(value) else None
            for name, value in sorted(metrics.items())
            if name not in line
        }
        self._folder.append_metrics({**line, **values})
