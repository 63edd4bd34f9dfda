"""What `TrainingEvents` calls, and what it passes to them."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from eartune.callbacks.monitoring import SettingError


@dataclass(frozen=True)
class EventContext:
    trainer: Trainer
    module: LightningModule
    step: int  # optimiser steps done
    epoch: int  # the current one, counted from 1
    stop: Callable[..., None]  # ends training after this step; takes an optional reason

    @property
    def metrics(self) -> dict[str, float]:
        """The latest value of everything logged."""
        return {name: float(value) for name, value in self.trainer.callback_metrics.items()}


class Handler:
    """A function, or an object with one of `methods`. It gets the context if it takes one."""

    def __init__(self, source: Any, methods: tuple[str, ...] = ("run", "anneal")) -> None:
        self.source = source
        function = next((getattr(source, m) for m in methods if hasattr(source, m)), source)
        if not callable(function):
            raise SettingError(
                f"{source!r} is not a function, nor an object with run() or anneal(). In YAML, "
                "name a function as {_target_: package.function, _partial_: true}."
            )
        self._function = function
        try:
            inspect.signature(function).bind(None)
            self._takes_context = True
        except TypeError:
            self._takes_context = False
        except ValueError:  # a built-in without a signature
            self._takes_context = True

    def __call__(self, context: EventContext) -> Any:
        return self._function(context) if self._takes_context else self._function()


@dataclass(frozen=True)
class Period:
    unit: str
    every: int

    @classmethod
    def of(cls, steps: Any, epochs: Any) -> "Period":
        if (steps is None) == (epochs is None):
            raise SettingError(f"Give exactly one of steps= and epochs=, not {steps=}, {epochs=}.")
        unit, every = ("epochs", epochs) if steps is None else ("steps", steps)
        if isinstance(every, bool) or not isinstance(every, int) or every < 1:
            raise SettingError(f"{unit}={every!r} must be a whole number, 1 or more.")
        return cls(unit, every)

    def is_due(self, unit: str, count: int) -> bool:
        return unit == self.unit and count % self.every == 0


class AveragePrinter:
    """The default log hook: each metric's mean since the last call."""

    def __init__(self) -> None:
        self._sums: dict[str, tuple[float, int]] = {}

    def add(self, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            total, count = self._sums.get(name, (0.0, 0))
            self._sums[name] = total + value, count + 1

    def run(self, context: EventContext) -> None:
        means = [f"{name} {total / count:.4g}" for name, (total, count) in self._sums.items()]
        self._sums = {}
        if context.trainer.is_global_zero:
            print(f"step {context.step}, averages: {', '.join(means) or 'nothing was logged'}")

    def state_dict(self) -> dict[str, tuple[float, int]]:
        return dict(self._sums)

    def load_state_dict(self, state_dict: Mapping[str, tuple[float, int]]) -> None:
        self._sums = dict(state_dict)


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
