"""A model's weights in the half type that it computes in, so that no pass has to cast them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from torch import nn

# A module, the name of one of its attributes, and what to put there.
Swap = tuple[nn.Module, str, nn.Module | nn.Parameter]


def hold_frozen_in(model: nn.Module, dtype: torch.dtype) -> None:
    """Convert the frozen linear layers for training under autocast.

    Otherwise each pass keeps a half copy of them for its backward pass. Norms and position
    embeddings stay in float32, and so does the residual stream.
    """
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            for parameter in (p for p in layer.parameters() if not p.requires_grad):
                parameter.data = parameter.data.to(dtype)
        if isinstance(layer, LoraLayer):
            layer.cast_input_dtype_enabled = False  # up to float32, for autocast to undo


def widen_trainable(model: nn.Module) -> None:
    """Return weights that have been unfrozen to float32, where small updates aren't lost."""
    for parameter in model.parameters():
        if parameter.requires_grad and parameter.dtype != torch.float32:
            parameter.data = parameter.data.float()


class MergedWeights:
    """A snapshot of a model for decoding: its adapter merged in, and every weight in `dtype`.

    It is swapped in beside the model's own weights, which never change, so scoring leaves no
    rounding behind in the training.
    """

    def __init__(self, model: nn.Module, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._converted: dict[nn.Parameter, nn.Parameter] = {}  # so that tied weights stay tied
        device = next(model.parameters()).device
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            self._swaps = list(self._swaps_in(model))

    def install(self) -> None:
        """Make the model compute with the snapshot from now on."""
        _swap(self._swaps)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Make the model compute with the snapshot for a while."""
        originals = _swap(self._swaps)
        try:
            yield
        finally:
            _swap(originals)

    def _swaps_in(self, module: nn.Module) -> Iterator[Swap]:
        # A batch norm's weights must be of the same type as its statistics.
        dtype = torch.float32 if hasattr(module, "running_mean") else self._dtype
        for name, parameter in module.named_parameters(recurse=False):
            if parameter not in self._converted:
                self._converted[parameter] = _frozen(
                    parameter.detach().to(dtype, copy=parameter.requires_grad)
                )
            yield module, name, self._converted[parameter]
        for name, child in module.named_children():
            if isinstance(child, LoraLayer):
                yield module, name, child.get_base_layer()
                yield from self._merge(child)
            else:
                yield from self._swaps_in(child)

    def _merge(self, layer: Any) -> list[Swap]:
        # From the rounded base weight, which is all that a GPU holds and all that training saw.
        base = layer.get_base_layer()
        copies: list[Swap] = [
            (base, name, _frozen(parameter.to(self._dtype, copy=True).float()))
            for name, parameter in base.named_parameters()
        ]
        originals = _swap(copies)
        try:
            layer.merge()
            return [(base, n, _frozen(p.to(self._dtype))) for n, p in base.named_parameters()]
        finally:
            layer.merged_adapters.clear()
            _swap(originals)


def _frozen(values: torch.Tensor) -> nn.Parameter:
    return nn.Parameter(values, requires_grad=False)


def _swap(swaps: list[Swap]) -> list[Swap]:
    """Returns the swaps that undo these."""
    originals = [(module, name, getattr(module, name)) for module, name, _ in swaps]
    for module, name, replacement in swaps:
        setattr(module, name, replacement)
    return originals
