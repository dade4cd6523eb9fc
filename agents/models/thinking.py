"""A plan is what follows the planner's thinking, which would hand the executor a worked answer."""

import logging

import sqlalchemy as sa

from agents.models.protocol import CallError, Reply
from agents.thinking import after_thinking, spoken_span
from store import plans
from store.records import Generation

_log = logging.getLogger(__name__)


class EndlessThinking(CallError):
    """The planner wrote no plan, only thinking."""


def plan_in(text: str, planner: str) -> str:
    """The plan in what a planner wrote. Endless thinking that opens late only cuts it short, as a budget does."""
    start, stop = spoken_span(text)
    plan = text[start:stop]
    if plan != text and (not plan.strip() or len(plan) < len(text) - stop):
        raise _no_plan(planner)
    return plan.strip()


def plan_of(call: Generation | Reply, planner: str) -> str:
    """The plan that a call wrote. A server may keep the thinking apart, and so return no text at all."""
    if call.details.get("only_thinking"):
        raise _no_plan(planner)
    return plan_in(call.text, planner)


def _no_plan(planner: str) -> EndlessThinking:
    return EndlessThinking(
        f"{planner} was still thinking when it stopped, so it wrote no plan. Raise --budget, or turn its thinking "
        "off: for most servers, extra_body = { chat_template_kwargs = { enable_thinking = false } } in its preset."
    )


def tainted(connection: sa.Connection, run_id: int) -> set[str]:
    """The problems, by key, that a stored run solved with thinking in the plan."""
    return {key for key, plan in plans.plans_used(connection, run_id) if after_thinking(plan) != plan}


def reopen_tainted(connection: sa.Connection, run_id: int, name: str) -> None:
    """Turn those results into errors, so that they are not scored and are solved again."""
    if keys := tainted(connection, run_id):
        _log.warning(
            "%d stored results of %s had the planner's thinking in their plan, so they are solved again.",
            len(keys),
            name,
        )
        plans.void_results(connection, run_id, keys, "The plan held the planner's thinking.")
