"""A setting that shrinks or grows geometrically as training goes on."""

import math
from dataclasses import dataclass, field

from eartune.callbacks.monitoring import SettingError


@dataclass(eq=False)
class AnnealedValue:
    """`start`, times `ratio` at each `anneal()`, held between `floor` and `cap`.

    `TrainingEvents` logs it as `anneal/<name>` and checkpoints it. With a `target`, it also keeps
    the LightningModule's attribute of that name equal to it.
    """

    start: float
    ratio: float
    floor: float | None = None
    cap: float | None = None
    target: str | None = None
    name: str | None = None
    anneals: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        if not self.ratio > 0:
            raise SettingError(f"AnnealedValue: ratio={self.ratio} must be above 0.")
        if self.floor is not None and self.cap is not None and self.floor > self.cap:
            raise SettingError(f"AnnealedValue: floor={self.floor} is above cap={self.cap}.")

    @property
    def value(self) -> float:
        try:
            value = self.start * float(self.ratio) ** self.anneals
        except OverflowError:
            value = math.copysign(math.inf, self.start) if self.start else 0.0
        if self.floor is not None:
            value = max(value, self.floor)
        return value if self.cap is None else min(value, self.cap)

    def anneal(self) -> None:
        self.anneals += 1

    def state_dict(self) -> dict[str, int]:
        return {"anneals": self.anneals}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self.anneals = state_dict["anneals"]
