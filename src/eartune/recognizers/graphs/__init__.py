"""A training pass as CUDA graphs: its kernels are recorded once for each shape, then replayed.

On short clips a fast GPU runs a layer's kernels sooner than Python can launch them, and waits. A
replay launches a whole forward or backward pass in one call.
"""

from eartune.recognizers.graphs.graphed_pass import GraphedPass

__all__ = ["GraphedPass"]
