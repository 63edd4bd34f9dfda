"""When to stop, as a function of the validation rates alone."""

import math
from dataclasses import dataclass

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
