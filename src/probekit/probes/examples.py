"""Rows of a store as a probe sees them: held in memory where they fit, and streamed where they do not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from probekit.activations.store import Rows
from probekit.storage.files import Json

DEFAULT_MEMORY = 2**30
# Reading, centring and multiplying a block each hold about one copy of it.
COPIES = 4


@dataclass(frozen=True)
class Block:
    rows: slice
    """Which of the examples these are."""
    states: Tensor  # (layers, rows, slots, width), zero where there is no vector
    mask: Tensor  # (rows, slots)

    def row_means(self, layers: slice = slice(None)) -> Tensor:
        """(layers, rows, width)"""
        states = self.states[layers]
        return states[:, :, 0] if states.shape[2] == 1 else states.sum(dim=2) / self.mask.sum(dim=1)[:, None]


@dataclass(frozen=True)
class Examples:
    """Some rows of a store, at some layers.

    A slot is one of a question's options or one of a span's tokens; other rows have a single slot.
    """

    store: Rows
    rows: Sequence[int]
    layers: Sequence[int]
    device: torch.device
    memory: int = DEFAULT_MEMORY

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def records(self) -> list[Json]:
        return [self.store.rows[row] for row in self.rows]

    @property
    def has_options(self) -> bool:
        return bool(self.store.manifest["kind"] == "questions")

    @property
    def fits_in_memory(self) -> bool:
        return self._rows_in_a_block >= len(self)

    def by_layer_group(self) -> Iterator["Examples"]:
        """All layers together if they fit; else as many at a time as do, so that each is read only once."""
        count = max(1, self.memory // (COPIES * self._row_bytes * len(self)))
        for start in range(0, len(self.layers), count):
            yield replace(self, layers=self.layers[start : start + count])

    def blocks(self) -> Iterator[Block]:
        step = self._rows_in_a_block
        for start in range(0, len(self), step):
            rows = self.rows[start : start + step]
            mask = self.store.mask(rows).to(self.device)
            states = torch.empty(
                len(self.layers), *mask.shape, self.store.manifest["width"], device=self.device
            )
            for number, layer in enumerate(self.layers):
                states[number] = self.store.padded(layer, rows)
            if self.has_options:  # What the options share says nothing about which is right.
                states -= states.sum(dim=2, keepdim=True) / mask.sum(dim=1)[:, None, None]
                states *= mask[..., None]
            yield Block(slice(start, start + len(rows)), states, mask)

    def each_row(self) -> Iterator[Tensor]:
        """Yield each row's (layers, vectors, width)."""
        for block in self.blocks():
            for at, row in enumerate(self.rows[block.rows]):
                yield block.states[:, at, : self.store.sizes[row]]

    @property
    def _row_bytes(self) -> int:
        return 4 * int(self.store.manifest["width"]) * max(self.store.sizes[row] for row in self.rows)

    @property
    def _rows_in_a_block(self) -> int:
        return max(1, self.memory // (COPIES * self._row_bytes * len(self.layers)))
