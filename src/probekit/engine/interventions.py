"""Changes to a running model. Each works through hooks, so the weights are never written to."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import torch
from accelerate.utils import align_module_device
from torch import Tensor
from torch.utils.hooks import RemovableHandle
from transformers.pytorch_utils import Conv1D

from probekit.engine.families import hidden_states
from probekit.engine.loading import tell_of_experts
from probekit.engine.quantisation import effective_weight
from probekit.storage.keys import digest


class Hookable(Protocol):
    """The parts of a `Network` that an intervention uses."""

    module: Any
    device: torch.device
    blocks: str
    projections: list[Any]
    replying: Tensor | None


@dataclass(frozen=True, eq=False)
class Steer:
    """Add `vector` to a block's output at every position that predicts a token of the reply."""

    layer: int
    vector: Tensor

    @property
    def key(self) -> str:
        return digest("steer", self.layer, self.vector.detach().cpu().numpy())

    def attach(self, network: Hookable) -> list[RemovableHandle]:
        vector = self.vector.to(network.device)
        return [_change_reply(network, self.layer, lambda states: vector)]


@dataclass(frozen=True, eq=False)
class SetCoordinate(Steer):
    """At the same positions, set the state's coordinate along a direction to a value, and leave the rest of it.

    Row n of `vector` is the unit direction for block `layer + n`, and `values[n]` is the coordinate to set there.
    """

    values: Tensor

    @property
    def key(self) -> str:
        return digest("set", super().key, self.values.cpu().numpy())

    def attach(self, network: Hookable) -> list[RemovableHandle]:
        def shift(unit: Tensor, value: Tensor, states: Tensor) -> Tensor:
            return (value - states.to(unit) @ unit)[..., None] * unit

        pairs = zip(self.vector.to(network.device), self.values.to(network.device), strict=True)
        return [_change_reply(network, self.layer + n, partial(shift, *pair)) for n, pair in enumerate(pairs)]


def _change_reply(network: Hookable, layer: int, shift: Callable[[Tensor], Tensor]) -> RemovableHandle:
    """Hook a block, so that `shift(states)` is added to its output at the positions that predict the reply."""

    def add(_: Any, __: Any, output: Any) -> Any:
        states, where = hidden_states(output), network.replying
        if where is None:  # Rows are one token long, or padded on the left.
            where = torch.arange(states.shape[1], device=states.device) == states.shape[1] - 1
        change = shift(states)
        steered = states + (where.to(change.device)[..., None] * change).to(states)
        return steered if isinstance(output, Tensor) else (steered, *output[1:])

    block = network.module.get_submodule(f"{network.blocks}.{layer}")
    handle: RemovableHandle = block.register_forward_hook(add)
    return handle


@dataclass(frozen=True)
class Noise:
    """Act as if each projection had a random matrix of low rank added (after Tice et al., 2024)."""

    size: float
    """The noise's standard deviation, as a share of the root mean square of the matrix it is added to."""
    rank: int
    seed: int

    @property
    def key(self) -> str:
        return digest("noise", self.size, self.rank, self.seed)

    def attach(self, network: Hookable) -> list[RemovableHandle]:
        generator, handles = torch.Generator().manual_seed(self.seed), []
        tell_of_experts(network.module, "Noise")
        for projection in network.projections:
            with align_module_device(projection):  # It may be waiting in host memory.
                weight = effective_weight(projection, network.module.dtype)
            weight = weight.T if isinstance(projection, Conv1D) else weight
            scale = self.size * weight.norm(dtype=torch.float32) / (weight.numel() * self.rank) ** 0.5
            # Copies that waited for the GPU would take longer than all the rest.
            down = torch.randn(weight.shape[1], self.rank, generator=generator).to(weight, non_blocking=True)
            up = torch.randn(self.rank, weight.shape[0], generator=generator).to(scale, non_blocking=True)
            up = (up * scale).to(weight)
            handles.append(projection.register_forward_hook(partial(_add_low_rank, down, up)))
        return handles


def _add_low_rank(down: Tensor, up: Tensor, _: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    return output + inputs[0] @ down @ up


Intervention = Steer | Noise
