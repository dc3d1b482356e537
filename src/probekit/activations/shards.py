"""A store's files, which name their own contents, and working out which of them it still lacks.

An *item* is one token sequence with its span: a statement, a transcript, or a question with one option.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from probekit.engine.choices import LOGPROB, layer_column
from probekit.engine.devices import not_finite_advice
from probekit.engine.forward import Reading
from probekit.engine.packing import shared_length
from probekit.engine.render import Rendered
from probekit.errors import ProbekitError
from probekit.progress import warn
from probekit.storage.files import atomic
from probekit.storage.keys import digest

SHARD_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Shard:
    path: Path
    keys: list[str]
    counts: list[int]
    """How many vectors each item has in a layer: one, or one for each token of its span."""
    columns: frozenset[str]

    @classmethod
    def open(cls, path: Path) -> "Shard":
        with _mapped(path) as file:
            keys = [key.tobytes().hex() for key in file.get_tensor("keys").numpy()]
            return cls(
                path, keys, file.get_tensor("counts").tolist(), frozenset(file.keys()) - {"keys", "counts"}
            )

    def take(self, column: str, index: Tensor) -> Tensor:
        with _mapped(self.path) as file:
            values: Tensor = file.get_tensor(column)
            return values[index]


def write_shard(
    path: Path, keys: Sequence[str], counts: Sequence[int], columns: Mapping[str, Tensor]
) -> None:
    for name, values in columns.items():
        extremes = torch.stack(values.aminmax())  # A NaN spreads to both; far quicker than a mask.
        if not extremes.isfinite().all():
            raise ProbekitError(
                f"A value in {name.replace('.', ' ')} is not finite in {str(values.dtype).removeprefix('torch.')}, "
                f"so it was not stored. {not_finite_advice(values.dtype)}"
            )
    index = {
        "keys": torch.frombuffer(bytearray.fromhex("".join(keys)), dtype=torch.uint8).view(len(keys), -1),
        "counts": torch.tensor(counts),
    }
    with atomic(path) as scratch:
        try:
            save_file({**index, **columns}, scratch)
        except SafetensorError as error:
            raise ProbekitError(f"Cannot write {path}: {error}") from error


@contextmanager
def _mapped(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, framework="pt") as file:
            yield file
    except (SafetensorError, OSError) as error:
        raise ProbekitError(
            f"The shard {path} is missing or damaged. Run the command that made the store again; "
            "it computes only what is lost."
        ) from error


@dataclass(frozen=True)
class Chunk:
    """The work that fills one shard."""

    items: dict[str, Rendered]
    reading: Reading

    @cached_property
    def counts(self) -> list[int]:
        return [self.reading.vectors_of(item) for item in self.items.values()]

    def file_name(self, prefix: str) -> str:
        columns = [*map(layer_column, self.reading.layers), *[LOGPROB] * self.reading.logprob]
        return f"{prefix}-{digest(list(self.items), sorted(columns))}.safetensors"


def intact_shards(folder: Path, prefix: str) -> list[Shard]:
    shards = []
    for path in sorted(folder.glob(f"{prefix}-*.safetensors")):
        try:
            shards.append(Shard.open(path))
        except ProbekitError:
            warn(f"{path} is damaged; its rows will be computed again.")
    return shards


def columns_held(shards: Sequence[Shard]) -> dict[str, frozenset[str]]:
    held: dict[str, frozenset[str]] = {}
    for shard in shards:
        for key in shard.keys:
            held[key] = held[key] | shard.columns if key in held else shard.columns
    return held


def plan_chunks(
    rows: Sequence[Mapping[str, Rendered]],
    reading: Reading,
    held: Mapping[str, frozenset[str]],
    vector_bytes: int,
    most_tokens: int,
) -> list[Chunk]:
    """Cut in file order, so that a resumed run makes the very shards that an unbroken one would."""
    lacking: dict[Reading, list[dict[str, Rendered]]] = defaultdict(list)
    needs: dict[frozenset[str], Reading] = {}
    planned = set()
    for row in rows:
        by_need: dict[Reading, dict[str, Rendered]] = defaultdict(dict)
        for key, item in row.items():
            have = held.get(key, frozenset())
            if have not in needs:
                layers = tuple(layer for layer in reading.layers if layer_column(layer) not in have)
                needs[have] = replace(reading, layers=layers, logprob=reading.logprob and LOGPROB not in have)
            if (needs[have].layers or needs[have].logprob) and key not in planned:
                by_need[needs[have]][key] = item
                planned.add(key)
        for need, items in by_need.items():
            lacking[need].append(items)
    return [
        chunk for need, parts in lacking.items() for chunk in _cut(parts, need, vector_bytes, most_tokens)
    ]


def _cut(
    rows: Sequence[dict[str, Rendered]], reading: Reading, vector_bytes: int, most_tokens: int
) -> Iterator[Chunk]:
    items: dict[str, Rendered] = {}
    size = tokens = 0
    previous = np.empty(0, dtype=np.int32)
    for row in rows:  # A question's options stay together, to share their prefix.
        items |= row
        size += sum(map(reading.vectors_of, row.values())) * len(reading.layers) * vector_bytes
        for item in row.values():
            tokens += max(1, item.stop - shared_length(previous, item.tokens))
            previous = item.tokens
        if size >= SHARD_BYTES or tokens >= most_tokens:
            yield Chunk(items, reading)
            items, size, tokens = {}, 0, 0
    if items:
        yield Chunk(items, reading)
