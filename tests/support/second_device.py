"""A device named `sim`, with a CPU's arithmetic and a GPU's rules.

Like CUDA it refuses tensors from two devices and has no `.numpy()`, and its autocast has CUDA's
lists. It counts the waits for a result and the kernels. Importing this changes torch for good, so
it belongs in a process of its own.
"""

from collections import Counter
from contextlib import contextmanager

import peft.peft_model
import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("sim")
torch.sim.get_amp_supported_dtype = lambda: [torch.bfloat16, torch.float16]
_AUTOCAST = torch.library.Library("_", "IMPL")
_AUTOCAST.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
torch.__future__.set_swap_module_params_on_conversion(True)

DEVICE = torch.device("sim", 0)
COUNTS = Counter()  # of syncs, kernels and casts
aten = torch.ops.aten
TAKE_CPU_TENSORS = {aten.copy_, aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
TAKE_CPU_TENSORS |= {aten._ctc_loss, aten._ctc_loss_backward}
WAIT_FOR_A_RESULT = {aten._local_scalar_dense, aten.nonzero, aten.equal, aten.masked_select}
AUTOCAST_TO_HALF = {functional.linear, functional.conv1d, torch.matmul, torch.Tensor.matmul}
AUTOCAST_TO_HALF |= {functional.scaled_dot_product_attention}
AUTOCAST_TO_FLOAT = {functional.layer_norm, functional.group_norm, functional.cross_entropy}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, values.shape, dtype=values.dtype, device=DEVICE, **layout
        )
        tensor.held = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run_kernel(operation, args, kwargs or {})

    def __reduce_ex__(self, protocol):
        return self.held.__reduce_ex__(protocol)

    def __repr__(self):
        return f"OnDevice({self.held})"

    def tolist(self):
        return self.cpu().tolist()


def _names_device(device):
    return isinstance(device, str | torch.device) and torch.device(device).type == "sim"


def _unwrap(tree):
    return _pytree.tree_map_only(OnDevice, lambda tensor: tensor.held, tree)


def _run_kernel(operation, args, kwargs):
    tensors = [t for t in _pytree.tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
    strays = [t for t in tensors if not isinstance(t, OnDevice)]
    kind, target = operation.overloadpacket, kwargs.get("device")
    if len(strays) == len(tensors) and not _names_device(target):
        return operation(*args, **kwargs)
    is_mixed = len(strays) < len(tensors) and any(stray.dim() for stray in strays)
    if is_mixed and kind not in TAKE_CPU_TENSORS:
        raise RuntimeError(f"{operation} expected all tensors to be on the same device")
    leaves_device = target is not None and not _names_device(target)
    COUNTS["syncs"] += leaves_device or kind in WAIT_FOR_A_RESULT
    COUNTS["kernels"] += not operation.is_view
    COUNTS["casts"] += kind is aten._to_copy and not strays and not leaves_device

    on_cpu = {"device": torch.device("cpu")} if target is not None else {}
    result = operation(*_unwrap(args), **_unwrap(kwargs) | on_cpu)
    if leaves_device:
        return result
    if operation._schema.is_mutable and isinstance(result, torch.Tensor):
        changed = kwargs.get("out", args[0])
        if changed.shape == result.shape:
            return changed
        return return_and_correct_aliasing(operation, args, kwargs, OnDevice(result))
    return _pytree.tree_map_only(torch.Tensor, OnDevice, result)


class _Kernels(TorchDispatchMode):
    """Also sees the operations that make a tensor out of nothing."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _run_kernel(operation, args, kwargs or {})


def _cast(tree, dtype):
    def cast(tensor):
        return tensor.to(dtype) if tensor.is_floating_point() and not tensor.is_cpu else tensor

    return _pytree.tree_map_only(torch.Tensor, cast, tree)


class Autocast(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if torch.is_autocast_enabled("sim") and function in AUTOCAST_TO_HALF:
            args, kwargs = _cast((args, kwargs), torch.get_autocast_dtype("sim"))
        if torch.is_autocast_enabled("sim") and function in AUTOCAST_TO_FLOAT:
            args, kwargs = _cast((args, kwargs), torch.float32)
        return function(*args, **kwargs)


def _index_on_device(index):
    if isinstance(index, tuple):
        return tuple(map(_index_on_device, index))
    return torch.tensor(index, dtype=torch.long).to(DEVICE) if isinstance(index, list) else index


class _Calls(TorchFunctionMode):
    """The calls that torch would answer without a kernel."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        on_device = bool(args) and isinstance(args[0], OnDevice)
        if function in (torch.tensor, torch.as_tensor) and _names_device(kwargs.get("device")):
            return function(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        if on_device and function is torch.Tensor.new_tensor:
            return torch.tensor(args[1], dtype=args[0].dtype).to(DEVICE)
        if on_device and function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            args = (args[0], _index_on_device(args[1]), *args[2:])
        if on_device and function is functional.scaled_dot_product_attention:
            # One fused kernel on a GPU, though torch spells it out for a device it doesn't know.
            before, result = COUNTS.copy(), function(*args, **kwargs)
            COUNTS["kernels"], COUNTS["casts"] = before["kernels"] + 1, before["casts"]
            return result
        if on_device and function is torch.stft:
            assert kwargs["window"].device == DEVICE
            return OnDevice(function(*_unwrap(args), **_unwrap(kwargs)))
        return function(*args, **kwargs)


@contextmanager
def switched_on():
    # PEFT and safetensors look at a tensor's storage, which these have none of.
    save = peft.peft_model.safe_save_file
    peft.peft_model.id_tensor_storage = id
    peft.peft_model.safe_save_file = lambda tensors, *rest, **options: save(
        {name: tensor.cpu() for name, tensor in tensors.items()}, *rest, **options
    )
    with _Calls(), Autocast(), _Kernels():
        yield


class _Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


def strategy(precision=None):
    plugin = MixedPrecision(precision, "sim") if precision else None
    return SingleDeviceStrategy(DEVICE, accelerator=_Accelerator(), precision_plugin=plugin)
