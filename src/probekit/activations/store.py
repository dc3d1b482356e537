"""Reading a finished store, or several as one."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from probekit.activations.run import FOLLOW_UP, MANIFEST, CacheResult, folder_of
from probekit.activations.shards import Shard
from probekit.engine.choices import LOGPROB, layer_column
from probekit.errors import ProbekitError
from probekit.storage.files import Json, read_manifest, read_rows

STORE_FORMAT = 1
_FIELDS = (
    "kind",
    "model",
    "site",
    "pool",
    "span",
    "template",
    "width",
    "layers",
    "rows",
    "rows_file",
    "shards",
)


class _Place(NamedTuple):
    shard: int
    item: int
    first: int
    vectors: int


class Rows(ABC):
    """Rows with activations: a store, or several read as one."""

    manifest: Json
    rows: list[Json]
    sizes: list[int]
    """How many vectors each row has: one, one an option, or one a token."""

    @abstractmethod
    def vectors(self, layer: int, rows: Sequence[int]) -> Tensor:
        """(vectors, width): the rows' vectors, end to end."""

    def origin(self, row: int) -> int:
        """Which store the row is from."""
        return 0

    def mask(self, rows: Sequence[int]) -> Tensor:
        """(rows, slots): which of `padded`'s slots are real."""
        sizes = torch.tensor([self.sizes[row] for row in rows])
        return torch.arange(int(sizes.max())) < sizes[:, None]

    def padded(self, layer: int, rows: Sequence[int]) -> Tensor:
        """(rows, slots, width), zero where `mask` is false."""
        vectors, mask = self.vectors(layer, rows), self.mask(rows)
        if mask.all():
            return vectors.view(*mask.shape, -1)
        spread = vectors.new_zeros(*mask.shape, vectors.shape[-1])
        spread[mask] = vectors
        return spread


class Store(Rows):
    """A store on disk, whose shards are read by memory map."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.manifest = read_manifest(self.path / MANIFEST, "store", STORE_FORMAT, _FIELDS)
        self.layers: tuple[int, ...] = tuple(self.manifest["layers"])
        self.rows = read_rows(self._inside(self.manifest["rows_file"]))
        if len(self.rows) != self.manifest["rows"]:
            raise ProbekitError(f"The store {path} is damaged: some of its rows are missing.")
        self._shards = [Shard.open(self._inside(name)) for name in self.manifest["shards"]]
        # Layers that were computed together lie in the same shards, and share one index.
        self._indexes: dict[tuple[int, ...], dict[str, _Place]] = {}
        places = self._places(layer_column(self.layers[0]))
        self.sizes = [sum(places[key].vectors for key in row["items"]) for row in self.rows]
        self._paired = self.manifest["span"] == FOLLOW_UP
        if self._paired:
            self.sizes = [1] * len(self.rows)

    def vectors(self, layer: int, rows: Sequence[int]) -> Tensor:
        vectors = self._column(layer_column(layer), rows)
        return vectors[::2].float() - vectors[1::2].float() if self._paired else vectors

    def logprobs(self, rows: Sequence[int]) -> list[list[float]]:
        values = iter(self._column(LOGPROB, rows).tolist())
        return [[next(values) for _ in self.rows[row]["items"]] for row in rows]

    def _column(self, column: str, rows: Sequence[int]) -> Tensor:
        places = self._places(column)
        wanted: dict[int, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        size = 0
        for place in (places[key] for row in rows for key in self.rows[row]["items"]):
            first, count = (place.item, 1) if column == LOGPROB else (place.first, place.vectors)
            sources, targets = wanted[place.shard]
            sources += range(first, first + count)
            targets += range(size, size + count)
            size += count
        result = None
        for shard, (sources, targets) in wanted.items():
            values = self._shards[shard].take(column, torch.from_numpy(np.array(sources)))
            result = values.new_empty(size, *values.shape[1:]) if result is None else result
            result[torch.from_numpy(np.array(targets))] = values
        assert result is not None
        return result

    def _places(self, column: str) -> dict[str, _Place]:
        holders = tuple(number for number, shard in enumerate(self._shards) if column in shard.columns)
        if holders not in self._indexes:
            places = {}
            for number in holders:
                shard, first = self._shards[number], 0
                for item, (key, count) in enumerate(zip(shard.keys, shard.counts, strict=True)):
                    places[key] = _Place(number, item, first, count)
                    first += count
            if any(key not in places for row in self.rows for key in row["items"]):
                raise ProbekitError(f"The store {self.path} is damaged: {column} is missing for some rows.")
            self._indexes[holders] = places
        return self._indexes[holders]

    def _inside(self, name: str) -> Path:
        if Path(name).name != name:
            raise ProbekitError(f"The store {self.path} is damaged: it names a file outside itself, {name}.")
        return self.path / "shards" / name


class StatesInMemory(Rows):
    """Transcripts whose states were never stored. A layer is named by its place among those given."""

    def __init__(self, states: Sequence[Tensor], rows: list[Json]) -> None:
        """Each of `states` is a row's (layers, tokens, width)."""
        self._states, self.rows = states, rows
        self.manifest = {"kind": "transcripts", "pool": "tokens", "width": states[0].shape[-1]}
        self.sizes = [row.shape[1] for row in states]

    def vectors(self, layer: int, rows: Sequence[int]) -> Tensor:
        return torch.cat([self._states[row][layer] for row in rows])


class _MissingLayer(ProbekitError, KeyError):
    __str__ = ProbekitError.__str__


class Activations(Mapping[int, Tensor]):
    """A store's layers by number, each read from disk when it is asked for.

    A layer is (rows, width). For questions it is (rows, options, width), and for a store of every token
    (rows, tokens, width); both are zero where `mask` is false.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._all = range(len(store.rows))
        self._has_slots = store.manifest["kind"] == "questions" or store.manifest["pool"] == "tokens"

    @property
    def path(self) -> Path:
        return self._store.path

    @property
    def rows(self) -> list[Json]:
        """Each row's id, text and label, in order."""
        return [{key: value for key, value in row.items() if key != "items"} for row in self._store.rows]

    @property
    def mask(self) -> Tensor | None:
        """(rows, options or tokens), true where there is a vector; None where a row has just one."""
        return self._store.mask(self._all) if self._has_slots else None

    def __getitem__(self, layer: int) -> Tensor:
        if layer not in self:
            raise _MissingLayer(
                f"The store {self._store.path} has layers {list(self)}, and no layer {layer}."
            )
        return (self._store.padded if self._has_slots else self._store.vectors)(layer, self._all)

    def __contains__(self, layer: object) -> bool:
        return layer in self._store.layers

    def __iter__(self) -> Iterator[int]:
        return iter(self._store.layers)

    def __len__(self) -> int:
        return len(self._store.layers)


def load_activations(path: str | Path | CacheResult) -> Activations:
    """Open a store.

    Args:
        path: The store's folder, or the result of `cache`.

    Returns:
        A mapping from each layer to its tensor, with the rows in file order. It also has `rows` and `mask`.
    """
    return Activations(Store(folder_of(path, "store")))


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
