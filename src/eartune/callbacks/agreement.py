"""How the ranks agree on a decision between two steps, without waiting for their GPUs."""

import weakref

import torch
from lightning.pytorch import Trainer
from torch import distributed

# Held weakly, so that it ends when torch destroys its groups.
_host_group: "weakref.ref[distributed.ProcessGroup] | None" = None


def largest_of_all_ranks(trainer: Trainer, *numbers: int) -> list[int]:
    """Each number's largest value on any rank. Every rank must call it."""
    global _host_group
    if trainer.world_size == 1:
        return list(numbers)
    if (group := _host_group and _host_group()) is None:
        timeout = getattr(trainer.strategy, "_timeout", None)  # as for the strategy's own group
        _host_group = weakref.ref(group := distributed.new_group(backend="gloo", timeout=timeout))
    values = torch.tensor(numbers, dtype=torch.int64, device="cpu")
    distributed.all_reduce(values, distributed.ReduceOp.MAX, group)
    return values.tolist()
