"""A plateau scheduler for each cell of a shared training, which says when the cell must fork."""

import math
from dataclasses import replace
from typing import Any, cast

from lightning.pytorch import Trainer
from torch.optim import SGD

from eartune.config import build_partial
from eartune.runs.settings import Config
from eartune.training.schedulers import Plateau, make_scheduler


class CellPlateau:
    """The learning rates that a cell would have alone.

    Its scheduler is the very class that the cell's own run would use, on an optimiser that has
    the real one's rates and no weights.
    """

    def __init__(self, scheduler_node: Config) -> None:
        self._make_scheduler = build_partial("scheduler", scheduler_node)
        self._restored: dict[str, Any] | None = None

    def start(self, trainer: Trainer) -> None:
        """Call once the trainer has made its optimiser and scheduler."""
        (real,) = trainer.lr_scheduler_configs
        groups = trainer.optimizers[0].param_groups
        rates = self._restored["rates"] if self._restored else [group["lr"] for group in groups]
        self._optimizer = SGD([{"params": [], "lr": rate} for rate in rates])
        self._scheduler = cast(
            Plateau, make_scheduler(self._make_scheduler, self._optimizer, math.inf)
        )
        if trainer.lightning_module.direction_of(real.monitor) == "max":  # type: ignore[operator]
            self._scheduler.mode, self._scheduler.best = "max", -math.inf
        if self._restored:
            self._scheduler.load_state_dict(self._restored["scheduler"])
        self.config = replace(real, scheduler=self._scheduler)

    @property
    def rates(self) -> tuple[float, ...]:
        return tuple(group["lr"] for group in self._optimizer.param_groups)

    def observe_validation(self, trainer: Trainer) -> None:
        self._scheduler.step(float(trainer.callback_metrics[str(self.config.monitor)]))

    def install(self, trainer: Trainer) -> None:
        """Give the real optimiser and scheduler this cell's state."""
        for group, rate in zip(trainer.optimizers[0].param_groups, self.rates, strict=True):
            group["lr"] = rate
        trainer.lr_scheduler_configs[0].scheduler.load_state_dict(self._scheduler.state_dict())

    def state_dict(self) -> dict[str, Any]:
        return {"rates": list(self.rates), "scheduler": self._scheduler.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._restored = state_dict

    @staticmethod
    def state_in(checkpoint: dict[str, Any]) -> dict[str, Any]:
        """The same state, from the checkpoint of a cell that has left its training."""
        groups = checkpoint["optimizer_states"][0]["param_groups"]
        return {"rates": [g["lr"] for g in groups], "scheduler": checkpoint["lr_schedulers"][0]}
