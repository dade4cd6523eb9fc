"""Checking a stored run before it is resumed. Only model calls are reused: the user's code and graders run again."""

import asyncio
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from agents.diagnosis.pages import pages
from agents.diagnosis.regrading import regrade_run
from agents.experiments.fingerprints import VARIANT
from agents.experiments.pending import PendingRun
from agents.experiments.run import add_data, run_async
from agents.grading import KINDS, d1
from agents.grading.kinds import grader_version
from agents.graph.planners import FunctionModel, OwnPlanner
from agents.models.calls import Calls, RejectedRequest, second_decode_key
from agents.models.protocol import CallError, Request, TextModel, UnavailableError
from agents.plugins import IN_PYTHON
from store import InputError, plans, queries, writing
from store.condition import Condition
from store.database import Database
from store.records import CHOSEN_BY, Generation, NewTrace, Run
from store.trace import Trace

_AT_ONCE = 16  # problems; a planner that is a Python object is called for each
_log = logging.getLogger(__name__)


class NotStored(Exception):
    """A replay came to a call that has never been made."""


class StoredCalls(Calls):
    """Answers from the store, calls no model and writes nothing. A call that failed before fails again."""

    async def _make(self, key: str, model: TextModel, request: Request, role: str) -> Generation:
        if isinstance(model, FunctionModel) and model.code.is_object:
            return Generation(key, role, (await model.generate(request)).text, model.identity())
        try:
            model.check_request(request)
        except UnavailableError:
            raise NotStored from None
        except InputError as error:
            raise RejectedRequest(str(error)) from error
        with self.database.read() as connection:
            failure = queries.last_failure(connection, key)
        raise NotStored if failure is None else CallError(failure)

    async def _decode_again(self, model: TextModel, request: Request, stored: Generation) -> Generation:
        return self.find(second_decode_key(stored)) or stored

    def adopt(self, generation: Generation) -> Generation:
        return self.find(generation.key) or generation

    def note_plan(self, plan: plans.StoredPlan) -> None:
        """A replay writes nothing."""

    def notice(self, message: str) -> None:
        """The run itself gave the notices."""


class TimedCalls(StoredCalls):
    """Each stored call takes as long as it did, for a graph that gives up on slow calls or races them."""

    async def generate(self, model: TextModel, request: Request, role: str) -> Generation:
        stored = await super().generate(model, request, role)
        await asyncio.sleep(stored.latency_s or 0)
        return stored


def in_current_run(database: Database, pending_run: PendingRun) -> PendingRun:
    """The pending run, as part of the stored run whose results its code still gives, or else as a new run.

    What the user's code does can change while its text does not: it may read a file, a variable or a preset.
    """
    field = _field_of_code(pending_run)
    runs = _stored_variants(database, pending_run, field) if field else []
    if field is None or not runs:
        return pending_run
    with database.read() as connection:
        results = {run.id: queries.summarize(connection, run).n for run in runs}
    for run in sorted(runs, key=lambda run: (results[run.id], run.id), reverse=True):  # an empty run fits any code
        if all(_same(old, new) for old, new in _replayed(database, pending_run, run)):
            return _with_field(pending_run, field, run.condition[field])
    last = runs[-1]
    part = pending_run.run.condition[field]
    _log.warning("Your code no longer gives the results of run %d (%s), so this is a new run.", last.id, last.name)
    number = 1 + max(int(_variant(run.condition[field]) or 1) for run in runs)
    return _with_field(pending_run, field, {**part, "fingerprint": f"{part.get('fingerprint', '')}{VARIANT}{number}"})


def in_latest_run(database: Database, pending_run: PendingRun) -> PendingRun:
    """A dry run's guess at ``in_current_run``, which runs none of the user's code."""
    field = _field_of_code(pending_run)
    if field and (runs := _stored_variants(database, pending_run, field)):
        return _with_field(pending_run, field, runs[-1].condition[field])
    return pending_run


def regrade_if_outdated(database: Database, pending_run: PendingRun, *, allow_unsandboxed: bool) -> None:
    """Grade a stored run again if its grader has changed, so that all its results have one grader."""
    kind = pending_run.dataset.grader
    versions = {"default": grader_version(kind), "d1": d1.VERSION}
    with database.read() as connection:
        run = queries.find_run(connection, pending_run.key)
        if run is None:
            return
        solved = [each for each in queries.outcomes(connection, run.id) if each.generation_id]
        outdated = queries.graded_otherwise(connection, run.id, kind, versions)
    graded = [each.trace_id for each in solved if each.trace_id and each.score is not None]
    if len(graded) > len(pending_run.selected):
        _log.warning("%s has %d results already, and its figures cover them all.", run.name, len(graded))
    if outdated:
        _log.warning("The grader of %s has changed, so its stored completions are graded again.", run.name)
    again = bool(outdated) or kind not in KINDS  # the user's grader may read anything
    if CHOSEN_BY in pending_run.run.provenance and (again or run.provenance.get(CHOSEN_BY) != versions["default"]):
        again |= _choose_again(database, pending_run, run)
    if not again:
        return
    result = regrade_run(database, run, kind, allow_unsandboxed=allow_unsandboxed)
    with database.write() as connection:  # a trace with no verdict is graded again when the run comes to it
        lost_some = kind not in KINDS and result.errors > len(solved) - len(graded)
        for trace_id in graded if lost_some else queries.graded_otherwise(connection, run.id, kind, versions):
            writing.regrade_trace(connection, trace_id, (), None)


