"""Whisper's encoder and decoder as plain functions of tensors, in as few kernels as we can.

On short clips a fast GPU waits for Python to launch each kernel, so their number sets its speed.
A CPU gains too: clips of every length lie end to end as the rows of one matrix, and only attention
takes them apart. A *group* is a tensor of clips that are equally wide. No value is read back.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from eartune.recognizers.cpu_speed import attend, project
from eartune.recognizers.whisper.padding import Padding
from eartune.recognizers.whisper.weights import Parts, StackWeights

FIRST_CACHE_TOKENS = 64

# Given a layer's index and the rows of its first product, gives the rows for its second.
Mix = Callable[[int, Tensor], Tensor]


class Product(NamedTuple):
    """One or more projections of the same input, with their adapters."""

    weight: Tensor
    bias: Tensor | None
    down: Tensor | None
    up: Tensor | None  # scaled already

    def __call__(self, rows: Tensor) -> Tensor:
        if self.down is None and not rows.requires_grad:
            return project(rows, self.weight, self.bias)
        projected: Tensor = _AdaptedProduct.apply(rows, *self)  # type: ignore[no-untyped-call]
        return projected


class Memory(NamedTuple):
    """What a group's queries attend to. Keys and values are by clip, head, position and width."""

    keys: Tensor
    values: Tensor
    bias: Tensor | None = None


class Stack:
    """The layers of an encoder or a decoder, with every weight in the type to compute in."""

    def __init__(self, weights: StackWeights, dtype: torch.dtype) -> None:
        self.layers, self.heads, self.dtype = weights.layers, weights.heads, dtype
        self._epsilon = weights.epsilon
        norms = _joined([[each] for each in weights.norms], dtype)
        self._norms = list(zip(norms[::2], norms[1::2], strict=True))
        self.products = list(
            map(
                Product,
                _joined(weights.weights, dtype, copies_all=False),
                _joined(weights.biases, dtype),
                _joined(weights.downs, dtype),
                _joined(weights.ups, dtype, weights.scale),
            )
        )

    def __call__(self, groups: Sequence[Tensor], *attentions: Mix) -> list[Tensor]:
        """The states of these groups. Each layer takes these attentions and then feeds forward."""
        norms, products = iter(self._norms), iter(self.products)

        def normed(rows: Tensor) -> Tensor:
            return functional.layer_norm(rows, rows.shape[1:], *next(norms), self._epsilon)

        given = end_to_end(groups)
        rows = given.to(self.dtype)
        exact_sum = None if given.dtype == self.dtype else given.detach().clone()
        for layer in range(self.layers):
            for mix in (*attentions, _activate):
                first, second = next(products), next(products)
                update = second(mix(layer, first(normed(rows))))
                rows = rows + update if exact_sum is None else _Add.apply(rows, update, exact_sum)  # type: ignore[no-untyped-call]
        return _in_groups(normed(rows), groups)

    def by_head(self, group: Tensor, parts: int) -> list[Tensor]:
        """A product's parts for one group, each by clip, head, position and width."""
        split = group.view(*group.shape[:2], parts, self.heads, -1).unbind(2)
        return [part.transpose(1, 2) for part in split]


def encode(
    stack: Stack,
    windows: Sequence[Tensor],
    paddings: Sequence[Padding | None],
    recording: list[Memory] | None = None,
) -> list[Tensor]:
    """The states of each group of embedded windows. `recording` gains each layer's memory."""
    layers = slice(stack.layers)
    stored = [_by_layer(each, layers, stack.dtype) if each else None for each in paddings]

    def attend_within(layer: int, rows: Tensor) -> Tensor:
        attended = []
        for group, clusters in zip(_in_groups(rows, windows), stored, strict=True):
            queries, keys, values = stack.by_head(group, 3)
            memory = Memory(keys, values)
            if recording is not None:
                recording.append(memory)
            attended.append(
                _attend(queries, _after(clusters[layer], memory) if clusters else memory)
            )
        return end_to_end(attended)

    return stack(windows, attend_within)


