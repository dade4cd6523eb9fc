"""The user's own graph: an async function, or a LangGraph ``StateGraph`` over ``State``."""

import asyncio
import inspect
from typing import TYPE_CHECKING, Any

from agents.code_inputs import watching
from agents.graph.exits import GraphEnded, contain_exits, without_exit
from agents.graph.graph import Graph, GraphOptions
from agents.graph.nodes import State
from agents.graph.solution import Solution
from agents.models.protocol import CallError
from agents.plugins import Plugin
from store import InputError

if TYPE_CHECKING:
    from langgraph.graph import StateGraph


class OwnGraph(Graph):
    path = "unknown"
    needs_confidence = True

    def __init__(self, code: Plugin) -> None:
        self.options = GraphOptions()
        self.code = code

    def build(self) -> "StateGraph[Any]":
        from langgraph.graph import StateGraph

        given = self.code.load()
        if isinstance(graph := getattr(given, "builder", given), StateGraph):
            if missing := [key for key in ("problem", "tools", "solution") if key not in graph.channels]:
                raise InputError(f"The state of {self.code} lacks {missing[0]!r}. Use agents.State, or subclass it.")
            try:
                return graph.validate()
            except ValueError as error:
                raise InputError(self.code.fault("The graph", error)) from None

        async def solve(state: State) -> State:
            pending = given(state["problem"], state["tools"])
            if not inspect.isawaitable(pending):
                raise TypeError("a graph's function must be `async def NAME(problem, tools)`")
            return {"solution": await pending}

        name = self.code.name.rpartition(":")[2]
        return StateGraph(State).add_node(name, solve).set_entry_point(name).set_finish_point(name)

    async def run(self, state: State) -> Solution:
        """Whatever goes wrong in the user's code is this problem's error."""
        contain_exits()
        try:
            with watching(self.code.inputs):
                solution = await without_exit(super().run(state))
        except CallError:
            raise
        except (Exception, BaseExceptionGroup, GraphEnded, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                raise  # the run is stopping; otherwise the graph awaited a task that it had cancelled itself
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            raise CallError(self.code.fault("The graph", error)) from error
        if not (isinstance(solution, Solution) and solution.context is state["tools"].context):
            raise CallError(
                f"The graph {self.code} ended with {solution!r:.60}. It must return one that tools.execute gave it."
            )
        return solution