def _choose_again(database: Database, pending_run: PendingRun, run: Run) -> bool:
    """Replay the votes or cascades of a run from its stored calls. Return whether any solution changed."""
    changed = [(old, new) for old, new in _replayed(database, pending_run, run) if not _same(old, new)]
    solved = {old.problem.key: new for old, new in changed if new and not new.error and all(c.id for c in new.calls)}
    with database.write() as connection:
        _, problem_ids = add_data(connection, pending_run.dataset)
        for key, new in solved.items():
            writing.add_trace(connection, run.id, problem_ids[key], new)
        if left := {old.problem.key for old, _ in changed} - solved.keys():
            plans.void_results(connection, run.id, left, "Under the present grader, its graph needs another call.")
        writing.update_run(
            connection, run.id, provenance={**run.provenance, CHOSEN_BY: pending_run.run.provenance[CHOSEN_BY]}
        )
    return bool(changed)


def _replayed(database: Database, pending_run: PendingRun, run: Run) -> Iterator[tuple[Trace, NewTrace | None]]:
    """Each solved problem of a run, with what its graph now makes of it. That is None where it needs a new call."""
    with database.read() as connection:
        solved = {each.key: each.trace_id for each in queries.outcomes(connection, run.id) if each.generation_id}
    problems = {problem.key: problem for problem in pending_run.dataset.problems if problem.key in solved}
    in_hand = problems.keys() <= {problem.key for problem in pending_run.problems}
    solver = pending_run.solver if in_hand else pending_run.solver_for(list(problems.values()))
    calls = StoredCalls(database)

    async def solve(trace: Trace, through: Calls) -> NewTrace | None:
        try:
            return await solver.solve(problems[trace.problem.key], through)
        except NotStored:
            return None

    async def replay(trace: Trace) -> NewTrace | None:
        new = await solve(trace, calls)
        may_have_raced = solver.graph.path == "unknown" and len(trace.calls) > 1
        return await solve(trace, TimedCalls(database)) if may_have_raced and not _same(trace, new) else new

    async def replay_all(traces: Sequence[Trace]) -> list[NewTrace | None]:
        return await asyncio.gather(*map(replay, traces))

    for page in pages(database, [solved[key] or 0 for key in problems]):
        for start in range(0, len(page), _AT_ONCE):
            traces = page[start : start + _AT_ONCE]
            yield from zip(traces, run_async(replay_all(traces)), strict=True)


def _same(old: Trace, new: NewTrace | None) -> bool:
    if new is None or new.completion is None or old.generation is None:
        return False
    same_texts = (old.plan, old.plan_shown, old.generation.key) == (new.plan, new.plan_shown, new.completion.key)
    return same_texts and _model_calls(old.calls) == _model_calls(new.calls)


def _model_calls(calls: Sequence[Generation]) -> set[str]:
    return {call.key for call in calls if not str(call.model.get("model")).startswith(IN_PYTHON)}


def _field_of_code(pending_run: PendingRun) -> str | None:
    """The field of a condition whose fingerprint stands for the code that runs again, if there is such code."""
    plannings = [condition.planning for condition in pending_run.solver.conditions]
    corrupts = any(each.rewriting and each.rewriting.code for each in plannings)
    in_python = any(isinstance(each.planner, OwnPlanner) and each.planner.model.code.is_object for each in plannings)
    if not (corrupts or in_python or pending_run.solver.graph.path == "unknown"):
        return None
    if pending_run.run.condition.get("graph_settings"):
        return "graph_settings"
    return "corruption_model" if corrupts else "planner_model"


def _variant(part: Mapping[str, Any]) -> str:
    return str(part.get("fingerprint", "")).partition(VARIANT)[2]


def _stored_variants(database: Database, pending_run: PendingRun, field: str) -> list[Run]:
    with database.read() as connection:
        return [run for run in queries.list_runs(connection) if _is_variant(run, pending_run, field)]


def _is_variant(run: Run, pending_run: PendingRun, field: str) -> bool:
    """Whether a run is the pending one in all but the number after its code's digest."""
    part = dict(run.condition.get(field) or {})
    if _variant(part).isdecimal() and (digest := part.pop("fingerprint").partition(VARIANT)[0]):
        part["fingerprint"] = digest
    return (
        writing.run_key(run.benchmark, run.data_hash, {**run.condition, field: part}, run.source_hash)
        == pending_run.key
    )


def _with_field(pending_run: PendingRun, field: str, part: Mapping[str, Any]) -> PendingRun:
    condition = Condition({**pending_run.run.condition, field: part}, pending_run.run.defaults)
    key = writing.run_key(pending_run.dataset.benchmark, pending_run.dataset.hash, condition)
    return replace(pending_run, key=key, run=replace(pending_run.run, condition=condition))
