"""Countdown (from d1, Zhao et al. 2025; Apache-2.0): 256 targets, each to be reached from three numbers."""

import re
from collections.abc import Iterator

from agents.data.benchmark import Benchmark, Download
from agents.data.problems import Columns, Problem
from agents.data.rows import labelled, problem_column, required_column
from agents.data.tables import Table, cell_text
from store import InputError

_TEST = Download(
    "https://raw.githubusercontent.com/dllm-reasoning/d1/837888f22c21a5da91a0af2b0d7b19e81d9b47ec"
    "/dataset/countdown_cd3_test.jsonl",
    "9916f614621e26fb2b035ed4ea641e35e4fff0d533bb9b9c7bcaaa61017d88c6",
)


def _read(table: Table, columns: Columns) -> Iterator[Problem]:
    given = problem_column(table, columns, ("input", "numbers", "nums"))
    wanted = required_column(table, ("output", "target"), columns.gold, "the targets", "--gold-column")
    for row, label, fields in labelled(table, columns, given, wanted):
        listed, target = cell_text(row.values.get(given)).strip("[]"), cell_text(row.values.get(wanted))
        if not re.fullmatch(r"[0-9]{1,18}(?:[, ]+[0-9]{1,18})+", listed):
            raise InputError(f"{table.where(row)}: {given!r} must list whole numbers, such as 30,100,93.")
        numbers = [int(digits) for digits in re.findall("[0-9]+", listed)]
        # As d1 lays it out, so that its imported generations pair with ours.
        yield Problem(label, f"Numbers: {numbers}\nTarget: {target}", target or None, fields, table.where(row))


BENCHMARK = Benchmark("countdown", "countdown", _read, (_TEST,))
