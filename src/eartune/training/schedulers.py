"""Learning-rate schedules."""

import inspect
import logging
import math
from collections.abc import Callable
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from eartune.errors import EartuneError

log = logging.getLogger(__name__)


def make_scheduler(
    factory: Callable[..., LRScheduler], optimizer: Optimizer, total_steps: float
) -> LRScheduler:
    """Make a scheduler of torch's or transformers', telling it the run's length if it asks."""
    parameters, told = inspect.signature(factory).parameters, {}
    if "total_steps" in parameters:
        told["total_steps"] = total_steps
    if (steps := parameters.get("num_training_steps")) and steps.default in (steps.empty, None):
        if math.isinf(total_steps):
            raise EartuneError("This scheduler needs an end: set trainer.max_epochs or max_steps.")
        told["num_training_steps"] = total_steps
    if "optimizer" in parameters:  # transformers.get_scheduler takes it second
        return factory(optimizer=optimizer, **told)
    return factory(optimizer, **told)


class WarmupConstant(LambdaLR):
    """The rate is a function of the step and today's settings; only the step is restored."""

    def __init__(self, optimizer: Optimizer, warmup_steps: int = 5) -> None:
        self.warmup_steps = warmup_steps
        super().__init__(optimizer, self.factor)

    def factor(self, step: int) -> float:
        return min((step + 1) / max(self.warmup_steps, 1), 1.0)

    def state_dict(self) -> dict[str, Any]:
        return {"step": self.last_epoch}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.last_epoch = state_dict["step"]
        for group, rate in zip(self.optimizer.param_groups, self.base_lrs, strict=True):
            group["lr"] = rate * self.factor(self.last_epoch)


class WarmupCosine(WarmupConstant):
    def __init__(self, optimizer: Optimizer, total_steps: float, warmup_steps: int = 5) -> None:
        if math.isinf(total_steps):
            log.info("With no max_epochs or max_steps to aim at, the learning rate stays constant.")
        self.total_steps = max(total_steps, 1)
        super().__init__(optimizer, warmup_steps)

    def factor(self, step: int) -> float:
        progress = min(step / self.total_steps, 1.0)
        return super().factor(step) * (1 + math.cos(math.pi * progress)) / 2

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "total_steps": self.total_steps}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        old_rate = self.optimizer.param_groups[0]["lr"]
        super().load_state_dict(state_dict)
        if state_dict["total_steps"] != self.total_steps:
            log.warning(
                f"The cosine schedule now ends at step {self.total_steps}, not "
                f"{state_dict['total_steps']}: the learning rate goes from {old_rate:.2g} to "
                f"{self.optimizer.param_groups[0]['lr']:.2g} and follows the new curve. The result "
                "will differ from that of a run planned this long from the start."
            )


class Plateau(ReduceLROnPlateau):
    """Restores its progress but not its settings, so that a new patience takes effect."""

    def __init__(
        self, optimizer: Optimizer, factor: float = 0.5, patience: int = 0, **options: Any
    ) -> None:
        super().__init__(optimizer, factor=factor, patience=patience, **options)

    def state_dict(self) -> dict[str, Any]:
        progress = ("best", "num_bad_epochs", "cooldown_counter", "last_epoch")
        return {name: getattr(self, name) for name in progress}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)
