"""Several stores read as one."""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor

from probekit.activations.store import Rows, Store


class PooledStores(Rows):
    """The rows of each store in turn. The stores must match in model and site."""

    def __init__(self, stores: Sequence[Store]) -> None:
        self.stores = stores
        self.manifest = stores[0].manifest
        self.rows = [row for store in stores for row in store.rows]
        self.sizes = [size for store in stores for size in store.sizes]
        self._origins = [
            (number, row) for number, store in enumerate(stores) for row in range(len(store.rows))
        ]

    def origin(self, row: int) -> int:
        return self._origins[row][0]

    def rows_of(self, store: int) -> list[int]:
        return [row for row, (number, _) in enumerate(self._origins) if number == store]

    def vectors(self, layer: int, rows: Sequence[int]) -> Tensor:
        runs = groupby((self._origins[row] for row in rows), key=lambda origin: origin[0])
        parts = [self.stores[number].vectors(layer, [row for _, row in run]) for number, run in runs]
        return parts[0] if len(parts) == 1 else torch.cat(parts)
