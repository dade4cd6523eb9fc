"""MBPP (Austin et al. 2021, Google; CC BY 4.0): the 500 short Python tasks of its test split."""

import logging
from dataclasses import replace
from functools import partial

from agents.benchmarks.benchmark import Benchmark
from agents.benchmarks.download import Download
from agents.benchmarks.rows import read_tasks
from agents.tables import Table, cell_text, find_column

_ALL = Download(
    "https://raw.githubusercontent.com/google-research/google-research/f82046ba5aabbbb427dbfd38a254d26bff08b533"
    "/mbpp/mbpp.jsonl",
    "ccf64ceae9c5403bf50a044cb6d505bfd2a2963ee58338ba268fd65beab92a9f",
)
_TEST_IDS = frozenset(map(str, range(11, 511)))


def _test_split(table: Table) -> Table:
    column = find_column(table, ("task_id",)) or ""
    rows = tuple(row for row in table if cell_text(row.values.get(column)) in _TEST_IDS)
    if 0 < len(rows) < len(table):
        logging.getLogger(__name__).warning(
            "%s: kept the test split (ids 11 to 510), %d of its %d rows.", table.path, len(rows), len(table)
        )
    return replace(table, rows=rows) if rows else table


BENCHMARK = Benchmark("mbpp", "code", partial(read_tasks, show_tests=True), (_ALL,), split=_test_split)
