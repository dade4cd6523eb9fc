"""The graph that ``solve``, ``eval`` and the Python API all run: one invocation a problem, many in flight."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any, TypedDict

from agents.benchmarks import Dataset, Problem
from agents.calls.cached import Calls
from agents.grading import GraderFault
from agents.graph.condition import LiveCondition
from agents.graph.steps import rewrite_plan, substitute_plan, write_plan
from agents.graph.verdicts import judge_completion, read_answer
from agents.models.protocol import CallError, FatalCallError
from agents.plans.leaks import NO_VALUE_KINDS, classify_leak
from store import records, writing
from store.records import Label, NewTrace, Verdict

if TYPE_CHECKING:
    from langgraph.graph.state import CompiledStateGraph

Watcher = Callable[[Sequence[str | None]], None]
Classifier = Callable[[records.Problem, str | None, str, Verdict], Label | None]


@dataclass(frozen=True, slots=True)
class Job:
    """What all the problems of one run share."""

    condition: LiveCondition
    dataset: Dataset
    calls: Calls
    run_id: int
    problem_ids: Mapping[str, int]
    classify: Classifier
    allow_unsandboxed: bool = False
    on_step: Watcher | None = None


class State(TypedDict):
    job: Job
    problem: Problem
    trace: NewTrace  # grows from node to node


def stored_problem(problem: Problem) -> records.Problem:
    return records.Problem(problem.key, problem.id, problem.text, problem.gold, problem.fields)


async def _plan(job: Job, problem: Problem, trace: NewTrace) -> NewTrace:
    planner = job.condition.planning.planner
    assert planner is not None
    plan = await write_plan(planner, problem, job.dataset.benchmark, job.calls)
    return replace(trace, plan=plan.text, plan_shown=plan.text, plan_generation=plan.generation)


async def _corrupt(job: Job, problem: Problem, trace: NewTrace) -> NewTrace:
    assert trace.plan is not None
    shown = await substitute_plan(job.condition.planning, problem, job.dataset.benchmark, job.calls)
    shown = shown or rewrite_plan(job.condition, problem, trace.plan)
    changed = shown.text != trace.plan
    return replace(trace, plan_shown=shown.text, corruption_generation=shown.generation, corruption_changed=changed)


async def _execute(job: Job, problem: Problem, trace: NewTrace) -> NewTrace:
    request = replace(job.condition.request(problem, trace.plan_shown), on_step=job.on_step)
    return replace(trace, completion=await job.calls.generate(job.condition.executor, request, "completion"))


async def _grade(job: Job, problem: Problem, trace: NewTrace) -> NewTrace:
    assert trace.completion is not None
    text, ended = trace.completion.text, trace.completion.stop_reason != "length"
    kind, stored = job.dataset.grader, stored_problem(problem)
    if trace.plan_shown is not None and problem.gold and kind not in NO_VALUE_KINDS:
        trace = replace(trace, leak=classify_leak(trace.plan_shown, problem.text, problem.gold))
    verdicts = await asyncio.to_thread(
        judge_completion, kind, text, problem=stored, ended=ended, allow_unsandboxed=job.allow_unsandboxed
    )
    if not verdicts:
        return replace(trace, ungraded_answer=None if kind == "code" else read_answer(text, ended))
    return replace(trace, verdicts=verdicts, label=job.classify(stored, trace.plan_shown, text, verdicts[0]))


async def _record(state: State) -> None:
    job = state["job"]
    with job.calls.database.write() as connection:
        problem_id = job.problem_ids[state["problem"].key]
        writing.add_trace(connection, job.run_id, problem_id, state["trace"])


def _node(step: Callable[[Job, Problem, NewTrace], Awaitable[NewTrace]]) -> Any:
    """A fault of ours or of a service becomes the trace's error, and later steps pass it on to be recorded."""

    async def node(state: State) -> dict[str, NewTrace]:
        trace = state["trace"]
        try:
            return {} if trace.error else {"trace": await step(state["job"], state["problem"], trace)}
        except FatalCallError:
            raise
        except (CallError, GraderFault) as error:
            return {"trace": replace(trace, error=str(error) or type(error).__name__)}

    return node


async def _first(state: State) -> str:
    return "plan" if state["job"].condition.planning.planner else "no planner"


async def _after_plan(state: State) -> str:
    return "corrupt" if state["job"].condition.planning.corruption else "execute"


@cache
def build_graph() -> CompiledStateGraph[State]:
    """The condition in the state picks the path. There is no checkpointer: the stored generations are the resume."""
    from langgraph.graph import END, START, StateGraph

    graph = StateGraph(State)
    for name, step in (("plan", _plan), ("corrupt", _corrupt), ("execute", _execute), ("grade", _grade)):
        graph.add_node(name, _node(step))
    graph.add_node("record", _record)
    graph.add_conditional_edges(START, _first, {"plan": "plan", "no planner": "execute"})
    graph.add_conditional_edges("plan", _after_plan, ["corrupt", "execute"])
    for source, target in (("corrupt", "execute"), ("execute", "grade"), ("grade", "record"), ("record", END)):
        graph.add_edge(source, target)
    return graph.compile()


async def run_problem(job: Job, problem: Problem) -> NewTrace:
    """Take one problem through the graph, and return the trace that was recorded."""
    from langsmith import tracing_context

    with tracing_context(enabled=False):  # or a LANGSMITH_TRACING left in the shell would upload every problem
        state = await build_graph().ainvoke(State(job=job, problem=problem, trace=NewTrace()))
    trace: NewTrace = state["trace"]
    return trace
