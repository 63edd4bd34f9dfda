"""What stock torch leaves slow on a CPU. Nothing here changes more than rounding."""

import functools
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

MIN_ONEDNN_MULTIPLICATIONS = 4_000_000  # below this, its set-up costs more than it saves
MAX_KEPT_SCORES = 16_000_000  # of a layer's attention; beyond this, fusing spares the memory
MIN_BF16_PARAMETERS = 10_000_000  # a small model's time goes on calls, and casts add to them


def speed_up_on_cpu(model: nn.Module) -> None:
    """Give the model's linear layers the faster library, on processors where there is one."""
    if _prefers_onednn():
        for layer in model.modules():
            if type(layer) is nn.Linear:
                layer.__class__ = OneDnnLinear


def _is_plain_cpu(inputs: Tensor) -> bool:
    return inputs.is_cpu and inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def gains_from_bf16(model: nn.Module) -> bool:
    """A processor without these instructions emulates them, slowly."""
    parameters = sum(parameter.numel() for parameter in model.parameters())
    return "avx512_bf16" in _describe_processor() and parameters >= MIN_BF16_PARAMETERS


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None, is_causal: bool
) -> Tensor:
    """Attention, by plain products where bfloat16 speeds those up and not torch's fused kernel."""
    in_bf16 = queries.is_cpu and queries.dtype == torch.bfloat16 and torch.backends.mkldnn.enabled
    is_small = in_bf16 and queries.shape[:-1].numel() * keys.shape[-2] <= MAX_KEPT_SCORES
    if is_causal or not (is_small and torch.is_grad_enabled()):
        return functional.scaled_dot_product_attention(
            queries, keys, values, bias, is_causal=is_causal
        )
    scores: Tensor = (queries * queries.shape[-1] ** -0.5) @ keys.mT
    return (scores if bias is None else scores.add_(bias)).softmax(dim=-1) @ values


def project(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear` by the faster library. It records no gradient."""
    if _suits_onednn(inputs, weight):
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
        return outputs
    return functional.linear(inputs, weight, bias)


class OneDnnLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if not _suits_onednn(input, self.weight):
            return super().forward(input)
        outputs: Tensor = _Projection.apply(input, self.weight, self.bias)  # type: ignore[no-untyped-call]
        return outputs


class _Projection(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs if weight.requires_grad else None, weight)
        return project(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        for_inputs, for_weight, for_bias = ctx.needs_input_grad
        rows = gradient.flatten(end_dim=-2)
        return (
            project(gradient, weight.T) if for_inputs else None,
            project(rows.T, inputs.flatten(end_dim=-2).T) if for_weight else None,
            rows.sum(dim=0) if for_bias else None,
        )


def _suits_onednn(inputs: Tensor, weight: Tensor) -> bool:
    is_large = inputs.numel() * len(weight) >= MIN_ONEDNN_MULTIPLICATIONS
    return is_large and _prefers_onednn() and _is_plain_cpu(inputs)


@functools.cache
def _prefers_onednn() -> bool:
    """Torch multiplies with Intel's MKL, which runs at a third to a half of the rate on AMD.

    Told by the maker and not by a trial, so that every process of a run rounds alike.
    """
    is_amd = "AuthenticAMD" in _describe_processor()
    return is_amd and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def _describe_processor() -> str:
    description = Path("/proc/cpuinfo")
    return description.read_text() if description.exists() else ""
