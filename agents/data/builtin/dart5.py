"""DART5: the level-5 problems of MATH's training set (Hendrycks et al. 2021; MIT).

Berrayana et al. 2025 draw theirs from the pool of DART-Math (Tong et al. 2024), which repeats each of these problems
once for every sampled solution. We download the problems themselves, and read a piece of the pool as a local copy.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace

from agents.data.benchmark import Benchmark, Download
from agents.data.problems import Columns, Problem, first_few
from agents.data.rows import read_questions
from agents.data.tables import Row, Table, cell_text

_REVISION = "https://huggingface.co/datasets/EleutherAI/hendrycks_math/resolve/21a5633873b6a120296cce3e2df9d5550074f4a3"
_SUBJECTS = (
    "algebra",
    "counting_and_probability",
    "geometry",
    "intermediate_algebra",
    "number_theory",
    "prealgebra",
    "precalculus",
)

log = logging.getLogger(__name__)


def _read(table: Table, columns: Columns) -> Iterator[Problem]:
    rows = [row for row in table if _level(row) in ("5", "")]
    if "query_id" in table.columns:
        rows = list({cell_text(row.values.get("query_id")): row for row in rows}.values())
    if len(rows) < len(table):
        log.warning("%s: kept the %d distinct level-5 problems of its %d rows.", table.path, len(rows), len(table))
    empty = []
    for problem in read_questions(replace(table, rows=tuple(rows)), columns) if rows else ():
        subject = problem.fields.get("type")  # these files have no ids, and positions repeat between subjects
        if problem.gold is None:
            empty.append(problem.where)
        else:
            yield replace(problem, id=f"{subject}/{problem.id}") if subject else problem
    if empty:
        log.warning("Skipped %d problem(s) whose published answer is empty: %s.", len(empty), first_few(empty))


def _level(row: Row) -> str:
    about = row.values.get("query_metadata")
    return cell_text((about if isinstance(about, dict) else row.values).get("level")).removeprefix("Level ")


_TRAIN = tuple(Download(f"{_REVISION}/{subject}/train-00000-of-00001.parquet", None) for subject in _SUBJECTS)

BENCHMARK = Benchmark("dart5", "math", _read, _TRAIN)
