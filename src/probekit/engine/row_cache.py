"""Keys and values that outlive a forward pass, written in place."""

from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache


class RowCache(DynamicCache):
    """A buffer of (rows, heads, columns, head width) for each layer. `aim` says where the next pass writes."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self.capacity = 0
        """Buffers grow to this many columns when they next run short."""
        self._count, self._buffers = rows, dict[tuple[int, int], Tensor]()
        self.aim(slice(0), 0, 0)

    def aim(self, rows: slice, columns: Tensor | int, width: int) -> None:
        """`columns` is (rows, tokens), or one first column for all. The pass sees the first `width`."""
        self._rows, self._columns, self._width = rows, columns, width

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        return self._written((layer, 0), keys), self._written((layer, 1), values)

    def _written(self, name: tuple[int, int], states: Tensor) -> Tensor:
        buffer = self._buffers.get(name)
        if buffer is None or buffer.shape[2] < self._width:
            # Zeros, since a masked NaN would still spoil attention. Kernels want aligned rows.
            columns = -(-max(self.capacity, self._width) // 16) * 16
            grown = states.new_zeros(self._count, states.shape[1], columns, states.shape[3])
            if buffer is not None:
                grown[:, :, : buffer.shape[2]] = buffer
            buffer = self._buffers[name] = grown
        seen = buffer[self._rows, :, : self._width]
        if isinstance(self._columns, int):
            seen[:, :, self._columns :] = states
        else:
            seen.scatter_(2, self._columns.to(states.device)[:, None, :, None].expand_as(states), states)
        return seen

    def copy_first_row(self, columns: int) -> None:
        for buffer in self._buffers.values():
            buffer[1:, :, :columns] = buffer[:1, :, :columns]

    def move_rows(self, order: list[int]) -> None:
        """Put the first rows in this order."""
        index = torch.tensor(order)
        for buffer in self._buffers.values():
            buffer[: len(order)] = buffer[index.to(buffer.device)]
