"""What working on a GPU or a CPU takes: a usable device, half precision, and reused memory."""

import ctypes
import functools
import os
import platform
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from eartune.errors import EartuneError

# By Lightning's name for the precision.
HALF_TYPES = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
_NO_VISIBLE_GPU = ("", "-1", "NoDevFiles")

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h
KEEP_FREED_MEMORY = {M_TRIM_THRESHOLD: 2**30, M_MMAP_MAX: 0}  # every tensor stays on the heap
GLIBC_DEFAULTS = {M_TRIM_THRESHOLD: 128 * 1024, M_MMAP_MAX: 65_536}
KERNEL_CACHE_VARIABLES = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY")
KERNEL_CACHE_ENTRIES = 64  # more than the shapes of one step
REMEMBERED_BATCHES = 32  # so about one step in 32 pays for fresh pages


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


def waits_for_launches(device: torch.device) -> bool:
    """Whether a further kernel or a value read back costs it more than some wasted arithmetic."""
    return device.type != "cpu"


def upload(values: Tensor | NDArray[Any], device: torch.device) -> Tensor:
    """Move values to `device`. From pinned memory, a GPU's copy waits for no earlier kernel."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(values)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def computing_like(weight: Tensor) -> AbstractContextManager[Any]:
    """Autocast to the weight's type if it is a half one, so that callers need not know."""
    if weight.dtype in HALF_TYPES.values():
        return torch.autocast(weight.device.type, weight.dtype, cache_enabled=False)
    return nullcontext()


def avoid_cudnn_attention() -> None:
    """cuDNN plans its attention anew for each length, and clips come in every length."""
    torch.backends.cuda.enable_cudnn_sdp(False)


@contextmanager
def reusing_memory(device: str = "cpu") -> Iterator[None]:
    """If `device` comes to the CPU, tune the whole process for it until the block ends.

    Left alone, glibc returns each large tensor to the system and faults it in again, and oneDNN
    keeps a kernel for each of 1,024 shapes, of which fitted windows keep bringing new ones.
    """
    if not (device == "cpu" or (device == "auto" and not was_given_gpus())):
        yield
        return
    unset = [variable for variable in KERNEL_CACHE_VARIABLES if variable not in os.environ]
    os.environ.update(dict.fromkeys(unset, str(KERNEL_CACHE_ENTRIES)))
    _set_allocator(KEEP_FREED_MEMORY)
    try:
        yield
    finally:
        _set_allocator(GLIBC_DEFAULTS)
        release_freed_memory()
        for variable in unset:
            os.environ.pop(variable, None)


def release_freed_memory() -> None:
    """Return freed memory to the system. Call it before a larger batch, which can't reuse it."""
    if glibc := _glibc():
        glibc.malloc_trim(0)


class LargeBatchWatch:
    """Releases freed memory before a batch that is larger than all the recent ones."""

    def __init__(self) -> None:
        self._recent_seconds: deque[float] = deque(maxlen=REMEMBERED_BATCHES)

    def expect(self, audio_seconds: float) -> None:
        if audio_seconds > max(self._recent_seconds, default=0):
            release_freed_memory()
        self._recent_seconds.append(audio_seconds)


def _set_allocator(settings: Mapping[int, int]) -> None:
    if glibc := _glibc():
        for setting, value in settings.items():
            glibc.mallopt(setting, value)


@functools.cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
