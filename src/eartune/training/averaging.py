"""A running average of the trainable weights, which is steadier than any one step's."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from eartune.errors import EartuneError


class MovingAverage:
    """An average whose memory grows with the run, so that it needs no tuning to the run's length.

    A LoRA's two factors are averaged apart, so the result is an adapter of the same rank.

    Args:
        power: Step `t` weighs about `t ** power`. At 0 all steps count alike; a higher power
            forgets the early ones sooner.
    """

    def __init__(self, power: float = 1.0) -> None:
        if isinstance(power, bool) or not isinstance(power, int | float) or not 0 <= power < 100:
            raise EartuneError(f"averaging.power={power} must be a number from 0 to below 100.")
        self.power = power
        self.weights: dict[str, Tensor] = {}
        self._parameters: dict[str, nn.Parameter] = {}  # a large model takes long to walk through

    @torch.no_grad()
    def update(self, module: nn.Module, step: int) -> None:
        """Take in the weights after `step`, which counts from 1."""
        self._parameters = self._parameters or dict(module.named_parameters())
        present = {name: p for name, p in self._parameters.items() if p.requires_grad}
        for name in present.keys() - self.weights.keys():
            self.weights[name] = present[name].detach().clone()
        share = (self.power + 1) / (step + self.power)
        torch._foreach_lerp_([self.weights[name] for name in present], [*present.values()], share)

    @contextmanager
    def swapped_into(self, module: nn.Module) -> Iterator[None]:
        """Give the module the average for a while, and then exactly its own weights again."""
        self._swap(module)
        try:
            yield
        finally:
            self._swap(module)

    def restore(self, weights: Mapping[str, Tensor], device: torch.device) -> None:
        self.weights = {name: tensor.to(device) for name, tensor in weights.items()}
        self._parameters = {}

    @torch.no_grad()
    def _swap(self, module: nn.Module) -> None:
        self._parameters = dict(module.named_parameters())
        for name in self._parameters.keys() & self.weights.keys():
            parameter = self._parameters[name]
            average, self.weights[name] = self.weights[name], parameter.detach().clone()
            parameter.copy_(average)
