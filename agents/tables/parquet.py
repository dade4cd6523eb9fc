"""Parquet files."""

import base64
import math
from pathlib import Path

from agents.tables.table import MAX_BYTES, MAX_CELLS, MAX_DEPTH, Row, Table
from store import InputError


def read_parquet(path: Path, data: bytes) -> Table:
    """The file's rows, with dates and decimals as text."""
    import pyarrow
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pyarrow.BufferReader(data))
        about = file.metadata
        size = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
        if size > MAX_BYTES or about.num_rows * about.num_columns > MAX_CELLS:
            raise InputError(f"{path} unpacks to more than {MAX_BYTES >> 30} GiB or {MAX_CELLS:,} cells. Split it.")
        table = file.read(use_threads=False)
        if len(set(table.column_names)) < table.num_columns:
            raise InputError(f"{path} has two columns of one name. Rename one.")
        for index, column in enumerate(table.schema):
            if pyarrow.types.is_float32(column.type):  # through text, so that 0.1 does not become 0.10000000149
                table = table.set_column(index, column.name, table[index].cast("string").cast("float64"))
        records = [{name: _json(value, 1) for name, value in record.items()} for record in table.to_pylist()]
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = " ".join(str(error).split())[:100]
        raise InputError(f"{path} cannot be read as Parquet ({cause}). It may be damaged or cut short.") from None
    rows = (Row(line, record) for line, record in enumerate(records, 1))
    filled = tuple(row for row in rows if any(value is not None for value in row.values.values()))
    return Table(path, tuple(table.column_names), filled, "row")


def _json(value: object, depth: int) -> object:
    if depth > MAX_DEPTH:
        raise ValueError(f"values are nested more than {MAX_DEPTH} deep")
    if isinstance(value, dict):
        return {str(key): _json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json(item, depth + 1) for item in value]
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return base64.b64encode(value).decode()
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if value is None or isinstance(value, str | int | float) else str(value)
