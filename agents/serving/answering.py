"""Takes each request through its condition's graph and stores the trace, whether or not its client still waits."""

import asyncio
import logging
from typing import Any, NamedTuple

from agents.experiments.pending import PendingRun
from agents.experiments.run import add_data, solve_and_record
from agents.models.calls import Calls, CostCapReached, RejectedRequest
from agents.models.protocol import FatalCallError, RefusedSetting
from agents.serving.chat import Chat, ChatChoice, Refusal, choice_of
from agents.serving.conditions import REQUESTS, ServedConditions
from store import InputError, StoreError, writing
from store.database import Database
from store.records import NewTrace, Problem

GRACE_S = 5.0  # how long a stopping server lets the requests under way go on
_log = logging.getLogger(__name__)


class Answered(NamedTuple):
    """The reply to one request."""

    model: str
    choice: ChatChoice
    stored: dict[str, Any]  # where its trace is, and what else the trace says


class ChatHandler:
    """Answers chat requests, at most ``max_queue`` at a time."""

    def __init__(self, conditions: ServedConditions, calls: Calls, max_queue: int) -> None:
        self.conditions = conditions
        self.calls = calls
        self.answered = 0
        self._max_queue = max_queue
        self._under_way: set[asyncio.Task[Answered | Refusal]] = set()
        self._open = True
        with calls.database.write() as connection:
            self._dataset_id, _ = add_data(connection, REQUESTS)

    async def answer(self, chat: Chat) -> Answered:
        """Raises ``Refusal``. Cancelling it leaves the work going."""
        stopping = Refusal(503, "server_stopping", "The server is stopping. Every finished call is stored.")
        if not self._open:
            raise stopping
        if len(self._under_way) >= self._max_queue:
            raise Refusal(429, "queue_full", f"The server is full, at --max-queue {self._max_queue}. Try again soon.")
        task = asyncio.create_task(self._outcome(chat))
        self._under_way.add(task)
        task.add_done_callback(self._under_way.discard)
        await asyncio.wait([task])
        outcome = stopping if task.cancelled() else task.result()
        if isinstance(outcome, Refusal):
            raise outcome
        self.answered += 1
        return outcome

    async def close(self) -> None:
        """Take no more, and give up the requests that do not end soon. Their paid calls still land, in ``calls``."""
        self._open = False
        if self._under_way:
            _, late = await asyncio.wait(self._under_way, timeout=GRACE_S)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)

    async def _outcome(self, chat: Chat) -> Answered | Refusal:
        """What would stop an ``eval`` refuses one request, since others may need no such call."""
        try:
            return await (self._solve(chat, self.calls) if chat.store else self._solve_unstored(chat))
        except Refusal as refused:
            refusal = refused
        except CostCapReached:
            message = f"The next call could pass --max-cost {self.calls.spending.cap_usd:g}. Restart to spend it again."
            refusal = Refusal(429, "insufficient_quota", message)
        except (FatalCallError, InputError, StoreError) as error:
            refusal = Refusal(503, "service_unavailable", str(error))
        except Exception as error:
            refusal = Refusal(500, "internal_error", f"{type(error).__name__}: {error}")
        if refusal.status >= 429:
            _log.warning("A request failed: %s", refusal if chat.store else refusal.code)  # it may quote the text
        return refusal

    async def _solve_unstored(self, chat: Chat) -> Answered:
        """The request's calls go to a store of its own, in memory. What they cost still counts against the cap."""
        with Database.in_memory() as database:
            calls = Calls(database, stop_on_streak=False)
            calls.spending = self.calls.spending
            calls.made = self.calls.made
            try:
                return await self._solve(chat, calls)
            finally:
                await calls.aclose()

    async def _solve(self, chat: Chat, calls: Calls) -> Answered:
        pending_run = self.conditions.run_for(chat)
        problem = Problem(chat.key[:8], chat.problem, None, stored_key=chat.key)
        first = pending_run.solver.conditions[0]
        try:  # before a plan is bought for a problem that cannot fit
            first.executor.check_request(first.request(problem, None, chat.conversation))
        except InputError as error:
            raise _unfit(str(error)) from None
        errors: list[Exception] = []

        def record(trace: NewTrace) -> dict[str, Any]:
            return self._record(pending_run, problem, trace) if chat.store else {"run_id": None, "trace_id": None}

        try:
            trace, ids = await solve_and_record(
                pending_run, problem, calls, record, on_error=errors.append, conversation=chat.conversation
            )
        except RefusedSetting as error:
            executors = {condition.executor.name for condition in pending_run.solver.conditions}
            if error.model in executors and error.setting in chat.model_fields_set:  # the client chose it
                message = f"{error.model} refused this {error.setting}. Send another, or leave it out."
                raise Refusal(400, "unsupported_value", message, error.setting) from None
            raise
        if trace.error or trace.completion is None:
            cause = str(trace.error)
            raise _unfit(cause) if isinstance(errors[-1], RejectedRequest) else Refusal(502, "call_failed", cause)
        costs = [call.cost_usd for call in trace.calls if call.cost_usd is not None]
        facts = {
            "plan": trace.plan_shown,
            "confidence": trace.completion.details.get("confidence"),
            "calls": len(trace.calls),
            "cost_usd": sum(costs) if len(costs) == len(trace.calls) else None,
        }
        choice = choice_of(trace.completion, chat, pending_run.solver.models)
        return Answered(self.conditions.name_for(chat.model), choice, ids | facts)

    def _record(self, pending_run: PendingRun, problem: Problem, trace: NewTrace) -> dict[str, Any]:
        with self.calls.database.write() as connection:
            run_id = writing.add_run(connection, self._dataset_id, pending_run.run)
            problem_id = writing.add_problem(connection, self._dataset_id, problem)
            writing.select_problems(connection, run_id, [problem_id], start=problem_id)  # in order of first asking
            return {"run_id": run_id, "trace_id": writing.add_trace(connection, run_id, problem_id, trace)}


def _unfit(cause: str) -> Refusal:
    """The refusal of messages that a model cannot take. Clients shorten them when they see OpenAI's code for that."""
    too_long = any(word in cause for word in ("context", "too long"))
    return Refusal(400, "context_length_exceeded" if too_long else "invalid_value", cause, "messages")
