"""What a graph may do with one problem. Nothing here holds the gold."""

from __future__ import annotations

import asyncio
import copy
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, fields, replace
from random import Random
from typing import Any

from agents.data import Problem
from agents.grading.agreement import agree, agreeing
from agents.graph.condition import LiveCondition
from agents.graph.corruptions import MISMATCHED, Context
from agents.graph.exits import GraphEnded
from agents.graph.placement import Canvas, as_shown, canvas_of
from agents.graph.planners import Author, Plan, Planner
from agents.graph.solution import Solution
from agents.models.calls import Calls, noting_keys, plan_of
from agents.models.protocol import (
    CallError,
    Conversation,
    FatalCallError,
    Prompt,
    Request,
    Sampling,
    Scoring,
    Segment,
    TextModel,
    Tokenizing,
)
from executor import Score
from store import InputError
from store.canvas import Piece
from store.keys import derive_seed
from store.plans import StoredPlan
from store.records import Generation, NewTrace
from store.settings import names_in

Changes = Mapping[str, Any]
"""Settings, by their keys in an experiment file, that differ from the run's."""
Watcher = Callable[[Sequence[Piece]], None]
MOST_REPEATS = 2000  # of one call in one problem; the largest vote asks for one call 1,000 times
_DECODING_ONLY = (*names_in("decoding"), "fast", "guide")


@dataclass(slots=True)
class ProblemContext:
    """One problem, the run that it is solved in, and the state of its graph's calls."""

    problem: Problem  # its id and text alone
    calls: Calls
    benchmark: str
    grader: str
    condition_with: Callable[[Changes], LiveCondition]  # the run's condition, with some settings changed
    question_for: Callable[[str, Prompt, int, Changes], tuple[TextModel, Request]]  # the call behind ``Tools.ask``
    needs_confidence: bool = False  # whether the graph may read a solution's confidence
    on_step: Watcher | None = None
    conversation: Conversation | None = None  # the chat that the problem's text is a transcript of
    fatal_error: Exception | None = None  # it stops the run, even if the graph's own code catches it
    last_plan: NewTrace = field(default_factory=NewTrace)  # what the trace shows if the graph fails
    finished: bool = False  # the graph has returned, so a task that it left running may make no more calls
    _repeats: Counter[str | None] = field(default_factory=Counter)

    async def count_call(self, key: str | None) -> None:
        """Count one use of a call (None for a tool that made no call), and end a graph that repeats it endlessly."""
        self._repeats[key] += 1
        if self._repeats[key] > MOST_REPEATS:
            raise GraphEnded(
                f"It asked for the same thing {MOST_REPEATS:,} times, so it seems to be in an endless loop. A repeated "
                "call gives the same text. For another draw, pass another seed, at a temperature above 0."
            )
        if self._repeats[key] > 1:  # a stored call never waits, so let other problems and interrupts have a turn
            await asyncio.sleep(0)


@dataclass(slots=True)
class _ToolUse:
    """One use of a tool."""

    keys: list[str] = field(default_factory=list)  # of the calls that it asked for
    got: Generation | None = None  # None if it failed, or if the graph stopped waiting for it


