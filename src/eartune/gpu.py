"""What working on a GPU takes: one that can be used, transfers that don't wait, half precision."""

import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from eartune.errors import EartuneError

# By Lightning's name for the precision.
HALF_TYPES = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
_NO_VISIBLE_GPU = ("", "-1", "NoDevFiles")


def was_given_gpus() -> bool:
    """Whether the scheduler or the machine offers this process a GPU, usable or not."""
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return os.environ["CUDA_VISIBLE_DEVICES"] not in _NO_VISIBLE_GPU
    from_slurm = os.environ.get("SLURM_JOB_GPUS") or os.environ.get("SLURM_STEP_GPUS")
    return bool(from_slurm or int(os.environ.get("SLURM_GPUS_ON_NODE") or 0)) or (
        torch.cuda.device_count() > 0  # asks the driver, even one too old for this torch
    )


def check_gpu(device: torch.device, use_the_cpu: str) -> None:
    """Run one kernel on `device`, or refuse. `use_the_cpu` is the option that does without it."""
    try:
        torch.ones(1, device=device).add(1).item()
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0]
        release = torch.__version__.partition("+")[0]
        raise EartuneError(
            f"This job was given a GPU, but torch {torch.__version__} can't use it ({cause}). "
            "Install a build that suits the GPU and its driver: `pip install --force-reinstall "
            f"torch=={release} --index-url INDEX`, with the INDEX that pytorch.org gives for a "
            "CUDA version no newer than `nvidia-smi` shows (CUDA 12 for a V100). Or give "
            f"{use_the_cpu}."
        ) from None


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Move a tensor to `device`. From pinned memory, a GPU's copy waits for no earlier kernel."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def computing_like(weight: Tensor) -> AbstractContextManager[Any]:
    """Autocast to the weight's type if it is a half one, so that callers need not know."""
    if weight.dtype in HALF_TYPES.values():
        return torch.autocast(weight.device.type, weight.dtype, cache_enabled=False)
    return nullcontext()


def is_the_cpu(device: str) -> bool:
    """Whether a `--device` comes to the CPU."""
    return device == "cpu" or (device == "auto" and not was_given_gpus())


def avoid_cudnn_attention() -> None:
    """cuDNN plans its attention anew for each length, and clips come in every length."""
    torch.backends.cuda.enable_cudnn_sdp(False)
