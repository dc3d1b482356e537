"""A fitted linear probe, for every layer and label set."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from probekit.probes.examples import Block


@dataclass(frozen=True)
class LinearProbes:
    mean: Tensor  # (layers, width)
    weight: Tensor  # (layers, width, label sets), in the units of the activations
    bias: Tensor  # (layers, label sets)

    def slot_scores(self, block: Block) -> Tensor:
        """(layers, rows, slots, label sets)"""
        centred = (block.states - self.mean[:, None, None]).flatten(1, 2)
        return torch.baddbmm(self.bias[:, None], centred, self.weight).unflatten(1, block.mask.shape)

    def at(self, positions: Sequence[int]) -> "LinearProbes":
        index = list(positions)
        return LinearProbes(self.mean[index], self.weight[index], self.bias[index])

    @classmethod
    def joined(cls, groups: Sequence["LinearProbes"]) -> "LinearProbes":
        return cls(
            *(torch.cat([getattr(group, name) for group in groups]) for name in ("mean", "weight", "bias"))
        )
