"""When a pass is recorded, replayed or left to run plainly."""

import os
from collections.abc import Callable

import torch
from torch import Tensor, nn

from eartune.recognizers.graphs.module_state import ModuleState
from eartune.recognizers.graphs.recording import (
    SWITCH,
    GraphPool,
    Inputs,
    Recording,
    Replay,
    count_values,
    drawing_from,
)

MAX_RECORDINGS = 48  # in a run. A recording takes as long as several plain passes


class GraphedPass:
    """Computes `compute(module, *inputs)` and its gradients by replaying graphs.

    A replay runs no Python, so graphs are dropped when a setting or a weight of the module is
    replaced, and are not used while it has hooks. `compute` must not read a tensor's values.
    """

    def __init__(self, module: nn.Module, compute: Callable[..., Tensor]) -> None:
        self._module, self._compute = module, compute
        self._state: ModuleState | None = None
        self._recordings: dict[object, Recording] = {}
        self._recordings_left = MAX_RECORDINGS

    @property
    def is_on(self) -> bool:
        """Whether this is a training step on a GPU, for which shapes should be rounded up."""
        return (
            os.environ.get(SWITCH) == "1"
            and self._module.training
            and torch.is_grad_enabled()
            and next(self._module.parameters()).device.type == GraphPool.device_type
            and not getattr(self._module, "gradient_checkpointing", False)
            and bool(self._recordings or self._recordings_left)
        )

    def replay(self, *inputs: Tensor | None) -> Tensor | None:
        """The output, or None if the caller has to compute it plainly."""
        if not self.is_on:
            return None
        if not (self._state and self._state.is_current()):
            self._recordings.clear()
            self._state = ModuleState(self._module)
        if not self._state.can_be_recorded():
            return None
        recording = self._recording_for(inputs, self._state)
        if not recording:
            return None
        output: Tensor = Replay.apply(recording, *inputs, *self._state.trainable)  # type: ignore[no-untyped-call]
        return output

    def _recording_for(self, inputs: Inputs, state: ModuleState) -> Recording | None:
        device = state.trainable[0].device
        half_type = torch.get_autocast_dtype(device.type)
        is_mixed = torch.is_autocast_enabled(device.type)
        key = is_mixed, half_type, *(x is None or (x.shape, x.requires_grad) for x in inputs)
        if key in self._recordings:
            return self._recordings[key]
        # A smaller pass can reuse a larger one's memory, but a larger one would add its own.
        if all(
            count_values(inputs) > count_values(each.inputs) for each in self._recordings.values()
        ):
            self._recordings.clear()
        if not self._recordings_left:
            return None
        self._recordings_left -= 1
        pool = next((each.pool for each in self._recordings.values()), None) or GraphPool(device)
        # A cast that autocast had kept would be missing from the graph.
        with (
            torch.autocast(device.type, half_type, is_mixed, cache_enabled=False),
            drawing_from(pool.generator, pool.generator.get_state()),
            state.stand_ins() as weights,
        ):
            recording = Recording(pool, inputs, weights)
            is_recorded = recording.make(lambda: self._compute(self._module, *recording.inputs))
        if not is_recorded:
            self._recordings.clear()
            self._recordings_left = 0
            return None
        self._recordings[key] = recording
        return recording
