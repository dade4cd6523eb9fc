"""MBPP (Austin et al. 2021, Google; CC BY 4.0): the 500 short Python tasks of its test split."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from agents.data.benchmark import Benchmark, Download
from agents.data.problems import Columns, Problem
from agents.data.rows import read_tasks
from agents.data.tables import Table, cell_text, find_column

_ALL = Download(
    "https://raw.githubusercontent.com/google-research/google-research/f82046ba5aabbbb427dbfd38a254d26bff08b533"
    "/mbpp/mbpp.jsonl",
    "ccf64ceae9c5403bf50a044cb6d505bfd2a2963ee58338ba268fd65beab92a9f",
)
_TEST_IDS = frozenset(map(str, range(11, 511)))


def _read(table: Table, columns: Columns) -> Iterator[Problem]:
    for problem in read_tasks(table, columns, show_tests=True):
        # This reference needs most of the time limit, so on a slower machine its check would stop the whole run.
        yield replace(problem, gold=None) if "amicable_numbers_sum(9999)" in problem.text else problem


def _test_split(table: Table) -> Table:
    column = find_column(table, ("task_id",)) or ""
    rows = tuple(row for row in table if cell_text(row.values.get(column)) in _TEST_IDS)
    if 0 < len(rows) < len(table):
        logging.getLogger(__name__).warning(
            "%s: kept the test split (ids 11 to 510), %d of its %d rows.", table.path, len(rows), len(table)
        )
    return replace(table, rows=rows) if rows else table


BENCHMARK = Benchmark("mbpp", "code", _read, (_ALL,), split=_test_split)
