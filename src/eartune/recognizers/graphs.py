"""A training pass as CUDA graphs: its kernels are recorded once for each shape, then replayed.

A replay launches a whole forward or backward pass in one call. torch's `make_graphed_callables`
doesn't serve: it forbids the loader's thread to pin memory meanwhile, and it goes silently wrong
if a loss takes a second pass before going back through the first.
"""

import functools
import gc
import logging
import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from eartune.errors import EartuneError

log = logging.getLogger(__name__)

SWITCH = "EARTUNE_CUDA_GRAPHS"  # 1 turns them on
MAX_RECORDINGS = 48  # of one pass in a run. A recording takes as long as several plain passes
MEMORY_MARGIN = 3  # graphs keep their memory, and a plain pass must still fit beside it
MAX_DEVIATION = 0.02  # from the plain pass, relative. A GPU adds in no fixed order

# Takes the inputs, and a stand-in for each trainable weight. It may read no value, and draw none.
Compute = Callable[[Sequence[Tensor], dict[Tensor, Tensor]], Tensor]
Result = TypeVar("Result")


def wants_graphs(device: torch.device) -> bool:
    is_on = os.environ.get(SWITCH) == "1"
    return is_on and device.type == GraphPool.device_type and torch.is_grad_enabled()


class GraphedPass:
    """Computes one pass and its gradients by replaying graphs, or says why it can't."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._recordings: dict[Hashable, Recording | None] = {}  # by shape; None is to go without
        self._recordings_left = MAX_RECORDINGS
        self._made_from: object = None

    def __call__(
        self, compute: Compute, inputs: Sequence[Tensor], weights: Sequence[Tensor], settings: Any
    ) -> Tensor | None:
        """The output, or None if the caller has to compute it plainly.

        A graph reads `weights` where they lie, and holds `settings` fixed. So it is recorded again
        when either changes.
        """
        trainable = [weight for weight in weights if weight.requires_grad]
        if not trainable:
            return None
        made_from = settings, [(weight.data_ptr(), weight.requires_grad) for weight in weights]
        if made_from != self._made_from:
            self._recordings, self._made_from = {}, made_from
        shapes = tuple((each.shape, each.dtype, each.requires_grad) for each in inputs)
        if shapes not in self._recordings:
            self._recordings[shapes] = self._record(compute, inputs, trainable)
        if (recording := self._recordings[shapes]) is None:
            return None
        output: Tensor = Replay.apply(recording, *inputs, *trainable)  # type: ignore[no-untyped-call]
        return output

    def _record(
        self, compute: Compute, inputs: Sequence[Tensor], trainable: Sequence[Tensor]
    ) -> "Recording | None":
        if self._recordings_left <= 0:
            return None
        self._recordings_left -= 1
        if not self._recordings_left:
            self._fall_back(f"for further shapes, since it has tried {MAX_RECORDINGS}")
        # A smaller pass can reuse a larger one's memory, but a larger one would add its own.
        earlier = [each for each in self._recordings.values() if each]
        is_largest = all(inputs[0].numel() > each.inputs[0].numel() for each in earlier)
        pool = GraphPool(inputs[0].device) if is_largest else earlier[0].pool
        recording = Recording(pool, compute, inputs, trainable)
        expected, kept_bytes = pool.rehearse(recording.compute_plainly)
        if is_largest and MEMORY_MARGIN * kept_bytes > pool.free_bytes():
            self._fall_back(f"for {len(inputs[0])} rows of {inputs[0].shape[1]}, to spare memory")
            return None
        if is_largest:
            self._recordings = {key: None for key, each in self._recordings.items() if not each}
        recording.make()
        if not recording.gives(expected):
            self._fall_back("from now on, since a replay did not match the plain pass")
            self._recordings, self._recordings_left = {}, 0
            return None
        return recording

    def _fall_back(self, how: str) -> None:
        log.warning(f"The {self._name} runs without CUDA graphs {how}.")


class Recording:
    """The forward and the backward graph at one shape, and the tensors that they read and write."""

    def __init__(
        self,
        pool: "GraphPool",
        compute: Compute,
        inputs: Sequence[Tensor],
        trainable: Sequence[Tensor],
    ) -> None:
        self.pool = pool
        self.inputs = [x.detach().clone().requires_grad_(x.requires_grad) for x in inputs]
        # On the same memory. The real ones get their gradients on a stream that is not recorded.
        stand_ins = {weight: weight.detach().requires_grad_() for weight in trainable}
        self._compute = functools.partial(compute, self.inputs, stand_ins)
        self._varying = [x for x in self.inputs if x.requires_grad]
        self._weights = list(stand_ins.values())

    def compute_plainly(self) -> tuple[list[Tensor], int]:
        """The output and the gradients of its squares, and the bytes kept between the two."""
        before = self.pool.used_bytes()
        output = self._compute()
        kept_bytes = self.pool.used_bytes() - before
        return [output.detach(), *self._go_back(output, output.detach())], kept_bytes

    def make(self) -> None:
        self._forward, output = self.pool.record(self._compute)
        self._output, self._output_gradient = output.detach(), torch.zeros_like(output)
        going_back = functools.partial(self._go_back, output, self._output_gradient)
        self._backward, self._gradients = self.pool.record(going_back)

    @torch.no_grad()
    def gives(self, expected: Sequence[Tensor]) -> bool:
        """Whether a replay has the results of `compute_plainly`."""
        self.pool.holder = None
        output = self.forward(self.inputs)
        self._output_gradient.copy_(expected[0])
        self._backward()
        return all(
            ours.float().dist(plain.float()) <= MAX_DEVIATION * plain.float().norm()
            for ours, plain in zip([output, *self._gradients], expected, strict=True)
        )

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        torch._foreach_copy_(self.inputs, list(inputs))
        self._forward()
        return self._output.clone()

    def backward(self, output_gradient: Tensor) -> list[Tensor | None]:
        """The gradients of the inputs, and then of the weights."""
        self._output_gradient.copy_(output_gradient)
        self._backward()
        *of_inputs, of_weights = (each.clone() for each in self._gradients)
        by_input = dict(zip(self._varying, of_inputs, strict=True))
        by_weight = of_weights.split([weight.numel() for weight in self._weights])
        return [*map(by_input.get, self.inputs), *map(Tensor.view_as, by_weight, self._weights)]

    def _go_back(self, output: Tensor, output_gradient: Tensor) -> list[Tensor]:
        """The gradient of each input that has one, and then those of all weights end to end."""
        gradients = torch.autograd.grad(output, [*self._varying, *self._weights], output_gradient)
        of_inputs, of_weights = gradients[: len(self._varying)], gradients[len(self._varying) :]
        return [*of_inputs, torch.cat([each.flatten() for each in of_weights])]


class Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recording: Recording, *inputs_and_weights: Tensor) -> Tensor:
        inputs = inputs_and_weights[: len(recording.inputs)]
        ctx.save_for_backward(*inputs)
        ctx.recording = recording
        ctx.call = recording.pool.holder = object()
        return recording.forward(inputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        pool = ctx.recording.pool
        if pool.holder is not ctx.call:  # as with a loss that encodes its batch twice
            ctx.recording.forward(ctx.saved_tensors)
        pool.holder = None  # going back writes over the activations
        return None, *ctx.recording.backward(gradient)


class GraphPool:
    """The memory that a pass's graphs share, and so a place for one call's activations."""

    device_type = "cuda"

    def __init__(self, device: torch.device) -> None:
        self.holder: object = None  # the call whose activations it has
        self._handle = torch.cuda.graph_pool_handle()
        self._stream = _recording_stream(device)

    def used_bytes(self) -> int:
        return torch.cuda.memory_allocated()

    def free_bytes(self) -> int:
        """What neither a tensor nor another pass's pool has taken."""
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info()[0]

    def rehearse(self, work: Callable[[], Result]) -> Result:
        """Run `work` plainly, so that CUDA's libraries set themselves up before a recording."""
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # what one stream has cached, another can't use
        with torch.cuda.stream(self._stream):
            result = work()
        torch.cuda.synchronize()
        return result

    def record(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        """A function that runs the kernels of `work`, and the tensors that it writes to."""
        graph, was_collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()  # collecting an old graph would break this recording
        # The graph must own its cuBLAS workspace: a shared one is freed along with any other graph.
        torch._C._cuda_clearCublasWorkspaces()
        try:
            with (
                torch.cuda.stream(torch.cuda.current_stream()),  # a failure doesn't switch back
                torch.cuda.graph(
                    graph, self._handle, self._stream, capture_error_mode="thread_local"
                ),
            ):
                result = work()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:  # it may have spoiled the allocator, so don't go on
            cause = str(error.__context__ or error).strip().partition("\n")[0]
            raise EartuneError(
                f"This model's step can't be recorded as a CUDA graph ({cause}). Run it again "
                f"without {SWITCH}=1 in the environment."
            ) from error
        finally:
            torch._C._cuda_clearCublasWorkspaces()
            if was_collecting:
                gc.enable()
        return graph.replay, result


@functools.cache
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    """One for the process, since torch has few streams and hands each out again in turn."""
    return torch.cuda.Stream(device)
