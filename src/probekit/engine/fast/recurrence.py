"""A recurrent layer's way through a trie: each chain of tokens starts from the state at which its parent ended."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from probekit.engine.packing import Batch, Indices

NONE = -1


class Lanes:
    """What the recurrent layers remember of each row that is being written: their last inputs, and their state."""

    def __init__(self, count: int) -> None:
        self._count, self._kept = count, dict[tuple[str, int], Tensor]()

    def of(self, name: str, layer: int, like: Tensor) -> Tensor:
        if (name, layer) not in self._kept:
            self._kept[name, layer] = like.new_zeros(self._count, *like.shape[1:])
        return self._kept[name, layer]


class Chains:
    """The recurrence of a pass that holds whole rows. Chains of one depth run side by side."""

    def __init__(self, parents: Indices, put: Callable[[Tensor], Tensor], lasts: Sequence[int] = ()) -> None:
        """`parents` has the place of the token before each, or `NONE`. The states after `lasts` can be kept."""
        places = np.arange(len(parents))
        is_kept = np.isin(places, [*parents[parents != places - 1], *lasts])
        firsts = np.flatnonzero((parents != places - 1) | (places == 0) | np.roll(is_kept, 1))
        stops = np.append(firsts[1:], len(parents))
        is_kept[parents[firsts][parents[firsts] != NONE]] = True
        # The number of the state after each token. The entry at the end is for a parent of NONE.
        states = np.append(np.where(is_kept, np.cumsum(is_kept) - 1, NONE), NONE)
        depths = np.full(len(parents) + 1, -1)
        for first, stop in zip(firsts, stops, strict=True):
            depths[stop - 1] = depths[parents[first]] + 1
        chains = np.stack([firsts, stops - firsts, states[parents[firsts]], states[stops - 1]], axis=1)
        order = np.lexsort((firsts - stops, depths[stops - 1]))  # The longest of each depth starts first.
        self._levels = put(torch.from_numpy(chains[order]).int()).split(
            np.bincount(depths[stops - 1]).tolist()
        )
        self._parents, self._put, self._count = np.append(parents, NONE), put, int(is_kept.sum())
        self._taps: Tensor | None = None
        self._lasts, self._last_states = (put(torch.tensor(x).long()) for x in (lasts, states[list(lasts)]))
        self._keeping: tuple[Lanes, Tensor] | None = None

    @classmethod
    def of(cls, batch: Batch, put: Callable[[Tensor], Tensor]) -> "Chains":
        parents = np.full(batch.tokens.numel(), NONE)
        for path in batch.paths:
            parents[path[1:]] = path[:-1]
        return cls(parents, put)

    def keep_in(self, lanes: Lanes, numbers: Tensor) -> None:
        """Leave what follows each of `lasts` in the lane of that number."""
        self._keeping = lanes, numbers

    def convolved(self, kernels: Any, layer: int, inputs: Tensor, conv: nn.Conv1d) -> Tensor:
        if self._taps is None:
            taps = [np.arange(len(inputs))]
            while len(taps) < conv.kernel_size[0]:
                taps.insert(0, self._parents[taps[0]])
            self._taps = self._put(torch.from_numpy(np.stack(taps, axis=1)))
        if self._keeping:
            (lanes, numbers), latest = self._keeping, self._taps[self._lasts, 1:]
            history = inputs[latest] * (latest != NONE)[..., None]
            lanes.of("inputs", layer, history)[numbers] = history
        return kernels.convolved(inputs, conv, self._taps)

    def scanned(self, scan: Any, layer: int, q: Tensor, k: Tensor, v: Tensor, *gates: Tensor) -> Tensor:
        states = v.new_empty(self._count + 1, *v.shape[1:], k.shape[-1], dtype=torch.float32)
        out = v.new_empty(v.shape)
        for chains in self._levels:
            scan(q, k, v, *gates, chains, states, out)
        if self._keeping:
            lanes, numbers = self._keeping
            lanes.of("states", layer, states)[numbers] = states[self._last_states]
        return out


class OneStep:
    """The recurrence of a pass that adds one token to each of some lanes."""

    def __init__(self, lanes: Lanes, numbers: Tensor) -> None:
        self._lanes, self._numbers = lanes, numbers
        places = torch.arange(len(numbers), device=numbers.device)
        self._chains = torch.stack([places, torch.ones_like(places), numbers, numbers], dim=1).int()

    def convolved(self, kernels: Any, layer: int, inputs: Tensor, conv: nn.Conv1d) -> Tensor:
        history = self._lanes.of("inputs", layer, inputs)
        window = torch.cat([history[self._numbers], inputs[:, None]], dim=1)
        history[self._numbers] = window[:, 1:]
        taps = torch.arange(window.shape[:2].numel(), device=inputs.device).view(window.shape[:2])
        return kernels.convolved(window.flatten(0, 1), conv, taps)

    def scanned(self, scan: Any, layer: int, q: Tensor, k: Tensor, v: Tensor, *gates: Tensor) -> Tensor:
        out = v.new_empty(v.shape)
        scan(q, k, v, *gates, self._chains, self._lanes.of("states", layer, v), out)
        return out
