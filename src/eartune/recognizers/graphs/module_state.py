"""What a graph holds fixed about the module that it was recorded from."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

from torch import nn

MAX_TRAINABLE_VALUES = 100_000_000  # graphs keep two more copies of the gradients


class ModuleState:
    """A snapshot of a module's settings, hooks and weights, to notice when any is replaced."""

    def __init__(self, module: nn.Module) -> None:
        self._layers = list(module.modules())
        self._weights = list(module.parameters())
        self.trainable = [weight for weight in self._weights if weight.requires_grad]
        # Live views: of each layer's attributes, and of those that hold more, such as its hooks.
        self._views: list[Any] = [vars(layer).values() for layer in self._layers]
        self._views += [
            value.values() if isinstance(value, dict) else value
            for layer in self._layers
            for name, value in vars(layer).items()
            if isinstance(value, dict | list) and "state_dict" not in name
        ]
        self._values, self._places = list(chain.from_iterable(self._views)), self._weight_places()
        self._has_hooks = any(
            m._forward_pre_hooks or m._forward_hooks or m._backward_pre_hooks or m._backward_hooks
            for m in self._layers
        )
        self._trainable_values = sum(weight.numel() for weight in self.trainable)

    def is_current(self) -> bool:
        values = list(chain.from_iterable(self._views))
        return (
            len(values) == len(self._values)
            and all(map(operator.is_, values, self._values))
            and self._weight_places() == self._places
        )

    def can_be_recorded(self) -> bool:
        return not self._has_hooks and 0 < self._trainable_values <= MAX_TRAINABLE_VALUES

    @contextmanager
    def stand_ins(self) -> Iterator[list[nn.Parameter]]:
        """Give the module other parameters for a while, on the trainable ones' own memory.

        The real ones have their gradients added on another stream, which would break a recording.
        """
        stand_ins = {weight: nn.Parameter(weight.detach()) for weight in self.trainable}
        owners = [
            (layer, name, weight)
            for layer in self._layers
            for name, weight in layer.named_parameters(recurse=False)
            if weight in stand_ins
        ]
        for layer, name, weight in owners:
            setattr(layer, name, stand_ins[weight])
        try:
            yield list(stand_ins.values())
        finally:
            for layer, name, weight in owners:
                setattr(layer, name, weight)

    def _weight_places(self) -> list[tuple[int, bool]]:
        return [(weight.data_ptr(), weight.requires_grad) for weight in self._weights]
