"""One file of a store. It names its own contents, so a store can be resumed from its shards alone.

An *item* is one token sequence with its span: a statement, a transcript, or a question with one option.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from probekit.errors import ProbekitError
from probekit.storage.files import atomic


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
                "so it was not stored. Use a wider precision, such as float32."
            )
    index = {
        "keys": torch.tensor([list(bytes.fromhex(key)) for key in keys], dtype=torch.uint8),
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
