"""Replaying a function's GPU work as one CUDA graph, for passes so small that launching kernels takes longest."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


class Graphed:
    """`function` must not wait on the GPU, nor change anything: it is run twice before any result is used."""

    def __init__(
        self, function: Callable[..., Sequence[Tensor]], examples: Sequence[Tensor], device: torch.device
    ) -> None:
        self._inputs = [example.to(device) for example in examples]
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(device):
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):  # Compiling and setting up libraries cannot be recorded.
                function(*self._inputs)
            torch.cuda.current_stream().wait_stream(side)
            with torch.cuda.graph(self._graph, stream=side):
                self._outputs = function(*self._inputs)

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        """Takes tensors of the examples' shapes. The next call overwrites the results."""
        for recorded, given in zip(self._inputs, inputs, strict=True):
            recorded.copy_(given.pin_memory(), non_blocking=True)
        self._graph.replay()
        return self._outputs
