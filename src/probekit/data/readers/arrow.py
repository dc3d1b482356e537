"""Parquet files, and the Arrow tables that Hub sets arrive as."""

import json
import math
from typing import Any

from probekit.data.readers.columns import ColumnMap
from probekit.data.readers.entries import MAX_CHARACTERS, TOO_LONG, Entry, Parsed
from probekit.errors import ProbekitError


def looks_like_parquet(content: bytes) -> bool:
    return content.startswith(b"PAR1")


def parse_parquet(content: bytes, source: str, mapping: ColumnMap) -> Parsed:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content))
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            if group.total_byte_size > MAX_CHARACTERS * max(1, group.num_rows):
                raise ProbekitError(f"{source}, row group {number + 1}: {TOO_LONG}")
        table = file.read()
        # `datasets` stores a class label as a number, and keeps the names here.
        written_by_datasets = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
        features = written_by_datasets.get("info", {}).get("features", {})
        return Parsed(typed_entries(table.to_pylist(), features, source, mapping), "Parquet")
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise ProbekitError(f"{source}: this Parquet file is damaged or cut off.") from error


def typed_entries(
    rows: list[dict[str, Any]], features: dict[str, Any], source: str, mapping: ColumnMap
) -> list[Entry]:
    """Entries with class labels by name, since class 0 may well be "true", and NaN as missing."""
    class_names = {
        column: dict(enumerate(feature["names"]))
        for column, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }
    for row in rows:
        for column, value in row.items():
            if column in class_names:
                row[column] = class_names[column].get(value)
            elif isinstance(value, float) and math.isnan(value):
                row[column] = None
    return [Entry(source, f"row {number}", row, mapping) for number, row in enumerate(rows, 1)]
