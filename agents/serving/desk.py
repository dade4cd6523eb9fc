"""Takes each request through its condition's graph and stores the trace, whether or not its client still waits."""

import asyncio
import logging
from typing import Any, NamedTuple

from agents.benchmarks import Problem
from agents.calls.cached import Calls, CostCapReached, RejectedRequest
from agents.diagnosis.assessing import assessed
from agents.experiments.runner import add_data
from agents.experiments.trials import Trial
from agents.models.protocol import FatalCallError
from agents.serving.chat import Chat, Refusal
from agents.serving.offers import REQUESTS, Offers
from agents.serving.replies import Choice, choice_of
from store import InputError, StoreError, writing
from store.keys import digest
from store.records import NewTrace, StoredProblem

GRACE_S = 5.0  # how long a stopping server lets the requests under way go on
_log = logging.getLogger(__name__)


class Answered(NamedTuple):
    model: str
    choice: Choice
    stored: dict[str, Any]  # where its trace is, and what else the trace says


class Desk:
    def __init__(self, offers: Offers, calls: Calls, max_queue: int) -> None:
        self.offers, self.calls = offers, calls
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
            return await self._solve(chat)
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
            _log.warning("A request failed: %s", refusal)
        return refusal

    async def _solve(self, chat: Chat) -> Answered:
        trial, text = self.offers.trial_for(chat), chat.problem
        key = digest(text)  # of the exact text, since requests that differ only in white space get different replies
        problem, stored = Problem(key[:8], text), StoredProblem(key, key[:8], text, None)
        first = trial.solver.conditions[0]
        try:  # before a plan is bought for a problem that cannot fit
            first.executor.check_request(first.request(problem, None))
        except InputError as error:
            raise _unfit(str(error)) from None
        errors: list[Exception] = []
        trace = await trial.solver.solve(problem, self.calls, on_error=errors.append)
        if not trace.error:
            trace = await asyncio.to_thread(assessed, trace, stored, REQUESTS.grader)
        ids = self._record(trial, stored, trace)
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
        choice = choice_of(trace.completion, chat, trial.solver.models)
        return Answered(self.offers.name_for(chat.model), choice, ids | facts)

    def _record(self, trial: Trial, problem: StoredProblem, trace: NewTrace) -> dict[str, Any]:
        with self.calls.database.write() as connection:
            run_id = writing.add_run(connection, self._dataset_id, trial.run)
            problem_id = writing.add_problem(connection, self._dataset_id, problem)
            writing.select_problems(connection, run_id, [problem_id], start=problem_id)  # in order of first asking
            return {"run_id": run_id, "trace_id": writing.add_trace(connection, run_id, problem_id, trace)}


def _unfit(cause: str) -> Refusal:
    return Refusal(400, "context_length_exceeded", cause, "messages")
