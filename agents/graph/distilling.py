"""Stored plans as fine-tuning pairs, so that a small model can learn to write them."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import sqlalchemy as sa

from agents.data import BENCHMARKS
from agents.data.instructions import task_for
from agents.grading.leaks import classify_leak
from agents.graph.templates import load_template
from agents.models.catalog import Catalog
from agents.models.protocol import Prompt, Segment
from agents.thinking import after_thinking
from store import InputError, filters, queries
from store.keys import problem_key
from store.plans import StoredPlan, all_plans
from store.queries import golds_of
from store.records import Generation, Run
from store.selection import select_runs
from store.settings import DEFAULTS, SINGLE

Only = Literal["right", "fixed"]
_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Lesson:
    """What a planner was asked, and what it wrote."""

    planner: str
    benchmark: str | None
    problem: str
    prompt: Prompt
    plan: str

    def to_json(self) -> dict[str, Any]:
        turns = (("system", self.prompt.system), ("user", self.prompt.text), ("assistant", self.plan))
        return {"messages": [{"role": role, "content": text} for role, text in turns if text]}


def planner_of(run: Run) -> str:
    """A run's planner, as stored plans name it."""
    return f"self:{run.executor}" if run.planner == "self" else str(run.planner)


def lessons_of_runs(
    connection: sa.Connection, catalog: Catalog, runs: Sequence[Run], only: Only | None, against: str | None
) -> Iterator[Lesson]:
    """The plans that these runs showed their executor unchanged. With `only`, those that led to such a solution."""
    stored = queries.list_runs(connection)
    has_graphs = any(run.condition.graph != SINGLE for run in runs)
    noted = {plan.generation.id: plan for plan in all_plans(connection)} if has_graphs else {}
    for run in runs:
        if run.condition.bare or run.condition.corruption or run.condition.get("placement") == "markers":
            continue
        wanted = filters.TraceFilter(results=("right",) if only else ())
        if only == "fixed":
            baseline = filters.baseline_for(run, select_runs(stored, against or "none"), against or "none")
            wanted = filters.TraceFilter(changes=("fixed",), baselines={run.id: baseline})
        for chunk in filters.trace_chunks(connection, [run], wanted):
            for trace in chunk:
                if trace.plan is not None and trace.plan_shown in (None, trace.plan) and trace.problem.text:
                    problem = trace.problem.text
                    call = trace.plan_generation
                    planner = planner_of(run)
                    prompt = _asked_in(run, problem, catalog)
                    if call and run.condition.graph != SINGLE:  # another rung's planner may have written it
                        plan = noted.get(call.id)
                        planner = plan.slot.planner if plan else str(call.model.get("model"))
                        if not _was_sent(prompt, call):
                            prompt = _asked(plan, catalog) if plan else Prompt((Segment("", call.prompt or ""),))
                    yield Lesson(planner, run.benchmark, problem, prompt, trace.plan)


def lessons_of_plans(connection: sa.Connection, catalog: Catalog) -> Iterator[Lesson]:
    """Every plan that a model wrote in earnest, whether or not it has been executed."""
    for plan in all_plans(connection):
        if plan.slot.kind == "plan":
            yield Lesson(plan.slot.planner, plan.benchmark, plan.problem, _asked(plan, catalog), plan.generation.text)


def teachable(connection: sa.Connection, lessons: Iterable[Lesson]) -> list[Lesson]:
    """Each plan once, less those that are empty or give the answer away. What is left out, or at risk, is logged."""
    kept: dict[tuple[str, str], Lesson] = {}
    for lesson in lessons:
        plan = (after_thinking(lesson.plan) or "").strip()
        kept.setdefault((problem_key(lesson.problem), plan), replace(lesson, plan=plan))
    golds = golds_of(connection)
    leaking = {
        (key, plan)
        for (key, plan), lesson in kept.items()
        if any(classify_leak(plan, lesson.problem, gold) == "true" for gold in golds.get(key, ()))
    }
    chosen = [lesson for pair, lesson in kept.items() if lesson.plan and pair not in leaking]
    if not chosen:
        raise InputError(
            f"No plan is left to write: {len(kept):,} match, of which {len(leaking):,} state the answer. "
            "Run eval or plans generate with a planner, or ask for fewer filters."
        )
    if leaking:
        _log.warning("Plans left out because they state the answer: %d.", len(leaking))
    if unchecked := sum(problem_key(lesson.problem) not in golds for lesson in chosen):
        _log.warning("Plans not checked for a leak, because the database has no gold for them: %d.", unchecked)
    for name, number in Counter(lesson.benchmark for lesson in chosen if lesson.benchmark in BENCHMARKS).items():
        _log.warning(
            "%d plans are for %s. Its problems are a test set, unless your --data held other ones: a model that is "
            "trained on them can no longer be evaluated on it.",
            *(number, name),
        )
    return chosen


def _asked(plan: StoredPlan, catalog: Catalog) -> Prompt:
    """The planner's own template gives the prompt, unless the stored call shows that it was asked something else."""
    slot = plan.slot
    template = load_template(_template_name(slot.planner.removeprefix("self:"), catalog))
    if slot.format in template.formats:
        task = task_for(BENCHMARKS[plan.benchmark or ""].grader) if plan.benchmark in BENCHMARKS else ""
        prompt = template.plan(plan.problem, slot.format, slot.budget, task)
        if _was_sent(prompt, plan.generation):
            return prompt
    return Prompt((Segment("", plan.generation.prompt or plan.problem),))


def _was_sent(prompt: Prompt, call: Generation) -> bool:
    return call.prompt is None or (prompt.system in call.prompt and prompt.text in call.prompt)


def _asked_in(run: Run, problem: str, catalog: Catalog) -> Prompt:
    """From the texts that the run recorded. Plans that no model was asked for take its executor's template."""
    condition = run.condition
    name = condition.get("format") or DEFAULTS["format"]
    budget = condition.get("budget") or DEFAULTS["budget"]
    template = load_template(_template_name(str(run.executor), catalog))
    texts: Mapping[str, str] = condition.get("plan_prompt") or {}
    if {"system", "message", "format"} <= texts.keys():
        formats = {name: texts["format"]}
        template = replace(template, plan_system=texts["system"], plan_message=texts["message"], formats=formats)
    name = name if name in template.formats else DEFAULTS["format"]
    return template.plan(problem, name, budget, texts.get("task", task_for(run.grader or "")))


def _template_name(model: str, catalog: Catalog) -> str:
    try:
        return catalog.defaults(model).template
    except InputError:  # a model that only another machine knows
        return str(DEFAULTS["template"])
