"""Plan only when it is needed: try each rung, cheapest first, and stop at the first solution that looks right."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

import executor
from agents.graph.graph import Graph, GraphOptions, GraphSettings
from agents.graph.nodes import State
from agents.graph.tools import Changes
from store import InputError
from store.keys import derive_seed

if TYPE_CHECKING:
    from langgraph.graph import StateGraph

ACCEPT = 0.95
SECOND_TEMPERATURE = 0.7  # of the second decode of an executor that has no blocks


class CascadeOptions(GraphOptions):
    accept: Annotated[float, Field(ge=0, le=1)] | None = None
    signal: Literal["confidence", "agreement"] | None = None
    rungs: Annotated[list[dict[str, Any]], Field(min_length=2, max_length=100)] | None = None


class CascadeState(State, total=False):
    rung: int
    accepted: bool


class Cascade(Graph):
    options_type = CascadeOptions
    path = "depends"

    def __init__(self, options: CascadeOptions, settings: GraphSettings) -> None:
        self.parts = options.rungs or [{"planner": "none"}, {}]
        judged = self.parts[:-1]  # the last rung always stands
        confident = all(isinstance(settings.decoding(rung), executor.Decoding) for rung in judged)
        asked = options.signal or ("confidence" if confident or options.accept is not None else "agreement")
        if asked == "confidence" and not confident:
            raise InputError("This executor reports no confidence for --accept to judge. Use --signal agreement.")
        self._accept: float | None = None
        if asked == "agreement":
            self.checks = [_second_decode(rung, settings) for rung in judged]
        else:
            self._accept = ACCEPT if options.accept is None else options.accept
            self.needs_confidence = True
        signal = "agreement" if self.checks else None
        super().__init__(options.model_copy(update={"accept": self._accept, "signal": signal}), settings)

    def build(self) -> "StateGraph[Any]":
        from langgraph.graph import END, START, StateGraph

        async def after_execute(state: CascadeState) -> str:
            return "last rung" if state["rung"] == len(self.parts) - 1 else "judge"

        async def after_judge(state: CascadeState) -> str:
            return "accepted" if state["accepted"] else "next rung"

        graph = (
            StateGraph(CascadeState)
            .add_sequence([self.plan, self.execute])
            .add_node(self.judge)
            .add_edge(START, "plan")
        )
        graph.add_conditional_edges("execute", after_execute, {"judge": "judge", "last rung": END})
        return graph.add_conditional_edges("judge", after_judge, {"next rung": "plan", "accepted": END})

    async def run_directly(self, state: State) -> Any:
        """The same nodes in a plain loop, since LangGraph would take longer than all their look-ups."""
        current = CascadeState(tools=state["tools"])
        while True:
            current |= await self.plan(current)
            current |= await self.execute(current)
            if current["rung"] == len(self.parts) - 1 or (await self.judge(current))["accepted"]:
                return current["solution"]

    async def plan(self, state: CascadeState) -> CascadeState:
        rung = state.get("rung", -1) + 1
        return {"rung": rung, "plan": await state["tools"].plan(**self.parts[rung])}

    async def execute(self, state: CascadeState) -> CascadeState:
        return {"solution": await state["tools"].execute(state["plan"], **self.parts[state["rung"]])}

    async def judge(self, state: CascadeState) -> CascadeState:
        tools = state["tools"]
        solution = state["solution"]
        if self._accept is not None:
            return {"accepted": (solution.confidence or 0.0) >= self._accept}
        second = await tools.execute(state["plan"], **self.checks[state["rung"]])
        return {"accepted": await tools.agree(solution, second)}


def _second_decode(rung: Changes, settings: GraphSettings) -> Changes:
    """The rung at half its block length, or else at double. Without blocks, another draw."""
    first = settings.decoding(rung)
    block = first.resolved().get("block_length")
    seed = derive_seed(rung.get("seed", settings.seed), "agreement")
    lengths = (block // 2, block * 2) if block else ()
    if first.resolved().get("sampler"):  # a block family may be unable to write less than its trained block
        lengths = lengths[::-1]
    others: list[Changes] = [{"block_length": length} for length in lengths if length]
    for other in [*others, {"seed": seed}, {"seed": seed, "temperature": SECOND_TEMPERATURE}]:
        with suppress(InputError, executor.InputError):
            second = settings.decoding({**rung, **other})
            if "block_length" in other or second.draws_random:
                return {**rung, **other}
    raise InputError("This executor can decode a problem in one way only, so there is no second answer to agree with.")


GRAPH = Cascade
