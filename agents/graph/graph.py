"""What every graph is: its options, the conditions that it solves under, and a LangGraph graph."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict

if TYPE_CHECKING:
    from langgraph.graph import StateGraph

    from agents.graph.nodes import State
    from agents.graph.tools import Changes
    from agents.models.protocol import Sampling
    from executor import Decoding

MOST_STEPS = 1000  # of one problem; LangGraph's own limit is 25 in some versions and 10,007 in others


class GraphOptions(BaseModel):
    """The keys of ``[graphs.NAME]``. One that is also a flag is set by it; a list holds tables of settings."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)


@dataclass(frozen=True, slots=True)
class GraphSettings:
    """What a graph is built from: the run's settings, before any model or data is looked up."""

    planner: str
    planner_named: bool  # False if it is only the executor's default
    corrupted: bool
    seed: int
    plan_seed: int
    decoding: Callable[[Changes], Sampling | Decoding]  # the executor's under these changes, or an `InputError`


class Graph(ABC):
    """A way from a problem to a solution. Each module of ``builtin`` has one, called ``GRAPH``."""

    options_type: ClassVar[type[GraphOptions]] = GraphOptions
    path: ClassVar[Literal["fixed", "depends", "unknown"]] = "fixed"  # "depends" on answers: forecast as a range
    parts: Sequence[Changes] = ({},)  # the conditions whose solutions it may return
    checks: Sequence[Changes] = ()  # any others that it runs
    needs_confidence = False  # whether it may read a solution's confidence
    starts_from_canvas = False  # if so, two parts with the same settings can still give different solutions

    def __init__(self, options: GraphOptions, settings: GraphSettings) -> None:
        self.options = options

    @abstractmethod
    def build(self) -> StateGraph[Any]:
        """Import LangGraph here, which takes a second. Add no checkpointer: the stored calls are the resume."""

    @cached_property
    def compiled(self) -> Any:
        return self.build().compile()

    async def run(self, state: State) -> Any:
        """The solution."""
        from langsmith import tracing_context

        with tracing_context(enabled=False):  # or a LANGSMITH_TRACING left in the shell would upload every problem
            return (await self.compiled.ainvoke(state, {"recursion_limit": MOST_STEPS}) or {}).get("solution")

    async def run_directly(self, state: State) -> Any:
        """What ``run`` gives, for counting calls alone. A graph may override it to spare the cost of LangGraph."""
        return await self.run(state)

    def mermaid(self) -> str:
        """Its drawing, with the grading and recording that follow every graph."""
        from langgraph.graph import END

        drawn = self.compiled.get_graph()
        grade = drawn.add_node(None, "grade_" if "grade" in drawn.nodes else "grade")
        record = drawn.add_node(None, "record_" if "record" in drawn.nodes else "record")
        drawn.edges = [edge._replace(target=grade.id) if edge.target == END else edge for edge in drawn.edges]
        drawn.add_edge(grade, record)
        drawn.add_edge(record, drawn.nodes.get(END) or drawn.add_node(None, END))
        return str(drawn.draw_mermaid())
