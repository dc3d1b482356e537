"""Rows in memory: a list of dicts, a DataFrame, a `datasets.Dataset`, or a result's rows."""

from collections.abc import Iterable, Mapping, Sized
from typing import Any

from probekit.data.readers.arrow import typed_entries
from probekit.data.readers.assembly import assemble
from probekit.data.readers.columns import UNMAPPED
from probekit.data.readers.entries import Parsed
from probekit.data.records import Data
from probekit.errors import ProbekitError


def describe(data: Any) -> str:
    rows = data.rows if isinstance(getattr(data, "rows", None), list | tuple) else data
    return f"a {type(data).__name__}" + (f" of {len(rows):,} rows" if isinstance(rows, Sized) else "")


def read_memory(data: Any) -> Data:
    source, features = describe(data), {}
    if hasattr(data, "to_list") and hasattr(data, "column_names"):
        rows, features = data.to_list(), data.features.to_dict()
    elif hasattr(data, "iloc"):
        rows = data.to_dict("records")
    else:
        rows = getattr(data, "rows", data)
    if not isinstance(rows, Iterable) or not all(isinstance(row, Mapping) for row in rows):
        raise ProbekitError(f"{source} is not data. Give a path, a list of dicts, a DataFrame or a Dataset.")
    entries = typed_entries(list(map(dict, rows)), features, source, UNMAPPED)
    return assemble(Parsed(entries, "rows in memory"), source)
