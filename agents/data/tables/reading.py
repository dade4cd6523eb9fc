"""Opening a table's file, telling its format, and handing it to that format's reader."""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from agents.data.tables.delimited import read_delimited
from agents.data.tables.encodings import decode
from agents.data.tables.parquet import read_parquet
from agents.data.tables.records import read_records
from agents.data.tables.sheets import read_workbook
from agents.data.tables.table import MAX_BYTES, DataTable, header_words
from store import InputError

FORMATS = "JSONL, JSON, CSV, TSV, Parquet or xlsx"


def read_table(
    path: Path,
    *,
    expect: Iterable[str] = (),
    header: bool = True,
    encoding: str | None = None,
    otherwise: str | None = None,
) -> DataTable:
    """Read a JSONL, JSON, CSV, TSV, Parquet or xlsx file, gzipped or not. It has at least one row.

    `expect` adds to the usual column names by which a header is told from a title above it. Without `header`,
    the columns are called 1, 2 and so on. `encoding` and `otherwise` are those of `decode`. What is skipped is logged
    as a warning, and what cannot be read raises `InputError` with its line.
    """
    data = read_bytes(path)
    expected_names = []
    if header:
        for name in expect:
            expected_names += [name, *name.split(",")]  # `A,B` joins two columns
    words = header_words(expected_names)
    table = _parse(path, data, words, header, partial(decode, data, path, encoding, otherwise=otherwise))
    if table.rows:
        return table
    if table.columns:
        raise InputError(f"{path} has only a header, and no rows under it (if that is a row, give --no-header).")
    raise InputError(f"{path} has no rows.")


def _parse(path: Path, data: bytes, words: frozenset[str], header: bool, decoded: Callable[[], str]) -> DataTable:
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
    """A file's content, unpacked if it is gzipped."""
    too_large = InputError(f"{path} holds more than {MAX_BYTES >> 30} GiB. Split it, or keep only the rows you need.")
    with explaining_faults(path):
        if path.stat().st_size > MAX_BYTES:
            raise too_large
        with path.open("rb") as file:
            data = _read_up_to_limit(file)
        if data.startswith(b"\x1f\x8b"):
            data = _read_up_to_limit(gzip.GzipFile(fileobj=io.BytesIO(data)))
    if len(data) > MAX_BYTES:
        raise too_large
    return data


@contextmanager
def explaining_faults(path: Path) -> Iterator[None]:
    """Turn a failure to open or unpack this file into an `InputError`."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Give one {FORMATS} file.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path} is a damaged or half-finished gzip file. Copy or download it again.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def _read_up_to_limit(file: io.BufferedIOBase) -> bytes:
    """The content, or just over the limit of it: a pipe or a gzip file does not say how long it is."""
    content = io.BytesIO()
    while content.tell() <= MAX_BYTES and (chunk := file.read(2**20)):
        content.write(chunk)
    return content.getvalue()
