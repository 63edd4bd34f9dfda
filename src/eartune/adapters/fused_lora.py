"""LoRA as one product with the merged weight, sparing a CPU three passes over each output."""

from collections.abc import Callable
from typing import Any, cast

import torch
from peft.tuners.lora import Linear
from torch import Tensor, nn

from eartune.recognizers.cpu_speed import is_bf16_step, is_plain_cpu, project

MIN_ROWS_PER_RANK = 8  # merging costs as much as projecting `rank` rows


def fuse_lora_layers(model: nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is Linear and not (layer.lora_variant or any(layer.lora_bias.values())):
            layer.__class__ = FusedLoraLinear


class FusedLoraLinear(Linear):
    # With the versions of the factors that it was made from; kept from forward to backward.
    _step_weight: tuple[object, Tensor] | None = None

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        name = self.active_adapters[0]
        dropout, base = self.lora_dropout[name], self.base_layer
        has_rows = x.numel() >= MIN_ROWS_PER_RANK * self.r[name] * x.shape[-1]
        in_bf16 = is_bf16_step(x)  # then the weight is copied anyway
        if (
            not (in_bf16 or (has_rows and is_plain_cpu(x)))
            or (self.training and getattr(dropout, "p", 0) > 0)
            or self.disable_adapters
            or self.merged
            or any(parameter.requires_grad for parameter in base.parameters())
        ):
            return super().forward(x, *args, **kwargs)
        x = x.bfloat16() if in_bf16 else x
        down, up = self.lora_A[name].weight, self.scaling[name] * self.lora_B[name].weight
        merged = self._merge(name, up, x.dtype)
        outputs: Tensor = _MergedProjection.apply(x, merged, base.bias, down, up, self._forget)  # type: ignore[no-untyped-call]
        return outputs

    def _merge(self, name: str, up: Tensor, dtype: torch.dtype) -> Tensor:
        """A step comes by once for each window length in its batch, and they share one copy."""
        frozen, down = cast(Tensor, self.base_layer.weight), cast(Tensor, self.lora_A[name].weight)
        in_step = torch.is_grad_enabled()
        state = (down._version, self.lora_B[name].weight._version, dtype)
        if in_step and self._step_weight and self._step_weight[0] == state:
            return self._step_weight[1]
        # Rounded only once merged: a rounded weight would swallow a small update.
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            merged = torch.addmm(frozen, up, down).to(dtype)
        self._step_weight = (state, merged) if in_step else None
        return merged

    def _forget(self) -> None:
        self._step_weight = None


class _MergedProjection(torch.autograd.Function):
    """The base weight and bias are frozen."""

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        merged: Tensor,
        bias: Tensor | None,
        down: Tensor,
        up: Tensor,
        on_backward: Callable[[], None],
    ) -> Tensor:
        ctx.on_backward = on_backward
        ctx.save_for_backward(inputs, merged, down.to(inputs.dtype), up.to(inputs.dtype))
        return project(inputs, merged, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, merged, down, up = ctx.saved_tensors
        ctx.on_backward()
        input_rows, gradient_rows = inputs.flatten(end_dim=-2), gradient.flatten(end_dim=-2)
        return (
            # By rows: the gradient of keys and values is a slice, which would go clip by clip.
            project(gradient_rows, merged.T).view_as(inputs) if ctx.needs_input_grad[0] else None,
            None,
            None,
            project(gradient_rows, up.T).T @ input_rows,
            (project(input_rows, down).T @ gradient_rows).T,
            None,
        )