def audio_memories(
    stack: Stack, states: Sequence[Tensor], paddings: Sequence[Padding | None]
) -> list[list[Memory]]:
    """For each group of the encoder's states, what each layer of the decoder attends to."""
    rows = stack.products[-1](end_to_end(states).to(stack.dtype))
    memories, layers = [], slice(-stack.layers, None)
    for group, padding in zip(_in_groups(rows, states), paddings, strict=True):
        both = group.view(*group.shape[:2], 2 * stack.layers, stack.heads, -1).permute(
            2, 0, 3, 1, 4
        )
        biases: Sequence[Tensor | None] = [None] * stack.layers
        if padding:
            clusters = torch.cat([padding.keys[layers], padding.values[layers]]).to(stack.dtype)
            both = torch.cat([clusters[:, None].expand(-1, len(group), -1, -1, -1), both], dim=-2)
            biases = padding.bias[layers].to(stack.dtype).unbind()
        parts = both.contiguous().unbind()
        memories.append(list(map(Memory, parts[: stack.layers], parts[stack.layers :], biases)))
    return memories


def decode(stack: Stack, tokens: Sequence[Tensor], audio: list[list[Memory]]) -> list[Tensor]:
    """The state after each of these embedded tokens, group by group."""

    def attend_within(_layer: int, rows: Tensor) -> Tensor:
        by_group = (stack.by_head(group, 3) for group in _in_groups(rows, tokens))
        return end_to_end([_attend(q, Memory(k, v), is_causal=True) for q, k, v in by_group])

    return stack(tokens, attend_within, functools.partial(_attend_to_audio, stack, tokens, audio))


class CachedDecoder:
    """Decodes one group, a prompt first and then token by token, into a cache made beforehand."""

    def __init__(self, stack: Stack, audio: list[Memory]) -> None:
        self._stack, self._audio, self.length = stack, audio, 0
        clips, heads, _, width = audio[0].keys.shape
        # By layer, keys or values, clip, head, token and width.
        self._cache = audio[0].keys.new_empty(
            stack.layers, 2, clips, heads, FIRST_CACHE_TOKENS, width
        )

    def __call__(self, tokens: Tensor) -> Tensor:
        """The state after the last of these embedded tokens."""
        stack, start, end = self._stack, self.length, self.length + tokens.shape[1]
        while end > self._cache.shape[-2]:
            self._cache = torch.cat([self._cache, torch.empty_like(self._cache)], dim=-2)
        places = self._cache[..., start:end, :].unbind()
        seen = self._cache[..., :end, :].flatten(0, 1).unbind()

        def attend_within(layer: int, rows: Tensor) -> Tensor:
            parts = rows.view(*tokens.shape[:2], 3, stack.heads, -1).permute(2, 0, 3, 1, 4)
            places[layer].copy_(parts[1:])
            memory = Memory(seen[2 * layer], seen[2 * layer + 1])
            return _attend(parts[0], memory, is_causal=not start).flatten(0, 1)

        to_audio = functools.partial(_attend_to_audio, stack, [tokens], [self._audio])
        (states,) = stack([tokens], attend_within, to_audio)
        self.length = end
        return states[:, -1]

    def keep(self, slots: Tensor) -> None:
        """Go on with these clips alone."""
        self._cache = self._cache.index_select(2, slots)
        self._audio = [
            Memory(keys[slots], values[slots], None if bias is None else bias[slots])
            for keys, values, bias in self._audio
        ]


def _activate(_layer: int, rows: Tensor) -> Tensor:
    return functional.gelu(rows)


def _attend(queries: Tensor, memory: Memory, is_causal: bool = False) -> Tensor:
    return attend(queries, *memory, is_causal).transpose(1, 2).flatten(2)


def _attend_to_audio(
    stack: Stack, tokens: Sequence[Tensor], audio: list[list[Memory]], layer: int, rows: Tensor
) -> Tensor:
    attended = [
        _attend(group.view(*group.shape[:2], stack.heads, -1).transpose(1, 2), memories[layer])
        for group, memories in zip(_in_groups(rows, tokens), audio, strict=True)
    ]
    return end_to_end(attended)


def _by_layer(padding: Padding, layers: slice, dtype: torch.dtype) -> list[Memory]:
    clips = padding.bias.shape[1]
    keys, values = (
        each[layers, None].to(dtype).expand(-1, clips, -1, -1, -1).unbind()
        for each in (padding.keys, padding.values)
    )
    return list(map(Memory, keys, values, padding.bias[layers].to(dtype).unbind()))


