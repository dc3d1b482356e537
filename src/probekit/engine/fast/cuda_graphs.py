"""Replaying a function's GPU work as one CUDA graph, for passes so small that launching kernels takes longest."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor


class NotRecordable(Exception):
    """The function waits on the GPU, as a loop over the experts that were chosen does."""


class Graphed:
    """A recording of `function`. It is run once beforehand, so running it twice must do no harm."""

    def __init__(
        self, function: Callable[..., Sequence[Tensor]], examples: Sequence[Tensor], device: torch.device
    ) -> None:
        self._inputs = [example.to(device, copy=True) for example in examples]
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(device):
            side = _side_stream(device)
            side.wait_stream(torch.cuda.current_stream())
            try:
                with torch.cuda.stream(side), _refusing_to_wait():
                    function(*self._inputs)  # Compiling and setting up libraries cannot be recorded.
            finally:
                torch.cuda.current_stream().wait_stream(side)
            with torch.cuda.graph(self._graph, stream=side, capture_error_mode="thread_local"):
                self._outputs = function(*self._inputs)

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        """Replay on tensors of the examples' shapes. The next call overwrites the results."""
        for recorded, given in zip(self._inputs, inputs, strict=True):
            recorded.copy_(given.pin_memory() if given.is_cpu else given, non_blocking=True)
        self._graph.replay()
        return self._outputs


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all graphs, since cuBLAS keeps a workspace for each stream that it has seen."""
    return torch.cuda.Stream(device)


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """A wait while recording would spoil the stream, so it is looked for beforehand."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # It calls itself a prototype.
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    except RuntimeError as error:
        if "synchronizing CUDA operation" in str(error):
            raise NotRecordable from error
        raise
    finally:
        torch.cuda.set_sync_debug_mode(before)
