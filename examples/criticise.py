"""A graph as a LangGraph `StateGraph`: solve, have a critic check the solution, and plan again if it objects.

thinkfirst eval --benchmark gsm8k --planner haiku --limit 20 --graph examples/criticise.py:graph
"""

from langgraph.graph import END, START, StateGraph

import agents

CRITIC, MOST_REVISIONS = "haiku", 2


class Review(agents.State, total=False):
    criticism: str
    revisions: int


async def criticise(state: Review) -> Review:
    prompt = (
        f"Problem: {state['problem']}\n\nSolution: {state['solution'].text}\n\n"
        "If the solution is right, reply OK. If not, name its first mistake in one sentence."
    )
    return {"criticism": await state["tools"].ask(CRITIC, prompt, max_tokens=80)}


async def plan_again(state: Review) -> Review:
    prompt = (
        f"Problem: {state['problem']}\n\nEarlier plan: {state.get('plan')}\n\nIt led to this mistake: "
        f"{state['criticism']}\n\nWrite a better plan in 50 words. Do not compute the answer."
    )
    plan = await state["tools"].ask(CRITIC, prompt, max_tokens=100)
    return {"plan": plan, "revisions": state.get("revisions", 0) + 1}


def after_solving(state: Review) -> str:
    return END if state.get("revisions", 0) == MOST_REVISIONS else "criticise"


def after_criticism(state: Review) -> str:
    return END if state["criticism"].startswith("OK") else "plan_again"


graph = StateGraph(Review)
graph.add_sequence([agents.nodes.plan, agents.nodes.corrupt, agents.nodes.execute])
graph.add_node(criticise)
graph.add_node(plan_again)
graph.add_edge(START, "plan")
graph.add_conditional_edges("execute", after_solving, ["criticise", END])
graph.add_conditional_edges("criticise", after_criticism, ["plan_again", END])
graph.add_edge("plan_again", "execute")
