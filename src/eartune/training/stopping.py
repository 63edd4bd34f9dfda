"""When to validate and when to stop, as functions of numbers alone. They need no torch."""

import math
from dataclasses import dataclass

from eartune.errors import EartuneError

# Logged rates may have passed through float32; a gain of exactly min_delta must not look larger.
ROUNDING_TOLERANCE = 1e-7


@dataclass
class StoppingRule:
    """`best` is the rate at the last improvement, so small gains can add up to `min_delta`."""

    patience: int
    min_delta: float
    best: float = math.inf
    misses: int = 0

    @property
    def exhausted(self) -> bool:
        return self.misses >= self.patience

    def observe(self, rate: float, *, warming_up: bool = False) -> bool:
        """Returns whether `rate` is an improvement. NaN never is."""
        improved = rate < self.best - self.min_delta - ROUNDING_TOLERANCE
        if improved:
            self.best, self.misses = rate, 0
        elif not warming_up:
            self.misses += 1
        return improved


@dataclass(frozen=True)
class ValidationSchedule:
    max_interval: int = 5
    decay: float = -0.025
    min_earlystop_patience: int = 3
    min_lrschedule_patience: int = 2

    def __post_init__(self) -> None:
        if not isinstance(self.decay, int | float) or not self.decay <= 0:
            raise EartuneError(
                f"The adaptive schedule's decay={self.decay} must be 0 or negative, such as -0.025."
            )
        for name in ("max_interval", "min_earlystop_patience", "min_lrschedule_patience"):
            value = getattr(self, name)
            if not isinstance(value, int) or value < 1:
                raise EartuneError(
                    f"The adaptive schedule's {name}={value} must be a whole number, 1 or more."
                )

    def interval(self, batches_per_epoch: int, max_epochs: int | None) -> int:
        """Epochs from one validation to the next."""
        shrinking = math.exp(self.decay * batches_per_epoch)
        return max(round(shrinking * self._longest(max_epochs)), 1)

    def stopping_patience(self, patience: int, interval: int) -> int:
        return max(int(patience / interval), self.min_earlystop_patience)

    def plateau_patience(self, patience: int, interval: int) -> int:
        # A plateau scheduler acts on the validation after its patience has run out.
        return max(int((patience + 1) / interval), self.min_lrschedule_patience) - 1

    def most_batches_spaced_out(self, max_epochs: int | None) -> int:
        """With more batches per epoch than this, the interval is 1."""
        longest = self._longest(max_epochs)
        return int(math.log(1.5 / longest) / self.decay) if longest > 1 and self.decay else 0

    def _longest(self, max_epochs: int | None) -> int:
        return self.max_interval if max_epochs is None else min(self.max_interval, max_epochs)


def planned_epochs(max_epochs: int | None, max_steps: int, steps_per_epoch: int) -> int | None:
    """The epochs that Lightning's limits allow, in which -1 means no limit. None: no end."""
    limits = [] if max_epochs in (None, -1) else [max_epochs]
    if max_steps != -1:
        limits.append(math.ceil(max_steps / steps_per_epoch))
    return min((limit for limit in limits if limit is not None), default=None)
