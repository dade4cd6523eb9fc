"""One thread per device, which gathers the requests of every local model on it into batches."""

from __future__ import annotations

import atexit
import contextlib
import gc
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import executor
from agents.code_inputs import unwatched
from agents.models.local.weights import CachedModel, ModelCache
from agents.models.protocol import CallError, FatalCallError, LoadError
from executor.errors import first_line
from store import InputError

if TYPE_CHECKING:
    from agents.models.local.weights import Weights
    from executor import Job, Placement

GATHER_S = 0.05  # the longest that a request waits for company on an idle device
_QUIET_S = 0.01  # nor does it wait longer than this after the last arrival
OVERTAKING_S = 5.0  # no request is overtaken by one of another group that came more than this much later
_HEADROOM = 1.2  # over the weights themselves, before idle models are unloaded to make room
_SHELF_HEADROOM = 2.0  # the same for models kept from earlier commands, which must not cramp this one's batches
_WORTH_COLLECTING = 100e6  # bytes: a collection takes longer than a smaller model is worth
_EXIT_WAIT_S = 10.0


@dataclass(eq=False, slots=True)
class _Item:
    future: Future[Any] = field(default_factory=Future)
    job: Job | None = None  # None for a call, whose function stands in its group's place for settings
    arrived: float = field(default_factory=time.monotonic)


@dataclass(eq=False)
class _Tenant:
    """A model's place on the device."""

    weights: Weights
    placement: Placement
    model: Any = None
    version: Hashable = None  # of the model, as loaded
    held_bytes: int = 0
    failure: Callable[[], FatalCallError] | None = None  # it did not load, or its device broke
    leaving: bool = False
    keep: bool = False  # on the shelf, once it has left
    gone: Future[None] = field(default_factory=Future)
    limits: dict[Hashable, int] = field(default_factory=dict)  # by settings, after running out of memory
    batch_size: int | None = None  # as last run


_Group = tuple[_Tenant, Hashable]  # requests that can share a batch: one model, equal settings