class Tools:
    """The calls that a graph can make for its problem. Each is stored, capped, batched and resumed like any other.

    ``settings`` are keys of an experiment's grid, such as ``budget=150``. They change the run's for that one call.
    """

    def __init__(self, context: ProblemContext) -> None:
        self.context = context
        self._on_step = context.on_step
        self._log: list[_ToolUse | Tools] = []  # in the order of asking, whichever answer comes first
        self._plans: dict[str, NewTrace] = {}  # where each text that was handed out came from

    async def plan(self, **settings: Any) -> str | None:
        """The plan as the executor would see it, after any corruption. None under the planner ``none``."""
        return await self.corrupt(await self.draft(**settings), **settings)

    async def draft(self, **settings: Any) -> str | None:
        """The plan as the planner wrote it."""
        planning = self.context.condition_with(settings).planning
        if planning.asked:
            plan = await self._write(planning.asked, self.context.problem)
        else:
            await self.context.count_call(None)
            if planning.planner is None:
                return None
            plan = Plan("")
        return self._remember_plan(NewTrace(plan=plan.text, plan_shown=plan.text, plan_generation=plan.generation))

    async def corrupt(self, plan: str | None, **settings: Any) -> str | None:
        """A plan after the run's corruption, if it has one."""
        condition = self.context.condition_with(settings)
        problem = self.context.problem
        planning = condition.planning
        if plan is None or planning.corruption is None:
            return plan
        origin = self._origin(plan)
        if planning.writer:
            shown = await self._write(planning.writer, problem)
        elif planning.planner and planning.corruption == MISMATCHED:
            shown = await self._write(planning.planner, planning.donors[problem.key])
        else:
            shown = Plan(self._rewritten(condition, plan, origin.plan_generation))
        changed = shown.text != plan or planning.asked is not planning.planner
        return self._remember_plan(
            replace(origin, plan_shown=shown.text, corruption_generation=shown.generation, corruption_changed=changed)
        )

    async def execute(self, plan: str | None = None, *, canvas: Canvas | None = None, **settings: Any) -> Solution:
        """Have the executor solve the problem, with this plan or with none.

        ``canvas`` is what the solution starts as: a list of texts to pin and `Masks`, or what ``remask`` gave.
        """
        _check_plan(plan)
        context = self.context
        condition = self.context.condition_with(settings)
        origin = NewTrace()
        if plan is not None:
            origin = replace(self._origin(plan), plan_shown=as_shown(plan, condition.placement))
        plans = [*self._plans, plan] if plan else self._plans
        start = canvas_of(canvas, plans, condition.settings.resolved().get("gen_length"))
        request = replace(condition.request(context.problem, plan, context.conversation, start), on_step=self._on_step)
        async with self._tool_use() as use:
            if context.needs_confidence and not isinstance(condition.settings, Sampling):
                use.got = await context.calls.generate_with_confidence(condition.executor, request, "completion")
            else:
                use.got = await context.calls.generate(condition.executor, request, "completion")
        return Solution(context, replace(origin, completion=use.got))

    async def score(self, text: str, plan: str | None = None, *, samples: int = 128, **settings: Any) -> Score:
        """How likely the executor finds a text as this problem's solution, after this plan or after none.

        One text meets the same masks after any plan, so the difference of two scores is the plan's effect.
        """
        _check_plan(plan)
        if not isinstance(text, str):
            raise TypeError(f"score takes a text, such as solution.text, not {type(text).__name__}.")
        if not isinstance(samples, int) or samples < 2:
            raise InputError(f"score takes 2 or more samples, not {samples!r:.40}.")
        if unused := next((name for name in settings if name in _DECODING_ONLY), None):
            raise InputError(f"score decodes nothing, so {unused} would not change it. Leave it out.")
        context = self.context
        condition = context.condition_with(settings)
        request = condition.score_request(context.problem, plan, context.conversation, Scoring(text, samples))
        async with self._tool_use() as use:
            use.got = made = await context.calls.generate(condition.executor, request, "score")
        return Score(**{each.name: made.details[each.name] for each in fields(Score)})

    async def ask(self, model: str, prompt: str, *, system: str = "", **settings: Any) -> str:
        """Any model's reply, after its thinking. ``self`` is the executor; ``max_tokens`` limits the reply."""
        context = self.context
        seed = settings.pop("seed", context.condition_with({}).seed)
        asked, request = context.question_for(
            model, Prompt((Segment("", prompt),), system), derive_seed(seed, "ask", context.problem.key), settings
        )
        async with self._tool_use() as use:
            made = await context.calls.generate(asked, request, "ask")
            text = plan_of(made, model)
            use.got = made
        self._plans[text] = NewTrace(plan=text, plan_shown=text, plan_generation=made)
        return text

    async def agree(self, first: Solution, second: Solution) -> bool:
        """Whether two solutions give one answer, by the grader's equality. Two missing answers do not agree."""
        context = self.context
        return await asyncio.to_thread(agree, context.grader, context.problem.text, first.said, second.said)

    async def group_by_answer(self, solutions: Sequence[Solution]) -> list[list[Solution]]:
        """The solutions that give an answer, in groups that agree."""
        context = self.context
        answering = [each for each in solutions if each.answer is not None]
        if not answering:
            return []
        said = [each.said for each in answering]
        groups = await asyncio.to_thread(agreeing, context.grader, context.problem.text, said)
        return [[answering[at] for at in group] for group in groups]

    def branch(self) -> Tools:
        """Tools for one of several branches that run at once. The trace lists each branch's calls together."""
        branch = copy.copy(self)
        branch._log = []
        branch._plans = dict(self._plans)
        if any(isinstance(entry, Tools) for entry in self._log):
            branch._on_step = None  # one canvas can be watched at a time
        self._log.append(branch)
        return branch

    async def trace_of(self, solution: Solution | None) -> NewTrace:
        """The trace of a solution, or of a graph that found none. It holds all that was paid for.

        So it waits for the calls that the graph gave up on. A call that was asked for twice was made once.
        """
        calls = self.context.calls
        made: dict[str, Generation] = {}
        keys: set[str] = set()
        for use in self._uses():
            keys.update(use.keys)
            if use.got:
                made[use.got.key] = use.got
                continue
            for key in use.keys:
                if call := await calls.landed(key):
                    made[call.key] = call
        trace = solution.trace if solution else self.context.last_plan
        return replace(trace, calls=tuple(made.values()), failed_usd=calls.failed_usd(keys))

    def _uses(self) -> Iterator[_ToolUse]:
        for entry in self._log:
            if isinstance(entry, Tools):
                yield from entry._uses()
            else:
                yield entry

    def _origin(self, plan: str) -> NewTrace:
        return self._plans.get(plan) or NewTrace(plan=plan, plan_shown=plan)

    def _remember_plan(self, plan: NewTrace) -> str:
        assert plan.plan_shown is not None
        self._plans[plan.plan_shown] = self.context.last_plan = plan
        return plan.plan_shown

    @asynccontextmanager
    async def _tool_use(self) -> AsyncIterator[_ToolUse]:
        """A block that makes a call, and notes it for the trace. An error that must stop the run is kept."""
        context = self.context
        if context.finished:
            raise asyncio.CancelledError
        if stop := context.fatal_error:
            await context.count_call(None)
            raise stop
        use = _ToolUse()
        self._log.append(use)
        try:
            with noting_keys(use.keys):
                yield use
        except Exception as error:
            if isinstance(error, FatalCallError) or not isinstance(error, CallError):
                await asyncio.sleep(0)  # calls that were asked for at the same moment must join the same batch
                context.fatal_error = context.fatal_error or error
            else:
                await context.count_call(use.keys[0] if use.keys else None)
            raise
        await context.count_call(use.got.key if use.got else None)

    async def _write(self, planner: Planner, problem: Problem) -> Plan:
        async with self._tool_use() as use:
            plan = await write_plan(planner, problem, self.context.benchmark, self.context.calls)
            use.got = plan.generation
        return plan

    def _rewritten(self, condition: LiveCondition, plan: str, written: Generation | None) -> str:
        planning = condition.planning
        key = self.context.problem.key
        name = planning.corruption
        corruption = planning.rewriting
        assert name and corruption and corruption.rewrite
        tokenizer = condition.executor if isinstance(condition.executor, Tokenizing) else None
        random = Random(derive_seed(condition.seed, name, key))
        return corruption.rewrite(plan, Context(random, planning.golds.get(key), tokenizer))


def _check_plan(plan: object) -> None:
    if not isinstance(plan, str | None):
        raise TypeError(f"A plan is text or None, not {type(plan).__name__}. Is an await missing?")


async def write_plan(planner: Planner, problem: Problem, benchmark: str, calls: Calls) -> Plan:
    """A problem's plan. One that a call wrote is also noted as that problem's, for ``plans export``."""
    plan = await planner.plan(problem.text, calls)
    if isinstance(planner, Author) and plan.generation:
        calls.note_plan(StoredPlan(planner.slot, problem.text, plan.generation, benchmark, problem.id))
    return plan
