"""What a graph may do with one problem. Nothing here holds the gold."""

from __future__ import annotations

import asyncio
import copy
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from random import Random
from typing import Any, Protocol

from agents.data import Problem
from agents.grading.agreement import Said, agree, agreeing, read_answer
from agents.graph.condition import LiveCondition
from agents.graph.corruptions import MISMATCHED, Context
from agents.graph.exits import GraphEnded
from agents.graph.planners import Author, Plan, Planner
from agents.models.calls import Calls, noting_keys
from agents.models.protocol import (
    CallError,
    Conversation,
    FatalCallError,
    Prompt,
    Request,
    Sampling,
    Segment,
    TextModel,
    Tokenizing,
)
from agents.models.thinking import plan_of
from store.keys import derive_seed
from store.plans import StoredPlan
from store.records import Generation, NewTrace

Changes = Mapping[str, Any]
"""Settings, by their keys in an experiment file, that differ from the run's."""
Watcher = Callable[[Sequence[str | None]], None]
MOST_REPEATS = 2000  # of one call in one problem; the largest vote asks for one call 1,000 times


class Variants(Protocol):
    """A run's condition, and any that a graph makes of it."""

    @property
    def benchmark(self) -> str: ...

    @property
    def grader(self) -> str: ...

    def condition(self, changes: Changes) -> LiveCondition: ...

    def question(self, name: str, prompt: Prompt, seed: int, settings: Changes) -> tuple[TextModel, Request]: ...


class Unscored(Exception):
    """A graph read the confidence of a completion that was stored without one. It starts again once there is one."""


@dataclass(slots=True)
class ProblemContext:
    """One problem's way through a graph."""

    variants: Variants
    problem: Problem  # its id and text alone
    calls: Calls
    on_step: Watcher | None = None
    guess: float | None = None  # in a forecast, the confidence of a solution that is not stored: 0 or 1
    on_plan: Callable[[Author, Problem], None] | None = None
    conversation: Conversation | None = None  # the chat that the problem's text is a transcript of
    unscored: set[str] = field(default_factory=set)  # the keys of the completions whose confidence must be made
    stop: Exception | None = None  # what ends the walk, even if the graph's own code catches it
    last_plan: NewTrace = field(default_factory=NewTrace)  # what the trace of an error shows
    repeats: Counter[str | None] = field(default_factory=Counter)  # by a call's key; None for all that made no call
    over: bool = False  # the graph has returned, so a task that it left running may make no more calls


@dataclass(slots=True)
class _Asked:
    """One use of a tool."""

    keys: list[str] = field(default_factory=list)  # of the calls that it asked for
    got: Generation | None = None  # None if it failed, or if the graph stopped waiting for it


class Solution:
    """What the executor wrote. ``Tools.execute`` makes one, and a graph returns one."""

    def __init__(self, walk: ProblemContext, trace: NewTrace, diffused: bool) -> None:
        assert trace.completion is not None
        self._walk, self._trace, self._call, self._diffused = walk, trace, trace.completion, diffused

    def __repr__(self) -> str:
        return f"Solution(text={self.text!r}, answer={self.answer!r})"

    @property
    def text(self) -> str:
        return self._call.text

    @property
    def plan(self) -> str | None:
        """The plan that the executor was shown."""
        return self._trace.plan_shown

    @cached_property
    def answer(self) -> str | None:
        """The answer as the run's grader reads it, or None if the text gives none."""
        if _stands_in(self._call):
            return None
        return read_answer(self._walk.variants.grader, self.text, self._walk.problem.text, self._ended)

    @property
    def confidence(self) -> float | None:
        """The mean probability of its tokens when they were written. None where the executor reports none."""
        if _stands_in(self._call):
            return self._walk.guess
        if self._diffused and "confidence" not in self._call.details:
            self._walk.unscored.add(self._call.key)
            self._walk.stop = Unscored()
            raise self._walk.stop
        return self._call.details.get("confidence")

    @property
    def _ended(self) -> bool:
        return self._call.stop_reason != "length"

    @property
    def _said(self) -> Said:
        return Said(self.text, self.answer, self._ended)


