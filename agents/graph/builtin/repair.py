"""Solve with no plan. If a token is unsure, plan, keep the tokens before that one, and denoise the rest again."""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from agents.graph.graph import Graph, GraphOptions, GraphSettings
from agents.graph.nodes import State
from agents.graph.placement import takes_no_canvas
from agents.graph.tools import Changes
from executor import Decoding
from store import InputError

if TYPE_CHECKING:
    from langgraph.graph import StateGraph

REMASK_BELOW = 0.9
_BARE: Changes = {"planner": "none"}


class RepairOptions(GraphOptions):
    remask_below: Annotated[float, Field(ge=0, le=1)] | None = None


class Repair(Graph):
    options_type = RepairOptions
    path = "depends"
    parts = (_BARE, {})
    needs_confidence = True
    starts_from_canvas = True

    def __init__(self, options: RepairOptions, settings: GraphSettings) -> None:
        if not isinstance(settings.decoding({}), Decoding):
            raise InputError(takes_no_canvas("This executor", "--graph repair"))
        self._below = REMASK_BELOW if options.remask_below is None else options.remask_below
        super().__init__(RepairOptions(remask_below=self._below), settings)

    def build(self) -> "StateGraph[Any]":
        from langgraph.graph import END, START, StateGraph

        graph = StateGraph(State).add_node(self.draft).add_sequence([self.plan, self.repair])
        graph.add_edge(START, "draft").add_edge("repair", END)
        return graph.add_conditional_edges("draft", self.judge, {"sure": END, "unsure": "plan"})

    async def run_directly(self, state: State) -> Any:
        """The same nodes in order, since LangGraph would take longer than all their look-ups."""
        state |= await self.draft(state)
        if await self.judge(state) == "unsure":
            state |= await self.plan(state)
            state |= await self.repair(state)
        return state["solution"]

    async def draft(self, state: State) -> State:
        return {"solution": await state["tools"].execute(**_BARE)}

    async def judge(self, state: State) -> str:
        """An empty draft is unsure, as it is in a cascade."""
        return "sure" if min(state["solution"].confidences, default=0.0) >= self._below else "unsure"

    async def plan(self, state: State) -> State:
        return {"plan": await state["tools"].plan()}

    async def repair(self, state: State) -> State:
        canvas = state["solution"].remask(below=self._below)
        return {"solution": await state["tools"].execute(state["plan"], canvas=canvas)}


GRAPH = Repair