class Worker:
    """Runs the group that has waited longest until it is empty or has had its turn, so that batches stay full.

    Whatever a model raises goes to a request's future (even a Rust panic, which is no ``Exception``): if the thread
    died, every caller would wait for ever.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._tenants: dict[Weights, _Tenant] = {}
        self._leavers: list[_Tenant] = []
        self._queues: dict[_Group, deque[_Item]] = {}  # in order of arrival
        self._thread: threading.Thread | None = None
        self._loading = False
        self.shelf = ModelCache()

    def submit(self, weights: Weights, placement: Placement, settings: Hashable, job: Job) -> Future[Any]:
        """Queue a job for its completion. Cancelling the future withdraws it."""
        return self._queue(weights, placement, settings, _Item(job=job))

    def call(self, weights: Weights, placement: Placement, call: Callable[[Any], Any]) -> Future[Any]:
        """Queue a function of the loaded model."""
        return self._queue(weights, placement, call, _Item())

    def release(self, weights: Weights, *, keep: bool = False) -> Future[None]:
        """Cancel a model's unfinished work at the next step, and unload or shelve it. A download runs to its end."""
        with self._changed:
            tenant = self._tenants.pop(weights, None)
            if tenant is not None:
                tenant.leaving, tenant.keep = True, keep
                self._leavers.append(tenant)
                for group in [group for group in self._queues if group[0] is tenant]:
                    _cancel(self._queues.pop(group))
                self._changed.notify()
                if not self._loading:
                    return tenant.gone
        at_once: Future[None] = Future()
        at_once.set_result(None)
        return at_once

    def batch_size(self, weights: Weights) -> int | None:
        tenant = self._tenants.get(weights)
        return tenant.batch_size if tenant else None

    @property
    def held_bytes(self) -> int:
        """Memory that unloading every model would free."""
        with self._changed:
            return self.shelf.held_bytes + sum(tenant.held_bytes for tenant in self._tenants.values())

    def stop(self) -> None:
        """Let the step in progress end, since a thread that is inside PyTorch at exit aborts the process."""
        for gone in [self.release(weights) for weights in list(self._tenants)]:
            with contextlib.suppress(TimeoutError):
                gone.result(_EXIT_WAIT_S)

    def _queue(self, weights: Weights, placement: Placement, settings: Hashable, item: _Item) -> Future[Any]:
        with self._changed:
            if weights not in self._tenants:
                self._tenants[weights] = _Tenant(weights, placement)
            self._queues.setdefault((self._tenants[weights], settings), deque()).append(item)
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name=f"thinkfirst-{placement.device}", daemon=True)
                with unwatched():  # weights are no input of the user's graph that happens to ask first
                    self._thread.start()
            self._changed.notify()
        return item.future

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queues or self._leavers or not self._tenants)
                leavers, self._leavers = self._leavers, []
                group = min(self._queues, key=lambda each: self._queues[each][0].arrived, default=None)
                if not leavers and group is None:
                    self._thread = None
                    return
            for tenant in leavers:
                if tenant.keep and tenant.model is not None and tenant.failure is None:
                    self.shelf.put(
                        CachedModel(tenant.weights.target.model, tenant.version, tenant.model, tenant.held_bytes)
                    )
                    tenant.model, tenant.held_bytes = None, 0
                _unload(tenant)
                _settle(tenant.gone, None)
            if group is not None:
                self._run_group(group)

    def _run_group(self, group: _Group) -> None:
        tenant, settings = group
        self._load(tenant)
        if tenant.failure is not None:
            _fail(self._take(group, sys.maxsize), tenant.failure())
        elif tenant.model is None:  # a model is leaving, and that comes first
            return
        elif callable(settings):
            for item in self._take(group, 1):
                try:
                    _settle(item.future, settings(tenant.model))
                except BaseException as error:
                    _settle(item.future, self._failure(tenant, error))
        else:
            self._gather(group)
            self._run(group, partial(self._take_in_turn, group))

    def _load(self, tenant: _Tenant) -> None:
        with self._changed:
            if tenant.model is not None or tenant.failure is not None or tenant.leaving or self._leavers:
                return
            self._loading = True
        try:
            needed = tenant.weights.needed_bytes(tenant.placement.dtype)
            shelved_bytes, version = self.shelf.held_bytes, tenant.weights.version(tenant.placement)
            model = self.shelf.take(tenant.weights.target.model, version)
            if model is None:
                self.shelf.trim(needed)
                if shelved_bytes - self.shelf.held_bytes > _WORTH_COLLECTING:
                    _free_memory()
                self._make_room(tenant.placement, needed)
                model = tenant.weights.load(tenant.placement)
            tenant.model, tenant.version, tenant.held_bytes = model, version, needed
        except (executor.InputError, InputError) as error:
            tenant.failure = partial(LoadError, str(error))
        except BaseException as error:
            advice = " Free some memory, or choose a smaller model." if executor.is_out_of_memory(error) else ""
            tenant.failure = partial(LoadError, f"{tenant.weights.label} failed to load: {first_line(error)}.{advice}")
            self._check_device(tenant, error)
        finally:
            self._loading = False

    def _make_room(self, placement: Placement, needed: int) -> None:
        while placement.free_bytes < needed * _SHELF_HEADROOM and self.shelf.drop_oldest():
            _free_memory()
        with self._changed:
            busy = {group[0] for group in self._queues}
            others = sorted((t for t in self._tenants.values() if t.model is not None), key=busy.__contains__)
        for other in others:
            if placement.free_bytes < needed * (1 if other in busy else _HEADROOM):
                _unload(other)

    def _gather(self, group: _Group) -> None:
        """Wait a moment for the requests that are about to follow the first."""
        enough = group[0].weights.machine.fixed_batch_size or group[0].batch_size or sys.maxsize
        deadline = time.monotonic() + GATHER_S
        with self._changed:
            while 0 < len(self._queues.get(group, ())) < enough and time.monotonic() < deadline:
                if not self._changed.wait(_QUIET_S):
                    break

    def _take(self, group: _Group, count: int) -> list[_Item]:
        with self._changed:
            taken = _pop(self._queues.get(group, deque()), count)
            if not self._queues.get(group):
                self._queues.pop(group, None)
            return taken

    def _take_in_turn(self, group: _Group, count: int) -> list[_Item]:
        """Under a server's steady traffic a group is never empty, and the others would wait for ever."""
        with self._changed:
            own = self._queues.get(group, deque())
            if others := [queue[0].arrived for queue in self._queues.values() if queue is not own]:
                latest = min(others) + OVERTAKING_S
                count = sum(item.arrived <= latest for item in islice(own, count))
            return self._take(group, count)

    def _run(self, group: _Group, take: Callable[[int], list[_Item]]) -> None:
        """Stream jobs through the model, and deal with whatever goes wrong."""
        tenant, settings = group
        flying: dict[_Item, None] = {}  # an ordered set
        limit = tenant.limits.get(settings) or tenant.weights.machine.fixed_batch_size

        def jobs(free_rows: int) -> list[Job]:
            tenant.batch_size = len(flying) + free_rows
            taken = take(free_rows)
            flying.update(dict.fromkeys(taken))
            return [replace(item.job, tag=item) for item in taken if item.job is not None]

        def should_stop() -> bool:
            return tenant.leaving or (bool(flying) and all(item.future.cancelled() for item in flying))

        if tenant.leaving:
            return _cancel(take(sys.maxsize))
        if tenant.failure is not None:
            return _fail(take(sys.maxsize), tenant.failure())
        try:
            for job, completion in tenant.model.stream(jobs, settings, batch_size=limit, should_stop=should_stop):
                del flying[job.tag]
                _settle(job.tag.future, completion)
        except BaseException as error:
            failure, out_of_memory = self._failure(tenant, error), executor.is_out_of_memory(error)
        else:
            return _cancel(flying)
        # Outside the handler, whose traceback would keep the failed batch's tensors alive.
        suspects = list(flying) or take(1)
        if tenant.failure is not None:
            return _fail(suspects, failure)
        if out_of_memory:
            had_kept = self.shelf.clear()
            _free_memory()
            if had_kept:  # their room may be all that was missing
                return self._redo(group, suspects)
        if len(suspects) <= 1:
            if out_of_memory:  # this request alone is too large, so the batch size was not at fault
                tenant.limits.pop(settings, None)
            return _fail(suspects, failure)
        half = len(suspects) // 2
        if out_of_memory:
            tenant.limits[settings] = half
        self._redo(group, suspects[:half])
        return self._redo(group, suspects[half:])

    def _redo(self, group: _Group, items: list[_Item]) -> None:
        left = deque(items)
        while left:
            self._run(group, partial(_pop, left))

    def _failure(self, tenant: _Tenant, error: BaseException) -> Exception:
        """A model's exception as the protocol's."""
        name, device = tenant.weights.label, tenant.placement.device
        if isinstance(error, executor.InputError | InputError):
            return InputError(str(error))
        self._check_device(tenant, error)
        if tenant.failure is not None:
            return tenant.failure()
        if executor.is_out_of_memory(error):
            return CallError(f"{name} ran out of memory on {device}. Shorten the prompt or the output.")
        failure = CallError(f"{name} failed: {type(error).__name__}: {first_line(error)}.")
        failure.__cause__ = error
        return failure

    def _check_device(self, tenant: _Tenant, error: BaseException) -> None:
        """After some CUDA errors every later call in the process fails too, so no model here can go on."""
        if _device_answers(tenant.placement.device):
            return
        message = (
            f"{tenant.placement.device} failed under {tenant.weights.label} ({first_line(error)}), and this process "
            "cannot use it again. What was finished is stored: repeat the command, or restart Python."
        )
        self.shelf.clear()
        with self._changed:
            for each in (tenant, *self._tenants.values()):
                each.failure = partial(FatalCallError, message)


