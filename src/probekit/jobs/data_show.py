"""`probekit data show`: what a source was read as."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from probekit.data.records import Kind
from probekit.data.sources import load_data, row_to_json


@dataclass(frozen=True)
class DataResult:
    kind: Kind
    rows: list[dict[str, Any]]
    notes: tuple[str, ...]


def data_show(data: str | Path) -> DataResult:
    """Read a file, a folder, a Hub data set or a built-in name, as every other command would."""
    loaded = load_data(data)
    return DataResult(loaded.kind, [row_to_json(row) for row in loaded.rows], loaded.notes)
