"""Scaling each unit to zero mean and unit variance, by the training rows alone."""

from collections.abc import Iterator

import torch
from torch import Tensor

from probekit.probes.examples import Block, Examples
from probekit.probes.linear import LinearProbes


class Standardised:
    """The examples' blocks, standardised. They can be gone through any number of times."""

    def __init__(self, examples: Examples) -> None:
        self.examples = examples
        self._kept = list(examples.blocks()) if examples.fits_in_memory else None
        self.count = 0
        mean = squares = torch.zeros((), dtype=torch.float64, device=examples.device)
        for block in self._kept or examples.blocks():
            real = block.states.flatten(1, 2) if block.mask.all() else block.states[:, block.mask]
            size, block_mean = real.shape[1], real.mean(dim=1)
            block_squares = torch.stack(
                [(x - m).square_().sum(dim=0) for x, m in zip(real, block_mean, strict=True)]
            )
            # Merged about the means, since a few units of a residual stream are huge and nearly constant.
            shift = block_mean.double() - mean
            squares = squares + block_squares + shift.square() * self.count * size / (self.count + size)
            self.count += size
            mean = mean + shift * size / self.count
        self.mean = mean.float()  # (layers, width)
        deviation = (squares / self.count).sqrt().float()
        # A constant unit stays at zero, rather than having its rounding error blown up.
        self.scale = torch.where(deviation > 1e-6 * self.mean.abs().clamp(min=1), deviation, 1.0)
        for block in self._kept or ():
            self._standardise(block)

    def __iter__(self) -> Iterator[Block]:
        return iter(self._kept) if self._kept else map(self._standardise, self.examples.blocks())

    def in_raw_units(self, weight: Tensor, bias: Tensor, query: Tensor | None = None) -> LinearProbes:
        """Turn a probe on standardised activations into one on raw activations."""
        scale = self.scale[..., None]
        return LinearProbes(self.mean, weight / scale, bias, None if query is None else query / scale)

    def release(self) -> None:
        """A Trainer's reference cycles would hold the blocks until the next garbage collection."""
        self._kept = None

    def _standardise(self, block: Block) -> Block:
        block.states.sub_(self.mean[:, None, None]).div_(self.scale[:, None, None])
        if not block.mask.all():
            block.states.mul_(block.mask[..., None])
        return block
