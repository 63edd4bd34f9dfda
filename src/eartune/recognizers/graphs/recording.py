"""Recording a forward and a backward pass at one shape, and replaying them under autograd."""

import functools
import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from eartune.errors import EartuneError

SWITCH = "EARTUNE_CUDA_GRAPHS"  # 1 turns them on
MAX_MEMORY_SHARE = 0.4  # graphs keep their memory, and a plain pass must still fit beside it

Inputs = Sequence[Tensor | None]
Result = TypeVar("Result")


class GraphPool:
    """The memory that a pass's graphs share, and so a place for one pass's activations."""

    device_type = "cuda"

    def __init__(self, device: torch.device) -> None:
        self.generator = torch.cuda.default_generators[device.index]
        self.holder: object = None  # the call whose activations it has
        self.gradients: Tensor | None = None  # of all the trainable weights, end to end
        self._handle = torch.cuda.graph_pool_handle()
        self._stream = _recording_stream(device)

    def rehearse(self, work: Callable[[], Result]) -> Result:
        """Run `work` plainly, so that CUDA's libraries set themselves up before a recording."""
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # what one stream has cached, another can't use
        with torch.cuda.stream(self._stream):
            result = work()
        torch.cuda.synchronize()
        return result

    def has_room(self) -> bool:
        available_bytes = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
        return torch.cuda.max_memory_allocated() < MAX_MEMORY_SHARE * available_bytes

    def record(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        """A function that runs the kernels of `work`, and the tensors that it writes to."""
        graph, was_collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()  # collecting an old graph would break this recording
        # The graph must own its cuBLAS workspace: a shared one is freed along with any other graph.
        torch._C._cuda_clearCublasWorkspaces()
        try:
            # By thread, since the data loader has one that pins memory meanwhile.
            with torch.cuda.graph(
                graph, self._handle, self._stream, capture_error_mode="thread_local"
            ):
                result = work()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            cause = str(error).strip().partition("\n")[0]
            raise EartuneError(
                f"This model's step can't be recorded as a CUDA graph ({cause}). Run it again "
                f"without {SWITCH}=1 in the environment."
            ) from error
        finally:
            torch._C._cuda_clearCublasWorkspaces()
            if was_collecting:
                gc.enable()
        return graph.replay, result


class Recording:
    """The forward and the backward graph at one shape, and the tensors that they read and write."""

    def __init__(self, pool: GraphPool, inputs: Inputs, weights: Sequence[Tensor]) -> None:
        self.pool, self._weights = pool, weights
        self.inputs = [
            None if x is None else x.detach().clone().requires_grad_(x.requires_grad)
            for x in inputs
        ]
        self._varying = [x for x in self.inputs if x is not None and x.requires_grad]

    def make(self, compute: Callable[[], Tensor]) -> bool:
        """Record both graphs, unless memory is short or some weight gets no gradient."""
        if not (self.pool.rehearse(lambda: self._reaches_all(compute())) and self.pool.has_room()):
            return False
        if self.pool.gradients is None:
            self.pool.gradients = self._weights[0].new_empty(
                count_values(self._weights), dtype=torch.float32
            )
        self._forward, output = self.pool.record(compute)
        self._output, self._output_gradient = output.detach(), torch.zeros_like(output)
        self._backward, self._input_gradients = self.pool.record(lambda: self._go_back(output))
        return True

    def forward(self, inputs: Inputs) -> Tensor:
        for own, given in zip(self.inputs, inputs, strict=True):
            if own is not None and given is not None:
                own.copy_(given)
        self._forward()
        return self._output.clone()

    def backward(self, output_gradient: Tensor) -> list[Tensor | None]:
        """The gradients of the inputs, and then of the weights."""
        self._output_gradient.copy_(output_gradient)
        self._backward()
        assert self.pool.gradients is not None
        of_weights = self.pool.gradients.clone().split([each.numel() for each in self._weights])
        by_input = dict(zip(self._varying, self._input_gradients, strict=True))
        return [
            *(by_input[x].clone() if x in by_input else None for x in self.inputs),
            *map(Tensor.view_as, of_weights, self._weights),
        ]

    def _reaches_all(self, output: Tensor) -> bool:
        return all(each is not None for each in self._gradients(output, torch.zeros_like(output)))

    def _go_back(self, output: Tensor) -> Sequence[Tensor]:
        gradients, inputs = self._gradients(output, self._output_gradient), len(self._varying)
        torch.cat([each.flatten() for each in gradients[inputs:]], out=self.pool.gradients)
        return gradients[:inputs]

    def _gradients(self, output: Tensor, output_gradient: Tensor) -> Sequence[Tensor]:
        leaves = [*self._varying, *self._weights]
        with torch.autocast(output.device.type, enabled=False):
            return torch.autograd.grad(output, leaves, output_gradient, allow_unused=True)


class Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recording: Recording, *inputs_and_weights: Tensor | None) -> Tensor:
        inputs = inputs_and_weights[: len(recording.inputs)]
        ctx.save_for_backward(*inputs)
        ctx.recording, ctx.random_state = recording, recording.pool.generator.get_state()
        ctx.call = recording.pool.holder = object()
        return recording.forward(inputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        pool = ctx.recording.pool
        if pool.holder is not ctx.call:  # as with a loss that encodes its batch twice
            with drawing_from(pool.generator, ctx.random_state):
                ctx.recording.forward(ctx.saved_tensors)
        pool.holder = None  # going back writes over the activations
        return None, *ctx.recording.backward(gradient)


@contextmanager
def drawing_from(generator: torch.Generator, state: Tensor) -> Iterator[None]:
    """Let dropout draw from `state` for a while, and leave the generator as it was."""
    before = generator.get_state()
    generator.set_state(state)
    try:
        yield
    finally:
        generator.set_state(before)


def count_values(tensors: Inputs) -> int:
    return sum(tensor.numel() for tensor in tensors if tensor is not None)


@functools.cache
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    """One for the process, since torch has few streams and hands each out again in turn."""
    return torch.cuda.Stream(device)
