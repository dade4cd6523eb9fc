"""Parquet files. Their size is measured before they are unpacked."""

import base64
import math
from pathlib import Path
from typing import Any

from agents.data.tables.table import MAX_DEPTH, DataTable, Row, check_shape, check_unpacked
from store import InputError


def read_parquet(path: Path, data: bytes) -> DataTable:
    """The file's rows, with dates and decimals as text."""
    import pyarrow
    from pyarrow import parquet

    try:
        _check_size(path, data)
        table = parquet.ParquetFile(pyarrow.BufferReader(data)).read(use_threads=False)
        if len(set(table.column_names)) < table.num_columns:
            raise InputError(f"{path} has two columns of one name. Rename one.")
        for index, column in enumerate(table.schema):
            if pyarrow.types.is_float32(column.type):  # through text, so that 0.1 does not become 0.10000000149
                table = table.set_column(index, column.name, table[index].cast("string").cast("float64"))
        records = [{name: _as_json(value, 1) for name, value in record.items()} for record in table.to_pylist()]
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = " ".join(str(error).split())[:100]
        raise InputError(f"{path} cannot be read as Parquet ({cause}). It may be damaged or cut short.") from None
    rows = (Row(line, record) for line, record in enumerate(records, 1))
    filled = tuple(row for row in rows if any(value is not None for value in row.values.values()))
    return DataTable(path, tuple(table.column_names), filled, "row")


def _check_size(path: Path, data: bytes) -> None:
    """Measure the content without holding it: by the metadata, and then with its dictionaries left packed."""
    import pyarrow
    from pyarrow import parquet

    metadata = parquet.read_metadata(pyarrow.BufferReader(data))
    groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
    chunks = [(index, group.column(index)) for group in groups for index in range(metadata.num_columns)]
    check_shape(path, columns=metadata.num_columns, cells=sum(chunk.num_values for _, chunk in chunks))
    fixed = sum(chunk.num_values * max(metadata.schema.column(index).length, 0) for index, chunk in chunks)
    check_unpacked(path, len(data), max(fixed, sum(group.total_byte_size for group in groups)))
    packed = {chunk.path_in_schema for _, chunk in chunks if chunk.has_dictionary_page}
    file, size = parquet.ParquetFile(pyarrow.BufferReader(data), read_dictionary=list(packed)), 0
    for group in range(len(groups)):
        for batch in file.iter_batches(256, row_groups=[group], use_threads=False):
            size += sum(map(_unpacked_bytes, batch.columns))
            check_unpacked(path, len(data), size)


def _unpacked_bytes(array: Any) -> int:
    from pyarrow import compute, types

    if types.is_dictionary(array.type) and not types.is_primitive(array.type.value_type):
        return int(compute.sum(compute.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    if types.is_struct(array.type):
        return sum(map(_unpacked_bytes, array.flatten()))
    if types.is_map(array.type):
        return _unpacked_bytes(array.values)
    return _unpacked_bytes(array.flatten()) if hasattr(array, "value_lengths") else int(array.nbytes)


def _as_json(value: object, depth: int) -> object:
    """A Parquet value as a JSON value. Bytes that are not text become base64."""
    if depth > MAX_DEPTH:
        raise ValueError(f"values are nested more than {MAX_DEPTH} deep")
    if isinstance(value, dict):
        return {str(key): _as_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item, depth + 1) for item in value]
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return base64.b64encode(value).decode()
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if value is None or isinstance(value, str | int | float) else str(value)
