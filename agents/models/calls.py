"""Model calls that are stored as they return, so that none is made twice."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from agents.models.hosted.failures import meaning_of, quoted
from agents.models.notices import Notices
from agents.models.old_identities import came_from, without_address
from agents.models.protocol import AbandonedCall, CallError, FatalCallError, Reply, Request, TextModel, UnavailableError
from agents.models.spending import CostCapReached, Spending
from agents.thinking import plan_in
from store import InputError, generations, plans
from store.database import Database
from store.keys import digest
from store.records import Generation

__all__ = ["Calls", "CostCapReached", "RejectedRequest", "for_one_problem", "generation_key", "noting_keys"]

FAILURE_STREAK = 10  # problems in a row, whose calls to one model failed, that stop a run
_PLAN_ROLES = ("plan", "wrong-strategy")
_POLL_S = 0.1  # while another process makes the same call
_LANDING_S = 10.0  # how long a stopping run waits for the paid calls in flight
_PROBLEM: ContextVar[object | None] = ContextVar("problem", default=None)
_NOTED: ContextVar[list[str] | None] = ContextVar("noted", default=None)
_log = logging.getLogger(__name__)


class RejectedRequest(CallError):
    """The request can never run, such as a prompt past the context. It says nothing about the model's health."""


class EndlessThinking(CallError):
    """The planner wrote no plan, only thinking."""


def read_plan(text: str, planner: str, *, only_thinking: bool = False) -> str:
    """The plan in a planner's text. Raises ``EndlessThinking`` if there is none."""
    plan = None if only_thinking else plan_in(text)
    if plan is None:
        raise EndlessThinking(
            f"{planner} was still thinking when it stopped, so it wrote no plan. Raise --budget, or turn its thinking "
            "off: for most servers, extra_body = { chat_template_kwargs = { enable_thinking = false } } in its preset."
        )
    return plan


def plan_of(call: Generation | Reply, planner: str) -> str:
    """The plan that a call wrote. A server may keep the thinking apart, and so return no text at all."""
    return read_plan(call.text, planner, only_thinking=bool(call.details.get("only_thinking")))


def refusal_message(finish: object) -> str:
    return f"The model declined to answer, or did not finish{quoted(f'finish reason: {finish}')}."


@contextmanager
def for_one_problem() -> Iterator[None]:
    """The calls made inside count once in a streak of failures, or one refused problem of a vote would stop its run."""
    token = _PROBLEM.set(object())
    try:
        yield
    finally:
        _PROBLEM.reset(token)


@contextmanager
def noting_keys(keys: list[str]) -> Iterator[None]:
    """Add to this list the key of each call that is asked for inside, whatever then becomes of it or its caller."""
    token = _NOTED.set(keys)
    try:
        yield
    finally:
        _NOTED.reset(token)


def generation_key(identity: Mapping[str, Any], request: Request) -> str:
    """A hash of all that can change the text. The identity covers the tokenizer, and so the chat template."""
    prompt = request.prompt
    used = {name: value for name, value in _settings_of(request).items() if value is not None}
    seed = request.seed if request.settings.draws_random and not request.scoring else None
    if request.scoring:
        used["scored_text"] = request.scoring.text
    if request.canvas:
        used["canvas"] = request.canvas.key()
    if request.guided:  # one message can be a problem and its plan in more than one way
        used["guided"] = [request.guided, [segment.text for segment in prompt.segments], prompt.prefill_plan]
    parts = [dict(identity), prompt.system, prompt.text, prompt.prefill, used, seed, request.keep_tokens]
    if prompt.plain:
        parts.append({"plain": prompt.stop})
    return digest([*parts, *prompt.earlier])


def _settings_of(request: Request) -> dict[str, Any]:
    return {"samples": request.scoring.samples} if request.scoring else request.settings.resolved()


def second_decode_key(stored: Generation) -> str:
    """The key of a second run of a completion, whose text came out differently."""
    return digest([stored.key, "confidence"])