class Tools:
    """The calls that a graph can make for its problem. Each is stored, capped, batched and resumed like any other.

    ``settings`` are keys of an experiment's grid, such as ``budget=150``. They change the run's for that one call.
    """

    def __init__(self, walk: ProblemContext) -> None:
        self._walk, self._on_step = walk, walk.on_step
        self._log: list[_Asked | Tools] = []  # in the order of asking, whichever answer comes first
        self._plans: dict[str, NewTrace] = {}  # where each text that was handed out came from

    async def plan(self, **settings: Any) -> str | None:
        """The plan as the executor would see it, after any corruption. None under the planner ``none``."""
        return await self.corrupt(await self.draft(**settings), **settings)

    async def draft(self, **settings: Any) -> str | None:
        """The plan as the planner wrote it."""
        planning = self._walk.variants.condition(settings).planning
        if planning.asked:
            plan = await self._write(planning.asked, self._walk.problem)
        else:
            await self._count(None)
            if planning.planner is None:
                return None
            plan = Plan("")
        return self._hand_out(NewTrace(plan=plan.text, plan_shown=plan.text, plan_generation=plan.generation))

    async def corrupt(self, plan: str | None, **settings: Any) -> str | None:
        """A plan after the run's corruption, if it has one."""
        condition, problem = self._walk.variants.condition(settings), self._walk.problem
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
        return self._hand_out(
            replace(origin, plan_shown=shown.text, corruption_generation=shown.generation, corruption_changed=changed)
        )

    async def execute(self, plan: str | None = None, **settings: Any) -> Solution:
        """Have the executor solve the problem, with this plan or with none."""
        if not isinstance(plan, str | None):
            raise TypeError(f"A plan is text or None, not {type(plan).__name__}. Is an await missing?")
        walk, condition = self._walk, self._walk.variants.condition(settings)
        origin = NewTrace() if plan is None else self._origin(plan)
        request = replace(condition.request(walk.problem, plan, walk.conversation), on_step=self._on_step)

        async def complete() -> Plan:
            made = await walk.calls.generate(condition.executor, request, "completion")
            if made.key in walk.unscored and "confidence" not in made.details:
                made = await walk.calls.rescore(condition.executor, request, made)
            return Plan(made.text, made)

        completion = (await self._logged(complete)).generation
        return Solution(walk, replace(origin, completion=completion), not isinstance(condition.settings, Sampling))

    async def ask(self, model: str, prompt: str, *, system: str = "", **settings: Any) -> str:
        """Any model's reply, after its thinking. ``self`` is the executor; ``max_tokens`` limits the reply."""
        walk = self._walk
        seed = settings.pop("seed", walk.variants.condition({}).seed)
        asked, request = walk.variants.question(
            model, Prompt((Segment("", prompt),), system), derive_seed(seed, "ask", walk.problem.key), settings
        )

        async def reply() -> Plan:
            made = await walk.calls.generate(asked, request, "ask")
            return Plan(plan_of(made, model), made)

        said = await self._logged(reply)
        self._plans[said.text] = NewTrace(plan=said.text, plan_shown=said.text, plan_generation=said.generation)
        return said.text

    async def agree(self, first: Solution, second: Solution) -> bool:
        """Whether two solutions give one answer, by the grader's equality. Two missing answers do not agree."""
        if _stands_in(first._call) or _stands_in(second._call):
            return bool(self._walk.guess)
        walk = self._walk
        return await asyncio.to_thread(agree, walk.variants.grader, walk.problem.text, first._said, second._said)

    async def _camps(self, solutions: Sequence[Solution]) -> list[list[Solution]]:
        """The solutions that give an answer, in groups that agree."""
        answering, walk = [each for each in solutions if each.answer is not None], self._walk
        if not answering:
            return []
        said = [each._said for each in answering]
        groups = await asyncio.to_thread(agreeing, walk.variants.grader, walk.problem.text, said)
        return [[answering[at] for at in group] for group in groups]

    def branch(self) -> Tools:
        """Tools for one of several branches that run at once. The trace lists each branch's calls together."""
        branch = copy.copy(self)
        branch._log, branch._plans = [], dict(self._plans)
        if any(isinstance(entry, Tools) for entry in self._log):
            branch._on_step = None  # one canvas can be watched at a time
        self._log.append(branch)
        return branch

    async def _trace(self, solution: Solution | None) -> NewTrace:
        """The trace of a solution, or of a walk that found none. It holds all that was paid for.

        So it waits for the calls that the graph gave up on. A call that was asked for twice was made once.
        """
        calls, made, keys = self._walk.calls, dict[str, Generation](), set[str]()
        for asked in self._asked():
            keys.update(asked.keys)
            for call in [asked.got] if asked.got else [await calls.landed(key) for key in asked.keys]:
                if call:
                    made[call.key] = call
        trace = solution._trace if solution else self._walk.last_plan
        return replace(trace, calls=tuple(made.values()), failed_usd=calls.failed_usd(keys))

    def _asked(self) -> Iterator[_Asked]:
        for entry in self._log:
            yield from entry._asked() if isinstance(entry, Tools) else [entry]

    def _origin(self, plan: str) -> NewTrace:
        return self._plans.get(plan) or NewTrace(plan=plan, plan_shown=plan)

    def _hand_out(self, plan: NewTrace) -> str:
        assert plan.plan_shown is not None
        self._plans[plan.plan_shown] = self._walk.last_plan = plan
        return plan.plan_shown

    async def _logged(self, call: Callable[[], Awaitable[Plan]]) -> Plan:
        walk, asked = self._walk, _Asked()
        if walk.over:
            raise asyncio.CancelledError
        if stop := walk.stop:
            await self._count(None)
            raise stop
        self._log.append(asked)
        try:
            with noting_keys(asked.keys):
                made = await call()
        except Exception as error:
            if isinstance(error, FatalCallError) or not isinstance(error, CallError):
                await asyncio.sleep(0)  # calls that were asked for at the same moment must join the same batch
                walk.stop = walk.stop or error
            else:
                await self._count(asked.keys[0] if asked.keys else None)
            raise
        asked.got = made.generation
        await self._count(made.generation.key if made.generation else None)
        return made

    async def _count(self, key: str | None) -> None:
        """A stored call never waits, so a loop on one would keep other problems, and any interrupt, from their turn."""
        self._walk.repeats[key] += 1
        if self._walk.repeats[key] > MOST_REPEATS:
            raise GraphEnded(
                f"It asked for the same thing {MOST_REPEATS:,} times, so it seems to be in an endless loop. A repeated "
                "call gives the same text. For another draw, pass another seed, at a temperature above 0."
            )
        if self._walk.repeats[key] > 1:
            await asyncio.sleep(0)

    async def _write(self, planner: Planner, problem: Problem) -> Plan:
        walk = self._walk
        if walk.on_plan and isinstance(planner, Author):
            walk.on_plan(planner, problem)
        return await self._logged(lambda: write_plan(planner, problem, walk.variants.benchmark, walk.calls))

    def _rewritten(self, condition: LiveCondition, plan: str, written: Generation | None) -> str:
        planning, key = condition.planning, self._walk.problem.key
        name, corruption = planning.corruption, planning.rewriting
        assert name and corruption and corruption.rewrite
        if self._walk.guess is not None and (
            corruption.code or (written and _stands_in(written)) or "unreachable" in condition.executor.identity()
        ):  # a forecast cannot know the text, so this one has its length, and differs where it would
            return f"{name} {condition.seed if condition.draws_on_seed else ''} {plan}"
        tokenizer = condition.executor if isinstance(condition.executor, Tokenizing) else None
        random = Random(derive_seed(condition.seed, name, key))
        return corruption.rewrite(plan, Context(random, planning.golds.get(key), tokenizer))


async def write_plan(planner: Planner, problem: Problem, benchmark: str, calls: Calls) -> Plan:
    """A problem's plan. One that a call wrote is also noted as that problem's, for ``plans export``."""
    plan = await planner.plan(problem.text, calls)
    if isinstance(planner, Author) and plan.generation:
        calls.note_plan(StoredPlan(planner.slot, problem.text, plan.generation, benchmark, problem.id))
    return plan


def _stands_in(call: Generation) -> bool:
    """Whether it is a forecast's placeholder for a call that has yet to be made."""
    return call.id is None and not call.model
