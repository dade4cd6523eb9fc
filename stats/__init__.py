"""Paired statistics: pure functions on scores, and the same on stored runs. See docs/statistics.md."""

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
    "PairedTable": "paired",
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
