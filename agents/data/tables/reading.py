"""Opening a table's file and telling its format. Parquet files are read here too."""

import base64
import gzip
import io
import math
import re
import zlib
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from agents.data.tables.delimited import read_delimited
from agents.data.tables.encodings import decode
from agents.data.tables.records import read_records
from agents.data.tables.sheets import read_workbook
from agents.data.tables.table import MAX_BYTES, MAX_DEPTH, Row, Table, check_shape, check_unpacked, header_words
from store import InputError


def read_parquet(path: Path, data: bytes) -> Table:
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
        records = [{name: _json(value, 1) for name, value in record.items()} for record in table.to_pylist()]
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = " ".join(str(error).split())[:100]
        raise InputError(f"{path} cannot be read as Parquet ({cause}). It may be damaged or cut short.") from None
    rows = (Row(line, record) for line, record in enumerate(records, 1))
    filled = tuple(row for row in rows if any(value is not None for value in row.values.values()))
    return Table(path, tuple(table.column_names), filled, "row")


def _check_size(path: Path, data: bytes) -> None:
    """Measure the content without holding it: by the metadata, and then with its dictionaries left packed."""
    import pyarrow
    from pyarrow import parquet

    about = parquet.read_metadata(pyarrow.BufferReader(data))
    groups = [about.row_group(group) for group in range(about.num_row_groups)]
    chunks = [(index, group.column(index)) for group in groups for index in range(about.num_columns)]
    check_shape(path, columns=about.num_columns, cells=sum(chunk.num_values for _, chunk in chunks))
    fixed = sum(chunk.num_values * max(about.schema.column(index).length, 0) for index, chunk in chunks)
    check_unpacked(path, len(data), max(fixed, sum(group.total_byte_size for group in groups)))
    packed = {chunk.path_in_schema for _, chunk in chunks if chunk.has_dictionary_page}
    file, size = parquet.ParquetFile(pyarrow.BufferReader(data), read_dictionary=list(packed)), 0
    for group in range(len(groups)):
        for batch in file.iter_batches(256, row_groups=[group], use_threads=False):
            size += sum(map(_unpacked, batch.columns))
            check_unpacked(path, len(data), size)


def _unpacked(array: Any) -> int:
    from pyarrow import compute, types

    if types.is_dictionary(array.type) and not types.is_primitive(array.type.value_type):
        return int(compute.sum(compute.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    if types.is_struct(array.type):
        return sum(map(_unpacked, array.flatten()))
    if types.is_map(array.type):
        return _unpacked(array.values)
    return _unpacked(array.flatten()) if hasattr(array, "value_lengths") else int(array.nbytes)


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


FORMATS = "JSONL, JSON, CSV, TSV, Parquet or xlsx"


def read_table(
    path: Path,
    *,
    expect: Iterable[str] = (),
    header: bool = True,
    encoding: str | None = None,
    otherwise: str | None = None,
) -> Table:
    """Read a JSONL, JSON, CSV, TSV, Parquet or xlsx file, gzipped or not. It has at least one row.

    `expect` adds to the usual column names by which a header is told from a title above it. Without `header`,
    the columns are called 1, 2 and so on. `encoding` and `otherwise` are those of `decode`. What is skipped is logged
    as a warning, and what cannot be read raises `InputError` with its line.
    """
    data = read_bytes(path)
    words = header_words(part for name in expect for part in (name, *name.split(",")) if header)
    table = _parse(path, data, words, header, partial(decode, data, path, encoding, otherwise=otherwise))
    if not table.rows:
        found = (
            "only a header, and no rows under it (if that is a row, give --no-header)" if table.columns else "no rows"
        )
        raise InputError(f"{path} has {found}.")
    return table


def _parse(path: Path, data: bytes, words: frozenset[str], header: bool, decoded: Callable[[], str]) -> Table:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the data. Fetch the real file with `git lfs pull`.")
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old .xls workbook, or has a password. Save it as plain xlsx or as CSV.")
    if data.startswith(b"PK\x03\x04"):
        return read_workbook(path, data, words, header=header)
    if data.startswith(b"PAR1") and (suffix == ".parquet" or data.endswith(b"PAR1")):
        return read_parquet(path, data)
    text = decoded()
    if (fence := re.match(r"```\w*(?=\n)", text)) and text.rstrip().endswith("\n```"):  # pasted from a chat
        text = text[fence.end() :].rstrip().removesuffix("```")
    if re.match(r"\s*<(!doctype|html|\?xml)", text, re.IGNORECASE):
        raise InputError(f"{path} is a web page or XML, not a table. Give a {FORMATS} file.")
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\[\s*)?\{\s*"', text):
        return read_records(path, text, words, one_per_line=suffix != ".json")
    return read_delimited(path, text, words, tabs_first=suffix in (".tsv", ".tab"), header=header)


def read_bytes(path: Path) -> bytes:
    too_large = InputError(f"{path} holds more than {MAX_BYTES >> 30} GiB. Split it, or keep only the rows you need.")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise too_large
        with path.open("rb") as file:
            data = _at_most(file)
        if data.startswith(b"\x1f\x8b"):
            data = _at_most(gzip.GzipFile(fileobj=io.BytesIO(data)))
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Give one {FORMATS} file.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path} is a damaged or half-finished gzip file. Copy or download it again.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise too_large
    return data


def _at_most(file: io.BufferedIOBase) -> bytes:
    """The content, or just over the limit of it: a pipe or a gzip file does not say how long it is."""
    content = io.BytesIO()
    while content.tell() <= MAX_BYTES and (chunk := file.read(2**20)):
        content.write(chunk)
    return content.getvalue()
