"""Several solutions side by side. The commonest answer wins, and then the most confident solution."""

import operator
from typing import TYPE_CHECKING, Annotated, Any, TypedDict

from pydantic import Field

from agents.graph.graph import Graph, GraphOptions, GraphSettings
from agents.graph.nodes import State
from agents.graph.solution import Solution
from agents.graph.tools import Changes, Tools
from store.keys import derive_seed

if TYPE_CHECKING:
    from langgraph.graph import StateGraph

SAMPLES = 5
MOST_MEMBERS = 1000


class VoteOptions(GraphOptions):
    samples: Annotated[int, Field(ge=1, le=MOST_MEMBERS)] | None = None
    members: Annotated[list[dict[str, Any]], Field(min_length=2, max_length=MOST_MEMBERS)] | None = None


class Poll(State, total=False):
    solutions: Annotated[list[Solution], operator.add]  # LangGraph joins them in the order of the members


class Member(TypedDict):
    tools: Tools
    changes: Changes


class Vote(Graph):
    options_type = VoteOptions
    needs_confidence = True  # it breaks ties

    def __init__(self, options: VoteOptions, settings: GraphSettings) -> None:
        samples = None if options.members else options.samples or SAMPLES
        super().__init__(options.model_copy(update={"samples": samples}), settings)
        unplanned = {"planner": "none"} if options.members and not settings.planner_named else {}
        members: list[dict[str, Any]] = options.members or [{}] * (samples or 0)
        self.parts = [{**unplanned, **_seeds(settings, at), **member} for at, member in enumerate(members)]

    def build(self) -> "StateGraph[Any]":
        from langgraph.graph import END, START, StateGraph
        from langgraph.types import Send

        async def fan_out(state: Poll) -> list[Send]:
            return [Send("solve", Member(tools=state["tools"].branch(), changes=part)) for part in self.parts]

        graph = StateGraph(Poll).add_node(solve).add_node(tally).add_edge("solve", "tally").add_edge("tally", END)
        return graph.add_conditional_edges(START, fan_out, ["solve"])

    async def run_directly(self, state: State) -> Any:
        """One member after another, since LangGraph would take longer than all their look-ups."""
        members = [await solve(Member(tools=state["tools"], changes=part)) for part in self.parts]
        solutions = [solution for member in members for solution in member["solutions"]]
        return (await tally(Poll(tools=state["tools"], solutions=solutions)))["solution"]


async def solve(state: Member) -> Poll:
    tools = state["tools"]
    changes = state["changes"]
    return {"solutions": [await tools.execute(await tools.plan(**changes), **changes)]}


async def tally(state: Poll) -> Poll:
    """A missing answer has no vote. Where confidence is equal or unknown, the earliest member wins."""
    solutions = state["solutions"]
    groups = await state["tools"].group_by_answer(solutions)
    most = max(map(len, groups), default=0)
    winners = {each for group in groups if len(group) == most for each in group}
    leading = [each for each in solutions if each in winners] or solutions
    return {"solution": max(leading, key=lambda each: each.confidence or 0.0)}


def _seeds(settings: GraphSettings, member: int) -> Changes:
    """The first member is the single graph's solution. No other shares a draw with a vote under another seed."""
    seeds = {"seed": settings.seed, "plan_seed": settings.plan_seed}
    return {name: derive_seed(seed, "vote", str(member)) for name, seed in seeds.items()} if member else {}


GRAPH = Vote
