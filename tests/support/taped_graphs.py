"""CUDA graphs on a CPU: a tape of torch's operations, run again on the very same tensors."""

import itertools

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self._calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert operation is not torch.ops.aten._local_scalar_dense.default, "a graph can't sync"
        result = operation(*args, **(kwargs or {}))
        if not operation.is_view:
            self._calls.append((operation, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    @torch.autocast("cpu", enabled=False)
    def replay(self):
        for operation, args, kwargs, result in self._calls:
            again = operation(*args, **kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                if old is not new:
                    old.data.copy_(new)


class TapePool:
    """Stands in for `GraphPool`."""

    device_type = "cpu"
    holder = None

    def __init__(self, device):
        self._allocated = itertools.count(step=1000)

    def used_bytes(self):
        return next(self._allocated)

    def free_bytes(self):
        return 10**9

    def rehearse(self, work):
        return work()

    def record(self, work):
        with Tape() as tape:
            result = work()
        return tape.replay, result
