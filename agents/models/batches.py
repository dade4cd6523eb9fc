"""Buying plans through a provider's batch API. The store remembers each batch, so a restart waits instead of paying."""

import asyncio
import logging
import secrets
import shlex
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from agents.models.calls import Calls, generation_key
from agents.models.protocol import BatchGoneError, Batching, CallError, Request, TextModel, wait_for_batch
from store import InputError, RunFailed, generations
from store.database import Database
from store.records import Generation

_LISTED_WITHIN = timedelta(minutes=15)  # a batch that the provider does not list by then was never made
_BATCH_LIFE = timedelta(days=29)  # after which the provider has dropped its results
_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class PendingCall:
    """A call that has yet to be made."""

    model: TextModel
    request: Request
    role: str


def batchable(model: TextModel, role: str) -> bool:
    return role != "completion" and model.hosted and isinstance(model, Batching)


class Postponed(Exception):
    """The call belongs in a batch, so its problem waits for the next round."""


class BatchingCalls(Calls):
    """Gathers the calls that no forecast foresaw, as a cascade's plans are, into further rounds of batches."""

    def __init__(self, database: Database, max_cost: float | None, *, submit: bool) -> None:
        super().__init__(database, max_cost)
        self.postponed: dict[str, PendingCall] = {}
        self._submit = submit
        self._ordered: set[str] = set()  # one that failed in its batch is made at once
        with database.read() as connection:
            self._waiting = set(generations.pending_batches(connection))

    async def generate(self, model: TextModel, request: Request, role: str) -> Generation:
        if (self._submit or self._waiting) and batchable(model, role):
            key = generation_key(model.identity(), request)
            if (self._submit or key in self._waiting) and key not in self._ordered and not self.find(key):
                model.check()
                self.spending.require_price(model.name, model.max_cost(request))
                self.postponed[key] = PendingCall(model, request, role)
                raise Postponed
        return await super().generate(model, request, role)

    async def buy(self, orders: Mapping[str, PendingCall], later_usd: float = 0.0) -> None:
        self._ordered.update(orders)
        self.postponed = {}
        await buy_in_batches(self, orders, submit=self._submit, later_usd=later_usd)


async def buy_in_batches(
    calls: Calls, orders: Mapping[str, PendingCall], *, submit: bool, later_usd: float = 0.0
) -> None:
    """Collect the batches that already hold any of these calls and, with ``submit``, send the rest as new ones.

    ``later_usd`` is what the work after these calls can cost. Under a cap, each call leaves room for its share of
    that, so that no plan is bought which the executor cannot afford to use.
    """
    await _collect(calls, orders)
    share_usd = later_usd / max(1, len(orders))
    while submit:
        unmade = {key: order for key, order in orders.items() if calls.find(key) is None}
        sent, over_cap = await _submit(calls, unmade, share_usd)
        await _collect(calls, orders)
        if over_cap and not sent:
            calls.over_cap.update(over_cap)
            return
        # Replies cost less than their bound, which may leave room under the cap for more.
        orders = {key: unmade[key] for key in over_cap}
        submit = bool(orders)


async def _submit(calls: Calls, orders: Mapping[str, PendingCall], share_usd: float) -> tuple[int, list[str]]:
    room_usd = calls.spending.room_usd - share_usd * len(calls.unused)
    over_cap: list[str] = []
    by_model: dict[TextModel, list[str]] = defaultdict(list)
    with calls.database.write() as connection:
        for key, order in orders.items():
            assert isinstance(order.model, Batching)
            most_usd = (order.model.max_batch_cost(order.request) or 0) + share_usd
            if over_cap or most_usd > room_usd:
                over_cap.append(key)
            elif not generations.find_generation(connection, key) and generations.claim(
                connection, key, order.model.identity()["model"]
            ):
                room_usd -= most_usd
                by_model[order.model].append(key)
    unsent = {key for keys in by_model.values() for key in keys}
    claimed = len(unsent)

    async def send(model: Batching, part: list[str]) -> None:
        name = f"{generations.UNHEARD}{len(part)}_{secrets.token_hex(4)}"
        with calls.database.write() as connection:  # first, so that not even a kill can leave a batch unrecorded
            generations.hand_to_batch(connection, part, name)
        unsent.difference_update(part)
        try:
            batch_id = await model.submit_batch({key: orders[key].request for key in part})
            with calls.database.write() as connection:
                generations.rename_batch(connection, name, batch_id)
        except (CallError, InputError) as error:
            if isinstance(error, InputError) or error.cost_usd is not None:  # it was refused
                unsent.update(part)
                raise
            _log.warning("%s Looking for it.", error)
            calls.unheard_usd[name] = error.unconfirmed_usd
        finally:
            with calls.database.write() as connection:
                generations.disown_batch(connection, name)

    try:
        for model, keys in by_model.items():
            assert isinstance(model, Batching)
            for start in range(0, len(keys), model.max_batch_requests):
                sending = asyncio.create_task(send(model, keys[start : start + model.max_batch_requests]))
                try:
                    await asyncio.shield(sending)
                except asyncio.CancelledError:  # the provider may have the batch already, and will bill it
                    _log.warning("Waiting for the id of the batch just sent, so that it is not bought again.")
                    await asyncio.gather(sending, return_exceptions=True)
                    raise
    finally:
        with calls.database.write() as connection:
            for key in unsent:
                generations.release(connection, key)
    return claimed, over_cap


