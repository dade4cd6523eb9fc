"""Problems that are passed to the Python API as values, in the place of a file."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agents.data.golds import infer_grader
from agents.data.tables import DataTable
from agents.data.tables.records import read_records
from agents.data.tables.table import header_words
from store import InputError
from store.records import Problem
from store.splits import SPLITS, Split


@dataclass(frozen=True)
class ProblemWithGrader(Problem):
    """A problem that knows how its data is graded, so that it can be passed on with no further word."""

    grader: str = field(default="", compare=False, repr=False, kw_only=True)
    split: Split | None = field(default=None, compare=False, repr=False, kw_only=True)  # if it was taken from one


class RowsInMemory:
    """Either problems, which are used as they are, or dicts, which are read as a file's rows would be."""

    path = Path("rows")  # what runs and messages call them

    def __init__(self, given: Any) -> None:
        if hasattr(given, "iterrows"):  # a pandas frame
            given = given.to_dict("records")
        if isinstance(given, Mapping) or not isinstance(given, Iterable):
            raise InputError(f"data must be a file's path, or a list of rows or of problems, not {given!r:.80}.")
        self._items = list(given)
        self.problems = [item for item in self._items if isinstance(item, Problem)]
        if not self._items:
            raise InputError("data is an empty list. Give at least one row or problem.")
        if 0 < len(self.problems) < len(self._items):
            raise InputError("data mixes problems with other values. Give only rows, or only problems.")

    @property
    def split(self) -> Split | None:
        """The split that the problems were taken from. Of several, it is test, else validation."""
        found = {problem.split for problem in self.problems if isinstance(problem, ProblemWithGrader)}
        return next((split for split in reversed(SPLITS) if split in found), None)

    def table(self) -> DataTable:
        """The dicts as a table. They pass through JSON, and so get the checks that a file gets."""
        try:
            text = json.dumps(self._items, default=_json_value)
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"data holds a value that cannot be stored: {error}.") from None
        table = read_records(self.path, text, header_words(()), one_per_line=False)
        if not table.rows:
            raise InputError("data holds only empty rows.")
        return table


def grader_of(problems: Sequence[Problem]) -> str:
    """The grader that these problems brought, or else the one that suits their golds."""
    brought = {problem.grader for problem in problems if isinstance(problem, ProblemWithGrader)}
    if len(brought) > 1:
        raise InputError(f"These problems have different graders ({', '.join(sorted(brought))}). Choose one: grader=.")
    if brought:
        return brought.pop()
    if any("test" in problem.fields for problem in problems):
        return "code"
    return infer_grader([problem.gold for problem in problems if problem.gold])


def _json_value(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        return value.tolist()
    raise TypeError(f"{value!r:.60} is not text, a number, a list or a dict")
