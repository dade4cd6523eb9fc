"""The paper's graph: plan, corrupt, execute."""

from typing import TYPE_CHECKING, Any

from agents.graph import nodes
from agents.graph.graph import Graph, GraphOptions, GraphSettings
from agents.graph.nodes import State

if TYPE_CHECKING:
    from langgraph.graph import StateGraph


class Single(Graph):
    def __init__(self, options: GraphOptions, settings: GraphSettings) -> None:
        super().__init__(options, settings)
        planning = [nodes.plan, nodes.corrupt] if settings.corrupted else [nodes.plan]
        self._chain = [nodes.execute] if settings.planner == "none" else [*planning, nodes.execute]

    def build(self) -> "StateGraph[Any]":
        from langgraph.graph import StateGraph

        graph = StateGraph(State).add_sequence(self._chain)
        return graph.set_entry_point(self._chain[0].__name__).set_finish_point(self._chain[-1].__name__)

    async def run_directly(self, state: State) -> Any:
        """Call the nodes in order. LangGraph would cost a millisecond for each problem of a large grid."""
        for node in self._chain:
            state |= await node(state)
        return state["solution"]


GRAPH = Single