_workers: dict[str, Worker] = {}


def worker_for(device: str) -> Worker:
    """This process's one worker for a device."""
    return _workers.setdefault(device, Worker())


def release() -> None:
    """Free the weights that earlier calls of ``solve`` and ``evaluate`` left loaded. The next call loads them again."""
    if [worker for worker in list(_workers.values()) if worker.shelf.clear()]:
        _free_memory()


@atexit.register
def _stop_workers() -> None:
    for worker in list(_workers.values()):
        worker.stop()


def _pop(queue: deque[_Item], count: int) -> list[_Item]:
    taken: list[_Item] = []
    while queue and len(taken) < count:
        if not (item := queue.popleft()).future.cancelled():
            taken.append(item)
    return taken


def _cancel(items: Iterable[_Item]) -> None:
    for item in items:
        item.future.cancel()


def _fail(items: Iterable[_Item], failure: Exception) -> None:
    for item in items:
        _settle(item.future, failure)


def _settle(future: Future[Any], outcome: object) -> None:
    with contextlib.suppress(InvalidStateError):  # cancelled meanwhile
        if isinstance(outcome, BaseException):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)


def _unload(tenant: _Tenant) -> None:
    large = tenant.held_bytes > _WORTH_COLLECTING
    tenant.model, tenant.held_bytes = None, 0
    if large:
        _free_memory()


def _free_memory() -> None:
    gc.collect()
    with contextlib.suppress(RuntimeError):  # a broken device, which the next use of it reports
        _empty_caches()


def _device_answers(device: str) -> bool:
    try:
        if device.startswith("cuda") and (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.synchronize(device)
        _empty_caches()
    except RuntimeError:
        return False
    return True


def _empty_caches() -> None:
    if (torch := sys.modules.get("torch")) is not None:
        torch.cuda.empty_cache()
        if torch.backends.mps.is_available():
            torch.mps.empty_cache()
