"""The state of a graph, and the nodes that the built-in graphs and users' own are made of."""

from typing import TypedDict

from agents.graph.solution import Solution
from agents.graph.tools import Tools

__all__ = ["State", "corrupt", "execute", "plan"]


class State(TypedDict, total=False):
    """A graph starts with ``problem`` and ``tools``, and must end with a ``solution``. Subclass it to add keys."""

    problem: str
    tools: Tools
    plan: str | None
    solution: Solution


async def plan(state: State) -> State:
    """Have the run's planner write ``plan``."""
    return {"plan": await state["tools"].draft()}


async def corrupt(state: State) -> State:
    """Apply the run's corruption, if it has one, to ``plan``."""
    return {"plan": await state["tools"].corrupt(state.get("plan"))}


async def execute(state: State) -> State:
    """Have the run's executor write ``solution``, with ``plan`` if there is one."""
    return {"solution": await state["tools"].execute(state.get("plan"))}
