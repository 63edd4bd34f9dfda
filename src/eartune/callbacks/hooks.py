"""What `TrainingEvents` calls, and what it passes."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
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