async def _collect(calls: Calls, orders: Mapping[str, PendingCall]) -> None:
    batches: dict[str, dict[str, PendingCall]] = defaultdict(dict)
    with calls.database.read() as connection:
        for key, name in generations.pending_batches(connection).items():
            if key in orders:
                batches[name][key] = orders[key]
    for name, held in batches.items():
        batch_id = await _identify(calls, name, held) if name.startswith(generations.UNHEARD) else name
        if batch_id:
            _log.warning(
                "Waiting for batch %s (%d call%s), which can take a day. Stopping now loses nothing.",
                *(batch_id, len(held), "" if len(held) == 1 else "s"),
            )
            await _collect_one(calls, batch_id, held)


async def _identify(calls: Calls, name: str, orders: Mapping[str, PendingCall]) -> str | None:
    """The id of a batch whose sender never heard it. None, with its calls freed, if it was surely never made."""
    model = next(iter(orders.values())).model
    assert isinstance(model, Batching)
    with calls.database.read() as connection:
        sent = generations.batch_sent(connection, name)
    if sent is None:  # another command has just settled it
        return None
    age = datetime.now(UTC) - sent
    try:
        batch_id = await model.find_batch(orders.keys(), int(name.split("_")[1]), sent)
        if batch_id is None and age < _LISTED_WITHIN:
            minutes = (_LISTED_WITHIN - age) // timedelta(minutes=1) + 1
            raise CallError(f"The provider does not list it. If that is still so in {minutes} min, it is sent again.")
    except CallError as error:
        if name in calls.unheard_usd:
            calls.spending.add(None, calls.unheard_usd.pop(name))
        raise _kept(calls, name, f"A batch may have been made, but its id was never heard. {error}") from None
    with calls.database.write() as connection:
        if batch_id:
            generations.rename_batch(connection, name, batch_id)
        else:
            generations.forget_batch(connection, name)
    return batch_id


def _kept(calls: Calls, batch_id: str, cause: str) -> RunFailed:
    command = shlex.join(["thinkfirst", "plans", "abandon", batch_id, "--db", str(calls.database.path)])
    return RunFailed(f"{cause} Repeat the command to ask again. To give it up and buy its plans anew, run: {command}")


async def _collect_one(calls: Calls, batch_id: str, orders: Mapping[str, PendingCall]) -> None:
    model = next(iter(orders.values())).model
    assert isinstance(model, Batching)
    try:
        await wait_for_batch(model, batch_id)
        results = await model.batch_results(batch_id, {key: order.request for key, order in orders.items()})
    except BatchGoneError as error:
        with calls.database.read() as connection:
            sent = generations.batch_sent(connection, batch_id)
        if sent and datetime.now(UTC) - sent < _BATCH_LIFE:
            raise _kept(calls, batch_id, f"{error} Its id is kept: check the key.") from None
        results = dict.fromkeys(orders, CallError(str(error), None))
    failed = 0
    for key, result in results.items():
        if isinstance(result, CallError):
            calls.keep_failure(key, model, result)
            failed += 1
        else:
            calls.keep(key, model, orders[key].request, orders[key].role, result)
            calls.unused.add(key)
    if failed:
        _log.warning("%d calls of batch %s gave no plan. They will be made again.", failed, batch_id)
