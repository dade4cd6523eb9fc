"""Paired statistics, on plain scores and on stored runs. See docs/statistics.md.

- The top level has what every analysis shares. ``lift.py`` compares two arms, using ``intervals.py`` and
  ``resampling.py``. Results are written out by ``wording.py`` (numbers), ``records.py`` (JSON) and ``tables.py``.
- ``analyses/`` has one file for each further statistic, as a function of plain scores.
- ``runs/`` chooses stored runs, joins them problem by problem, and hands their scores to an analysis.
- ``report/`` builds the report, with a function for each section in ``report/sections/``.
- ``commands/`` has the ``stats`` and ``report`` commands.

A new statistic is a file in ``analyses/``, whose function returns a dataclass with a ``sentence``. To offer it on the
command line, add a ``study_`` function in ``runs/studies.py``, its table in ``commands/views.py``, and its flag in
``commands/command.py``. Its JSON is made from the dataclass's fields.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stats.lift import Lift, PairedTable, score_lift, table_lift
    from stats.method import Method
    from stats.runs.comparison import Comparison, compare
    from stats.sequential import SequentialTest

__all__ = ["Comparison", "Lift", "Method", "PairedTable", "SequentialTest", "compare", "score_lift", "table_lift"]

_HOMES = {
    "Comparison": "runs.comparison",
    "Lift": "lift",
    "Method": "method",
    "PairedTable": "lift",
    "SequentialTest": "sequential",
    "compare": "runs.comparison",
    "score_lift": "lift",
    "table_lift": "lift",
}


def __getattr__(name: str) -> object:
    """Load scipy and the database layer only when something needs them."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"stats.{_HOMES[name]}"), name)
