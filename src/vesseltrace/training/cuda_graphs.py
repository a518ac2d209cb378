"""Training steps as CUDA graphs: launching a small network's kernels takes longer than running them."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Tensor


class GraphedStep:
    """Run `step` once for each new shape of its inputs, and afterwards replay its kernels.

    `step` must do all of its work on the GPU, without copies from the host and without synchronization.
    """

    def __init__(self, step: Callable[..., Tensor]) -> None:
        self._step = step
        self._stream = torch.cuda.Stream()
        self._memory_pool = torch.cuda.graph_pool_handle()  # shared, since no intermediate outlives a step
        self._captures: dict[tuple[torch.Size, ...], Capture] = {}

    def __call__(self, *inputs: Tensor) -> Tensor:
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self._captures:
            output = self._step(*inputs)  # graph capture executes no kernels, so it needs this warm-up call
            self._captures[shapes] = self._capture_step([tensor.clone() for tensor in inputs])
            return output
        capture = self._captures[shapes]
        for static_input, tensor in zip(capture.inputs, inputs, strict=True):
            static_input.copy_(tensor)
        capture.graph.replay()
        return capture.output.clone()

    def _capture_step(self, inputs: list[Tensor]) -> Capture:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._memory_pool, self._stream, capture_error_mode="thread_local"):
            output = self._step(*inputs)
        return Capture(graph, inputs, output)