class Calls:
    """Makes calls through the store. A reply is stored the moment it returns."""

    def __init__(self, database: Database, max_cost: float | None = None, *, stop_on_streak: bool = True) -> None:
        self.database = database
        self.spending = Spending(max_cost)
        self.made: Counter[str] = Counter()  # new generations, by role
        self.unused: set[str] = set()  # bought in a batch, and not yet asked for
        self.over_cap: set[str] = set()  # left out of a batch for want of room, so not to be bought at the full price
        self.unheard_usd: dict[str, float] = {}  # the most that each batch whose answer was lost can cost
        self._abandoned_usd: list[float] = []
        self._notices = Notices()
        self._in_flight: dict[str, asyncio.Task[Generation]] = {}
        self._paying: set[str] = set()
        self._awaited_batches: set[str] = set()
        self._gates: dict[str, asyncio.Semaphore] = {}
        self._stop_on_streak = stop_on_streak
        self._streaks: defaultdict[str, set[object]] = defaultdict(set)
        self._halts: dict[str, FatalCallError] = {}

    @property
    def spent_usd(self) -> float | None:
        return self.spending.spent_usd

    def find(self, key: str) -> Generation | None:
        with self.database.read() as connection:
            return generations.find_generation(connection, key)

    def key_for(self, model: TextModel, request: Request) -> str:
        """The call's key. Earlier versions left a server's address out of it, and their key holds for that server."""
        identity = model.identity()
        old = self.find(generation_key(without_address(identity), request)) if "address" in identity else None
        return old.key if old and came_from(old, identity["address"]) else generation_key(identity, request)

    async def generate(self, model: TextModel, request: Request, role: str) -> Generation:
        """The stored generation for this request, made first if need be. Requests for one key share one call."""
        key = self.key_for(model, request)
        self.unused.discard(key)
        if (noted := _NOTED.get()) is not None:
            noted.append(key)
        if key not in self._in_flight:
            if stored := self.find(key):
                finish = stored.details.get("finish")
                if meaning_of(finish) == "refused":  # it was paid for, so it is not asked for again
                    raise CallError(refusal_message(finish))
                return stored
            self._in_flight[key] = task = asyncio.create_task(self._make(key, model, request, role))
            task.add_done_callback(lambda _: self._forget(key))
        return await asyncio.shield(self._in_flight[key])

    async def landed(self, key: str) -> Generation | None:
        """What came of a call, once it is no longer in flight. None if it failed."""
        if task := self._in_flight.get(key):
            await asyncio.wait([task])
        return self.find(key)

    def failed_usd(self, keys: Collection[str]) -> float | None:
        """What was paid, in any command, for attempts at these calls that gave no text."""
        if not keys:
            return 0.0
        with self.database.read() as connection:
            return generations.failed_usd(connection, keys)

    async def generate_with_confidence(self, model: TextModel, request: Request, role: str) -> Generation:
        """Like ``generate``, but a generation that was stored without its confidences counts as a miss."""
        generation = await self.generate(model, request, role)
        if "confidence" in generation.details:
            return generation
        return await self._decode_again(model, request, generation)

    async def _decode_again(self, model: TextModel, request: Request, stored: Generation) -> Generation:
        """Run a local completion again for the confidence that it was stored without.

        If the text comes out differently, as it can in bf16, the stored one stays and the new one is kept beside it.
        """
        if beside := self.find(second_decode_key(stored)):
            return beside
        self.notice(f"Some completions of {model.name} were stored without their confidence, so they are run again.")
        reply = await model.generate(request)
        if reply.text != stored.text:
            self.notice("Some texts came out differently the second time. The new ones are used for their confidence.")
            return self.keep(second_decode_key(stored), model, request, stored.role, reply)
        self.made[stored.role] += 1
        with self.database.write() as connection:
            return generations.add_confidence(connection, stored, reply.details)

    def adopt(self, generation: Generation) -> Generation:
        """A generation that was made elsewhere, as it is stored here."""
        if generation.id is not None:
            return generation
        with self.database.write() as connection:
            return generations.add_generation(connection, generation)

    def note_plan(self, plan: plans.StoredPlan) -> None:
        """Record whose plan a generation is, for ``plans export``."""
        with self.database.write() as connection:
            plans.add_plan(connection, plan)

    def notice(self, message: str) -> None:
        """Warn once, however many problems give cause."""
        self._notices.warn(message)

    def keep(self, key: str, model: TextModel, request: Request, role: str, reply: Reply) -> Generation:
        """Store a reply."""
        told = {name: getattr(reply, name) for name in reply.__slots__ if name != "unconfirmed_usd"}
        new = Generation(key, role, model=dict(model.identity()), settings=_settings_of(request), **told)
        self.made[role] += 1
        self.spending.add(reply.cost_usd, reply.unconfirmed_usd)
        with self.database.write() as connection:
            stored = generations.add_generation(connection, new)
        if reply.details.get("lost_attempts"):
            self.keep_failure(key, model, CallError("An earlier attempt's answer was lost, and may be billed.", None))
        return stored

    def keep_failure(self, key: str, model: TextModel, error: CallError) -> None:
        self.spending.add(error.cost_usd, error.unconfirmed_usd)
        with self.database.write() as connection:
            generations.add_failure(connection, key, model.identity()["model"], str(error), error.cost_usd)

    async def aclose(self) -> None:
        """Drop the calls that have cost nothing yet, and give the paid ones a moment to land."""
        tasks = dict(self._in_flight)
        for key, task in tasks.items():
            if key not in self._paying:
                task.cancel()
        if tasks:
            _, late = await asyncio.wait(tasks.values(), timeout=_LANDING_S)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)
        if self._abandoned_usd:
            most_usd = sum(self._abandoned_usd)
            bound = f", at most ${most_usd:.4f}" if most_usd else ""
            _log.warning(
                "%d call(s) were abandoned in flight. Their cost is unknown%s.", len(self._abandoned_usd), bound
            )

    def _forget(self, key: str) -> None:
        task = self._in_flight.pop(key)
        if not task.cancelled():
            task.exception()  # its callers may be gone, and asyncio would then print it

    async def _make(self, key: str, model: TextModel, request: Request, role: str) -> Generation:
        try:
            model.check_request(request)
        except UnavailableError:
            raise
        except InputError as error:
            raise RejectedRequest(str(error)) from error
        if not model.hosted:
            return await self._call(key, model, request, role)
        if key in self.over_cap:
            raise self.spending.reached()
        async with self._gates.setdefault(model.name, asyncio.Semaphore(model.concurrency)):
            if (model.max_cost(request) or 0) > self.spending.room_usd:
                request = replace(request, retry_lost=False)  # near the cap, there is room for one billed attempt
            return await self._buy(key, model, request, role)

    async def _buy(self, key: str, model: TextModel, request: Request, role: str) -> Generation:
        async with self.spending.reserve(model.name, model.max_cost(request)):
            if stored := await self._claim(key, model):
                return stored
            self._paying.add(key)
            try:
                return await self._call(key, model, request, role)
            except BaseException:
                with self.database.write() as connection:
                    generations.release(connection, key)
                raise
            finally:
                self._paying.discard(key)

    async def _claim(self, key: str, model: TextModel) -> Generation | None:
        """Become the process that pays for this call, or return what another process paid for meanwhile."""
        while True:
            with self.database.write() as connection:
                stored = generations.find_generation(connection, key)
                if stored or generations.claim(connection, key, model.identity()["model"]):
                    return stored
                batch_id = generations.batch_of(connection, key)
            if batch_id and batch_id not in self._awaited_batches:
                self._awaited_batches.add(batch_id)
                _log.warning(
                    "Waiting for batch %s, which another command sent. If that one has ended, repeat this one.",
                    batch_id,
                )
            await asyncio.sleep(_POLL_S)

    async def _call(self, key: str, model: TextModel, request: Request, role: str) -> Generation:
        if halt := self._halts.get(model.name):
            raise type(halt)(str(halt))
        try:
            reply = await model.generate(request)
        except CallError as error:
            self.keep_failure(key, model, error)
            if not isinstance(error, RejectedRequest):
                self._count_failure(model.name, error)
            raise
        except AbandonedCall as error:
            self._abandoned_usd.append(error.unconfirmed_usd)
            self.keep_failure(key, model, CallError(generations.ABANDONED, None, error.unconfirmed_usd))
            raise
        except InputError as error:
            if model.hosted and not isinstance(error, UnavailableError):
                raise RejectedRequest(str(error)) from error
            raise  # the request was checked, so it is the local weights that cannot be used
        try:
            if model.hosted and role in _PLAN_ROLES:  # a planner that only ever thinks must not be paid for all plans
                plan_of(reply, model.name)
            self._streaks[model.name].clear()
        except EndlessThinking as error:
            self._count_failure(model.name, error)
        return self.keep(key, model, request, role, reply)

    def _count_failure(self, model: str, error: CallError) -> None:
        if not self._stop_on_streak:  # a server: one client's failure must not refuse the others
            return
        self._streaks[model].add(_PROBLEM.get() or object())
        if isinstance(error, FatalCallError):
            self._halts[model] = error
        elif len(self._streaks[model]) >= FAILURE_STREAK:
            message = f"Stopped after calls to {model} failed for {FAILURE_STREAK} problems in a row. The last: {error}"
            self._halts.setdefault(model, FatalCallError(message))
