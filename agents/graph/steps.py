"""The work of the graph's first nodes, as plain functions."""

from random import Random

from agents.benchmarks import Problem
from agents.calls.cached import Calls
from agents.graph.condition import LiveCondition, Planning
from agents.graph.planners import ModelPlanner, Plan, Planner
from agents.models.protocol import Tokenizing
from agents.plans.corruptions import CORRUPTIONS, MISMATCHED, Context
from store.keys import derive_seed
from store.plans import StoredPlan


async def write_plan(planner: Planner, problem: Problem, benchmark: str, calls: Calls) -> Plan:
    plan = await planner.plan(problem.text, calls)
    if isinstance(planner, ModelPlanner) and plan.generation:
        calls.note_plan(StoredPlan(planner.slot, problem.text, plan.generation, benchmark, problem.id))
    return plan


async def substitute_plan(planning: Planning, problem: Problem, benchmark: str, calls: Calls) -> Plan | None:
    """The other plan that ``wrong-strategy`` or ``mismatched`` shows; None under any other corruption."""
    if planning.writer:
        return await write_plan(planning.writer, problem, benchmark, calls)
    if planning.planner and planning.corruption == MISMATCHED:
        return await write_plan(planning.planner, planning.donors[problem.key], benchmark, calls)
    return None


def rewrite_plan(condition: LiveCondition, problem: Problem, plan: str) -> Plan:
    """Apply a corruption that is a function of the plan's text."""
    name = condition.planning.corruption
    assert name is not None
    rewrite = CORRUPTIONS[name].rewrite
    assert rewrite is not None
    tokenizer = condition.executor if isinstance(condition.executor, Tokenizing) else None
    return Plan(rewrite(plan, Context(Random(derive_seed(condition.seed, name, problem.key)), problem.gold, tokenizer)))