def _after(clusters: Memory, own: Memory) -> Memory:
    keys = torch.cat([clusters.keys, own.keys], dim=2)
    return Memory(keys, torch.cat([clusters.values, own.values], dim=2), clusters.bias)


def end_to_end(groups: Sequence[Tensor]) -> Tensor:
    rows = [group.flatten(0, 1) for group in groups]
    return torch.cat(rows) if len(rows) > 1 else rows[0]


def _in_groups(rows: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    shapes = [group.shape[:2] for group in like]
    parts = rows.split([shape.numel() for shape in shapes]) if len(shapes) > 1 else [rows]
    return [part.view(*shape, -1) for part, shape in zip(parts, shapes, strict=True)]


def _joined(
    products: list[Parts], dtype: torch.dtype, scale: float = 1.0, copies_all: bool = True
) -> list[Any]:
    """Each product's parts as one tensor of `dtype`, by one copy for all that are equally wide.

    Without `copies_all`, a lone part is only cast, which costs nothing if it has that type.
    """
    joined: list[Tensor | None] = [None] * len(products)
    waiting = defaultdict(list)
    zeros = functools.cache(lambda shape, *like: torch.zeros(shape, dtype=like[0], device=like[1]))
    for index, parts in enumerate(products):
        one = next((part for part in parts if part is not None), None)
        if one is None:
            continue
        if len(parts) == 1 and not copies_all:
            joined[index] = one.to(dtype)
            continue
        filled = [zeros(one.shape, one.dtype, one.device) if p is None else p for p in parts]
        waiting[one.shape[1:]].append((index, len(parts) * one.shape[0], filled))
    for alike in waiting.values():
        indices, sizes, tensors = zip(*alike, strict=True)
        whole = torch.cat([tensor for own in tensors for tensor in own])
        whole = (whole if scale == 1 else whole * scale).to(dtype)
        for index, own in zip(indices, whole.split(sizes), strict=True):
            joined[index] = own
    return joined


class _AdaptedProduct(torch.autograd.Function):
    """A frozen product plus its LoRA, in three kernels forward and five back.

    The two are never merged: that takes a second copy of the model, and in a half type it rounds
    small updates away.
    """

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None, down: Any, up: Any
    ) -> Tensor:
        projected = project(rows, weight, bias)
        if down is None:
            ctx.save_for_backward(weight)
            return projected
        narrow, parts = project(rows, down), down.shape[0] // up.shape[1]
        ctx.save_for_backward(weight, rows, narrow, down, up)
        if parts == 1:
            return projected.addmm_(narrow, up.T)
        ups = up.view(parts, -1, up.shape[1])
        _by_part(projected, parts).baddbmm_(_by_part(narrow, parts), ups.mT)
        return projected

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weight, *adapter = ctx.saved_tensors
        of_rows = project(gradient, weight.T) if ctx.needs_input_grad[0] else None
        if not adapter:
            return of_rows, None, None, None, None
        rows, narrow, down, up = adapter
        parts = down.shape[0] // up.shape[1]
        if parts == 1:
            of_narrow, of_up = project(gradient, up.T), gradient.T @ narrow
        else:
            by_part, ups = _by_part(gradient, parts), up.view(parts, -1, up.shape[1])
            of_narrow = torch.bmm(ups.mT, by_part.mT).flatten(0, 1).T
            of_up = torch.bmm(by_part.mT, _by_part(narrow, parts)).flatten(0, 1)
        if of_rows is not None:
            of_rows.addmm_(of_narrow, down)
        return of_rows, None, None, of_narrow.T @ rows, of_up


def _by_part(rows: Tensor, parts: int) -> Tensor:
    return rows.view(rows.shape[0], parts, -1).transpose(0, 1)


class _Add(torch.autograd.Function):
    """`rows + update` in a half type, rounded afresh from a float32 sum so that no error builds.

    Summing in bfloat16 would save a kernel, but is seven times further from float32 on turbo.
    """

    @staticmethod
    def forward(ctx: Any, rows: Tensor, update: Tensor, exact_sum: Tensor) -> Tensor:
        return exact_sum.add_(update).to(rows.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient, gradient, None
