"""Finding the tensors that the lean pass computes with, in transformers' and PEFT's modules.

They are looked up again for each pass, so any change to the model takes effect at once.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor, nn
from transformers.models.whisper import modeling_whisper as stock

from eartune.recognizers.cpu_speed import OneDnnLinear

# The tensors of the projections that read one input, and so become one product.
# None stands for zeros: Whisper's keys have no bias, and an adapter may skip a projection.
Parts = list[Tensor | None]


class NotCovered(Exception):
    """The lean pass would not compute what these modules do. The message says why."""


@dataclass
class StackWeights:
    """The encoder's or the decoder's layers and last norm, each list in the order of use.

    The decoder's last product gives the keys and then the values of all its attention to audio.
    """

    layers: int
    heads: int
    epsilon: float
    norms: list[Tensor] = field(default_factory=list)  # each one's weight, and then its bias
    weights: list[Parts] = field(default_factory=list)
    biases: list[Parts] = field(default_factory=list)
    downs: list[Parts] = field(default_factory=list)  # LoRA's A
    ups: list[Parts] = field(default_factory=list)  # LoRA's B
    scale: float = 1.0

    @property
    def frozen(self) -> list[Tensor]:
        return [*self.norms, *_present(self.weights), *_present(self.biases)]

    @property
    def factors(self) -> list[Tensor]:
        return [*_present(self.downs), *_present(self.ups)]

    def with_factors(self, substitute: Callable[[Tensor], Tensor]) -> "StackWeights":
        downs, ups = (
            [[None if part is None else substitute(part) for part in parts] for parts in factors]
            for factors in (self.downs, self.ups)
        )
        return replace(self, downs=downs, ups=ups)


def read_stack(stack: Any) -> StackWeights:
    """The weights of an encoder or a decoder.

    Raises:
        NotCovered: If it has anything but frozen layers and one plain LoRA.
    """
    return _Reader(stack).read()


class _Reader:
    """It reads modules' dictionaries, since their attributes are several times slower to get."""

    def __init__(self, stack: Any) -> None:
        self._stack, self._shapes = stack, set[tuple[int, float]]()
        heads = stack.layers[0].self_attn.num_heads
        self._found = StackWeights(len(stack.layers), heads, stack.layer_norm.eps)

    def read(self) -> StackWeights:
        stack, found = self._stack, self._found
        _parts_of(stack, stock.WhisperEncoder, stock.WhisperDecoder)
        if stack.config.activation_function != "gelu":
            raise NotCovered(f"its activation is {stack.config.activation_function}")
        if stack.training and (stack.gradient_checkpointing or stack.dropout or stack.layerdrop):
            raise NotCovered("it has gradient checkpointing, dropout or LayerDrop")
        to_audio = [each for layer in stack.layers for each in self._add_layer(layer)]
        if to_audio:
            self._add_product(*to_audio[::2], *to_audio[1::2])
        self._add_norm(stack.layer_norm)
        if torch.is_grad_enabled() and any(each.requires_grad for each in found.frozen):
            raise NotCovered("its own weights are trained")
        if len(self._shapes) > 1:
            raise NotCovered("its adapters differ in rank or scale")
        if self._shapes:
            ((_, found.scale),) = self._shapes
        return found

    def _add_layer(self, layer: Any) -> list[Any]:
        """Returns its projections of the audio to keys and values, if it is a decoder's."""
        parts = _parts_of(layer, stock.WhisperEncoderLayer, stock.WhisperDecoderLayer)
        if layer.training and (
            layer.dropout or layer.activation_dropout or parts["self_attn"].dropout
        ):
            raise NotCovered("it has dropout")
        _parts_of(parts["activation_fn"], type(parts["activation_fn"]))
        own, to_audio = _parts_of(parts["self_attn"], stock.WhisperAttention), []
        self._add_norm(parts["self_attn_layer_norm"])
        self._add_product(own["q_proj"], own["k_proj"], own["v_proj"])
        self._add_product(own["out_proj"])
        if "encoder_attn" in parts:
            cross = _parts_of(parts["encoder_attn"], stock.WhisperAttention)
            self._add_norm(parts["encoder_attn_layer_norm"])
            self._add_product(cross["q_proj"])
            self._add_product(cross["out_proj"])
            to_audio = [cross["k_proj"], cross["v_proj"]]
        self._add_norm(parts["final_layer_norm"])
        self._add_product(parts["fc1"])
        self._add_product(parts["fc2"])
        return to_audio

    def _add_norm(self, norm: Any) -> None:
        _parts_of(norm, nn.LayerNorm)
        self._found.norms += norm._parameters["weight"], norm._parameters["bias"]

    def _add_product(self, *projections: Any) -> None:
        found = self._found
        by_kind = zip(*map(self._tensors_of, projections), strict=True)
        lists = found.weights, found.biases, found.downs, found.ups
        for kind, parts in zip(lists, by_kind, strict=True):
            kind.append(list(parts))

    def _tensors_of(self, projection: Any) -> tuple[Tensor | None, ...]:
        """Its weight, its bias, and its adapter's two factors."""
        down = up = None
        if type(projection) is lora.Linear:
            parts = _parts_of(projection, lora.Linear)
            if projection.merged and projection.disable_adapters:
                raise NotCovered("its adapter has to be unmerged")
            if not (projection.merged or projection.disable_adapters):
                down, up = self._factors_of(projection, parts)
            projection = parts["base_layer"]
        _parts_of(projection, nn.Linear, OneDnnLinear)
        return projection._parameters["weight"], projection._parameters["bias"], down, up

    def _factors_of(self, layer: Any, parts: dict[str, Any]) -> tuple[Tensor, Tensor]:
        name, *others = layer.active_adapters or [None]
        if others or name not in layer.scaling or layer.lora_variant or layer.lora_bias[name]:
            raise NotCovered("its adapter is not one plain LoRA")
        dropout = parts["lora_dropout"]._modules[name]
        _parts_of(dropout, nn.Identity, nn.Dropout)
        if dropout.training and vars(dropout).get("p"):
            raise NotCovered("its adapter has dropout")
        down, up = parts["lora_A"]._modules[name], parts["lora_B"]._modules[name]
        _parts_of(down, nn.Linear)
        _parts_of(up, nn.Linear)
        self._shapes.add((down.out_features, layer.scaling[name]))
        return down._parameters["weight"], up._parameters["weight"]


def _parts_of(module: Any, *known_types: type) -> dict[str, Any]:
    """A module's children, if calling it would do just what its known type does."""
    own = module.__dict__
    if type(module) not in known_types or "forward" in own:
        raise NotCovered(f"it has a {type(module).__name__} of its own")
    if (
        own["_forward_hooks"]
        or own["_forward_pre_hooks"]
        or own["_backward_hooks"]
        or own["_backward_pre_hooks"]
    ):
        raise NotCovered("it has hooks")
    children: dict[str, Any] = own["_modules"]
    return children


def _present(products: list[Parts]) -> Iterator[Tensor]:
    return (part for part in chain.from_iterable(products) if part is not None)
