"""Parquet files, measured before they are unpacked."""

import json
from typing import Any

from probekit.data.readers.columns import ColumnMap
from probekit.data.readers.entries import MAX_CHARACTERS, TOO_DEEP, TOO_LONG, Parsed, check_unpacked_size
from probekit.data.readers.memory import typed_entries
from probekit.errors import ProbekitError

SIGNATURE = b"PAR1"
# What a value and a row take as Python objects, however few bits they take in the file.
_BYTES_PER_VALUE, _BYTES_PER_ROW = 32, 500
_BATCH_ROWS = 4096


def parse_parquet(content: bytes, source: str, mapping: ColumnMap) -> Parsed:
    """Read a Parquet file's rows as entries."""
    import pyarrow
    import pyarrow.parquet

    try:
        _check_size(content, source)
        table = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content)).read()
        # `datasets` stores a class label as a number, and keeps the names here.
        written_by_datasets = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
        features = written_by_datasets.get("info", {}).get("features", {})
        return Parsed(typed_entries(table.to_pylist(), features, source, mapping), "Parquet")
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        if "deep" in str(error):
            raise ProbekitError(f"{source}: {TOO_DEEP}") from error
        raise ProbekitError(f"{source}: this Parquet file is damaged or cut off.") from error


def _check_size(content: bytes, source: str) -> None:
    """Refuse a file past the limits: first by its footer, then by its texts, with repeats left packed."""
    import pyarrow
    import pyarrow.parquet

    footer = pyarrow.parquet.read_metadata(pyarrow.BufferReader(content))
    stored = as_objects = 0
    batch_rows, by_prefix = _BATCH_ROWS, set()
    for number in range(footer.num_row_groups):
        group = footer.row_group(number)
        if group.total_byte_size > MAX_CHARACTERS * max(1, group.num_rows):
            raise ProbekitError(f"{source}, row group {number + 1}: {TOO_LONG}")
        as_objects += group.num_rows * _BYTES_PER_ROW
        for index in range(group.num_columns):
            chunk = group.column(index)
            stored += chunk.total_uncompressed_size
            as_objects += chunk.num_values * (_BYTES_PER_VALUE + max(0, footer.schema.column(index).length))
            if any(name.endswith("_BYTE_ARRAY") for name in chunk.encodings):
                # These cannot be read packed, and each text may be as long as the whole chunk.
                by_prefix.add(index)
                worst_row = chunk.total_uncompressed_size * chunk.num_values // max(1, group.num_rows)
                batch_rows = max(1, min(batch_rows, 4 * MAX_CHARACTERS // max(1, worst_row)))
    check_unpacked_size(stored + as_objects, len(content), source)

    packed = [index for index in range(footer.num_columns) if index not in by_prefix]
    file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content), read_dictionary=packed)
    rows_before, total = 0, as_objects
    for number in range(footer.num_row_groups):
        for batch in file.iter_batches(batch_rows, row_groups=[number], use_threads=False):
            sizes = _sizes(batch.to_struct_array())
            if sizes.max(initial=0) > MAX_CHARACTERS:
                raise ProbekitError(f"{source}, row {rows_before + sizes.argmax() + 1}: {TOO_LONG}")
            rows_before, total = rows_before + len(batch), total + int(sizes.sum())
            check_unpacked_size(total, len(content), source)


def _sizes(array: Any) -> Any:
    """Return the bytes of text in each of an Arrow array's values."""
    import numpy
    import pyarrow
    import pyarrow.compute

    types, kind, nothing = pyarrow.types, array.type, numpy.zeros(len(array), numpy.int64)
    if isinstance(array, pyarrow.ExtensionArray):
        return _sizes(array.storage)
    if types.is_dictionary(kind):
        lengths = numpy.append(_sizes(array.dictionary), 0)  # The last stands for a missing value.
        return lengths[array.indices.cast(pyarrow.int64()).fill_null(-1).to_numpy()]
    if types.is_struct(kind):
        return sum((_sizes(array.field(index)) for index in range(kind.num_fields)), nothing)
    if types.is_fixed_size_list(kind):
        return _sizes(array.cast(pyarrow.list_(kind.value_type)))
    if hasattr(array, "offsets"):  # a list or a map
        ends = numpy.append(0, numpy.cumsum(_sizes(array.values) + 1))
        return numpy.diff(ends[array.offsets.to_numpy()])
    if kind in (pyarrow.string(), pyarrow.large_string(), pyarrow.binary(), pyarrow.large_binary()):
        return nothing + pyarrow.compute.binary_length(array).fill_null(0).to_numpy()
    return nothing
