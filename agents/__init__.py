"""Everything that runs a model or judges its text."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agents.experiments.api import evaluate, solve
    from agents.experiments.data_api import grade, problems
    from agents.graph import nodes
    from agents.graph.nodes import State
    from agents.graph.solution import Solution
    from agents.graph.tools import Tools
    from agents.models.canvas import Masks
    from agents.models.local.worker import release

__all__ = ["Masks", "Solution", "State", "Tools", "evaluate", "grade", "nodes", "problems", "release", "solve"]

_HOMES = {
    "Masks": "models.canvas",
    "Solution": "graph.solution",
    "Tools": "graph.tools",
    "State": "graph.nodes",
    "release": "models.local.worker",
    "grade": "experiments.data_api",
    "problems": "experiments.data_api",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "nodes":
        return import_module("agents.graph.nodes")
    return getattr(import_module(f"agents.{_HOMES.get(name, 'experiments.api')}"), name)
