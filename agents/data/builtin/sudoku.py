"""4x4 Sudoku (from d1, Zhao et al. 2025; Apache-2.0): 500 puzzles, of which d1 evaluates 256."""

from collections.abc import Iterator

from agents.data.benchmark import Benchmark, Download
from agents.data.problems import Columns, Problem
from agents.data.rows import gold_column, labelled, problem_column, problem_text
from agents.data.tables import Table, cell_text

_PUBLISHED, _EVALUATED = 500, 256
_TEST = Download(
    "https://raw.githubusercontent.com/dllm-reasoning/d1/837888f22c21a5da91a0af2b0d7b19e81d9b47ec"
    "/dataset/4x4_test_sudoku.csv",
    "ef86c7c28ebef88484d85fda59b3909a7b621241aa1abf36343437dbc4a3ffb6",
)


def _read(table: Table, columns: Columns) -> Iterator[Problem]:
    puzzles, solutions = problem_column(table, columns, ("puzzle",)), gold_column(table, columns)
    subset = _d1_rows() if len(table) == _PUBLISHED else set()
    for index, (row, label, fields) in enumerate(labelled(table, columns, puzzles, solutions)):
        puzzle = problem_text(table, row, puzzles).zfill(16)  # a reader of numbers drops leading empty cells
        gold = cell_text(row.values.get(solutions or "")) or None
        # As d1 lays it out, so that its imported generations pair with ours.
        text = f"Solve the following Sudoku puzzle: {puzzle}"
        yield Problem(label, text, gold, {**fields, "d1_subset": index in subset}, table.where(row))


def _d1_rows() -> set[int]:
    from numpy.random import RandomState  # whose stream NumPy keeps fixed

    return {int(row) for row in RandomState(42).choice(_PUBLISHED, _EVALUATED, replace=False)}


BENCHMARK = Benchmark("sudoku", "sudoku", _read, (_TEST,), sampled_first=lambda problem: problem.fields["d1_subset"])
