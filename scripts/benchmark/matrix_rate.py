"""How fast this machine multiplies large matrices: the ceiling for a training step."""

import functools
import time
from itertools import product

import torch
from torch.nn import functional

from eartune.recognizers.cpu_speed import project

TRIALS = 10


@functools.cache
def flop_per_second(in_half: bool) -> float:
    """The best trial, with the faster of torch's libraries, in half or single precision."""
    on_gpu = torch.cuda.is_available()
    side = 8192 if on_gpu else 2048
    matrix = torch.randn(side, side, device="cuda" if on_gpu else "cpu")
    if in_half:
        matrix = matrix.half() if on_gpu else matrix.bfloat16()
    seconds = []
    for multiply, _ in product((functional.linear, project), range(TRIALS)):
        started = time.perf_counter()
        multiply(matrix, matrix)[0, 0].item()  # which waits for a GPU
        seconds.append(time.perf_counter() - started)
    return 2 * side**3 / min(seconds)
