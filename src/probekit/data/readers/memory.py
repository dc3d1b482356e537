"""Rows in memory: a list of dicts, a DataFrame, a `datasets.Dataset`, or a result's rows."""

from collections.abc import Iterable, Mapping, Sized
from typing import Any

from probekit.data.readers.columns import UNMAPPED, ColumnMap
from probekit.data.readers.entries import MAX_LEVELS, TOO_DEEP, Entry, Parsed, listed, shown
from probekit.errors import ProbekitError

_ACCEPTED = "Give a name or path, a list of dicts, a DataFrame or a Dataset."
_MISSING_TYPES = ("NAType", "NaTType")  # pandas' own, told by name so that it need not be imported


def describe(data: Any) -> str:
    """Name rows in memory by their type and number."""
    rows = data.rows if isinstance(getattr(data, "rows", None), list | tuple) else data
    if not isinstance(rows, Sized) or isinstance(rows, Mapping | bytes):
        return f"a {type(data).__name__}"
    return f"a {type(data).__name__} of {len(rows):,} row{'s' * (len(rows) != 1)}"


def parse_memory(data: Any, mapping: ColumnMap = UNMAPPED) -> Parsed:
    """Read rows in memory as entries. The rows are copied, and the caller's are left as they were."""
    source = describe(data)
    features: dict[str, Any] = {}
    if isinstance(data, Mapping):
        rows = _rows_of_columns(data, source)
    elif hasattr(data, "iloc") and hasattr(data, "columns"):
        if data.columns.has_duplicates:
            raise ProbekitError(
                f"{source}: two columns have one name, among {listed(map(str, data.columns))}."
            )
        named_index = data.index.name is not None and data.index.name not in data.columns
        rows = (data.reset_index() if named_index else data).to_dict("records")
    elif hasattr(data, "features") and hasattr(data, "with_format"):
        rows, features = data.with_format(None), data.features.to_dict() if data.features else {}
    elif hasattr(data, "to_pylist"):
        rows = data.to_pylist()
    elif names := getattr(getattr(data, "dtype", None), "names", None):  # NumPy's records
        rows = [dict(zip(names, row, strict=True)) for row in data]
    else:
        rows = getattr(data, "rows", data)
    if not isinstance(rows, Iterable) or isinstance(rows, bytes):
        raise ProbekitError(f"The data is {source}, which holds no rows. {_ACCEPTED}")
    return Parsed(typed_entries(rows, features, source, mapping), "rows in memory")


def _rows_of_columns(data: Mapping[Any, Any], source: str) -> list[dict[Any, Any]]:
    if data and all(hasattr(split, "features") for split in data.values()):
        raise ProbekitError(f"The data has several splits. Give one, as in data[{shown(next(iter(data)))}].")
    are_lists = all(
        isinstance(column, Sized) and not isinstance(column, str | Mapping) for column in data.values()
    )
    if not are_lists or len(set(map(len, data.values()))) != 1:
        raise ProbekitError(f"The data is {source}, whose values are not columns of one length. {_ACCEPTED}")
    return [dict(zip(data, values, strict=True)) for values in zip(*data.values(), strict=True)]


def typed_entries(
    rows: Iterable[Any], features: dict[str, Any], source: str, mapping: ColumnMap
) -> list[Entry]:
    """Make entries of typed rows. Class labels are read by name, since class 0 may well be "true"."""
    class_names = {
        column: dict(enumerate(feature["names"]))
        for column, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }
    entries = []
    for number, row in enumerate(rows, 1):
        if not isinstance(row, Mapping):
            raise ProbekitError(f"{source}, row {number}: a row should be a dict, but this is {shown(row)}.")
        values = _as_json_has_it(row, f"{source}, row {number}")
        values |= {column: names.get(values.get(column)) for column, names in class_names.items()}
        entries.append(Entry(source, f"row {number}", values, mapping))
    return entries


def _as_json_has_it(value: Any, place: str, level: int = 0) -> Any:
    """Return the value with arrays and tuples as lists, NumPy's scalars as Python's, and NaN as missing."""
    if value is None or type(value) in (str, int, bool):
        return value
    if level > MAX_LEVELS:
        raise ProbekitError(f"{place}: {TOO_DEEP}")
    if type(value).__name__ in _MISSING_TYPES:
        return None
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _as_json_has_it(item, place, level + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json_has_it(item, place, level + 1) for item in value]
    return None if isinstance(value, float) and value != value else value
