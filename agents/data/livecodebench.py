"""LiveCodeBench (Jain et al. 2024): contest problems, each with its date and its tests.

A file can hold more than a gigabyte, nearly all of it tests. So it is read a line at a time, and the tests go to the
cache: see `agents.grading.stored_tests`.
"""

import binascii
import gzip
import json
import logging
from collections.abc import Iterator
from datetime import date, datetime, time
from itertools import count
from pathlib import Path
from typing import Any

from agents.data.benchmark import Benchmark, Download, fetch
from agents.data.problems import Columns
from agents.data.stdio_tasks import with_starter_code
from agents.data.tables import DataTable, cell_text
from agents.data.tables.encodings import check_encoding
from agents.data.tables.reading import explaining_faults
from agents.grading.stored_tests import store_tests
from store import InputError
from store.records import Problem

MAX_LINE_LENGTH = 2**28  # characters

_HOME = "https://huggingface.co/datasets/livecodebench/code_generation_lite"
_NEWEST_FILE = Download(
    f"{_HOME}/resolve/0fe84c3912ea0c4d4a78037083943e8f0c4dd505/test6.jsonl",
    "bb4c364f71921c4495a6ad15abe1a927350b720009f4933e2e71f8af0f6fd1f5",
)
_NEWEST_FILE_STARTS = date(2025, 1, 1)
_TEST_FIELDS = ("public_test_cases", "private_test_cases")  # in the order in which they are run
_KEPT_FIELDS = ("question_title", "platform", "contest_id", "contest_date", "difficulty")

log = logging.getLogger(__name__)


def read_livecodebench(
    data: Path | None, since: date | None, until: date | None, encoding: str | None = None
) -> list[Problem]:
    """The problems of a file, of a folder of files, or else of the newest published file.

    As in the publisher's loader, each date stands for its midnight, and a contest at that moment is included.
    """
    check_encoding(encoding)
    start = datetime.combine(since, time.min) if since else datetime.min
    end = datetime.combine(until, time.min) if until else datetime.max
    if start > end:
        raise InputError(f"--since {since} is after --until {until}. Swap them.")
    problems, dates = [], []
    for path in _files(data, since or until):
        for where, record in _records(path, encoding):
            dates.append(_contest_date(record, where))
            if start <= dates[-1] <= end:
                problems.append(_problem(record, where))
            record.clear()  # or it would stay in memory while the next is read
    if dates and (since or until):
        span = f"whose contests run from {min(dates):%Y-%m-%d} to {max(dates):%Y-%m-%d}"
        if not problems:
            raise InputError(f"These dates leave none of the {len(dates)} problems, {span}. Widen them.")
        log.warning("The dates keep %d of the %d problems, %s.", len(problems), len(dates), span)
    return problems


def _files(data: Path | None, first_date: date | None) -> list[Path]:
    if data is None:
        if first_date and first_date < _NEWEST_FILE_STARTS:
            raise InputError(
                f"The newest file of livecodebench starts in {_NEWEST_FILE_STARTS:%B %Y}. For earlier contests, "
                f"download the files that you need from {_HOME} into a folder, and give that as --data."
            )
        return [fetch("livecodebench", _NEWEST_FILE)]
    if not data.is_dir():
        return [data]
    if files := sorted([*data.glob("test*.jsonl"), *data.glob("test*.jsonl.gz")]):
        return files
    raise InputError(f"The folder {data} has no file named like test6.jsonl. Give the file itself as --data.")


def _records(path: Path, encoding: str | None) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each line's place and its record."""
    opener = gzip.open if path.suffix == ".gz" else open
    try:
        with explaining_faults(path), opener(path, "rt", encoding=encoding or "utf-8-sig") as file:
            for number in count(1):
                where, line = f"{path}, line {number}", file.readline(MAX_LINE_LENGTH)
                if not line:
                    return
                if not line.isspace():
                    record = _record(line, where)
                    del line  # it can be a hundred megabytes
                    yield where, record
    except UnicodeError:
        raise InputError(f"{path} is not {encoding or 'UTF-8'} text. Give JSONL, or name its --encoding.") from None


def _record(line: str, where: str) -> dict[str, Any]:
    if line.startswith("version https://git-lfs"):
        raise InputError(f"{where} is a Git LFS pointer, not the data. Fetch the real file with `git lfs pull`.")
    if len(line) == MAX_LINE_LENGTH:
        raise InputError(f"{where} is longer than {MAX_LINE_LENGTH >> 20} MiB. Write one problem on each line.")
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise InputError(
            f"{where} is not a whole JSON object. Write one problem on each line or, if the file is cut short, "
            "download it again."
        )
    return record


def _required(record: dict[str, Any], name: str, where: str) -> Any:
    if record.get(name) is None:
        raise InputError(
            f"{where} has no {name!r}, so it is not in LiveCodeBench's layout. For problems of your own, leave out "
            "--benchmark and give --grader stdio."
        )
    return record[name]


def _contest_date(record: dict[str, Any], where: str) -> datetime:
    written = cell_text(_required(record, "contest_date", where))
    try:
        return datetime.fromisoformat(written).replace(tzinfo=None)
    except ValueError:
        raise InputError(f"{where}: 'contest_date' must be a date such as 2025-01-04, not {written!r:.40}.") from None


def _problem(record: dict[str, Any], where: str) -> Problem:
    statement = cell_text(_required(record, "question_content", where))
    if not statement:
        raise InputError(f"{where} has no problem in 'question_content'. Fill it in, or remove the line.")
    fields = {name: record[name] for name in _KEPT_FIELDS if record.get(name) is not None}
    fields["stored_tests"] = [stored for name in _TEST_FIELDS if (stored := _store(record, name, where))]
    if not fields["stored_tests"]:
        raise InputError(f"{where} has no tests. Fill them in, or remove the line.")
    if function := _function_name(record, where):
        fields["entry_point"] = function
    text = with_starter_code(statement, cell_text(record.get("starter_code")))
    return Problem(cell_text(_required(record, "question_id", where)), text, None, fields, where)


def _store(record: dict[str, Any], name: str, where: str) -> str | None:
    """Put the tests of one field in the cache, and return their hash. They are JSON, or packed and in base64."""
    written = cell_text(_required(record, name, where)) or "[]"
    try:
        return store_tests(written.encode() if written.startswith("[") else binascii.a2b_base64(written))
    except InputError:
        raise
    except ValueError as error:
        cause = "they are neither a JSON list nor base64" if isinstance(error, binascii.Error) else error
        raise InputError(f"{where}: the tests in {name!r} cannot be used: {cause}.") from None


def _function_name(record: dict[str, Any], where: str) -> str:
    try:
        metadata = json.loads(cell_text(_required(record, "metadata", where)) or "{}")
    except (json.JSONDecodeError, RecursionError):
        metadata = None
    if not isinstance(metadata, dict):
        raise InputError(f"{where}: 'metadata' must be a JSON object, with the 'func_name' to call if there is one.")
    return cell_text(metadata.get("func_name"))


def _read_table(table: DataTable, columns: Columns) -> Iterator[Problem]:
    """For imported results that carry the publisher's columns."""
    for row in table:
        yield _problem(row.values, table.where(row))


LIVECODEBENCH = Benchmark("livecodebench", "stdio", _read_table, (_NEWEST_FILE,))
