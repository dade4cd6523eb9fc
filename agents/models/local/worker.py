"""One thread per device, which gathers the requests of every local model on it into batches."""

from __future__ import annotations

import atexit
import contextlib
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import executor
from agents.code_inputs import unwatched
from agents.models.local.memory import CachedModel, ModelCache, device_works, free_memory
from agents.models.protocol import CallError, FatalCallError, LoadError
from executor.errors import first_line
from store import InputError

if TYPE_CHECKING:
    from agents.models.local.weights import Weights
    from executor import Job, Placement

GATHER_S = 0.05  # on an idle device, the longest that a request waits for others to share its batch
_QUIET_S = 0.01  # the wait also ends when no request has arrived for this long
OVERTAKING_S = 5.0  # no request is overtaken by one of another group that came more than this much later
# The free memory that we want before a load, as a multiple of the weights' size.
_HEADROOM = 1.2  # with less, this command's idle models are unloaded
_CACHE_HEADROOM = 2.0  # with less, earlier commands' models are dropped, so that they do not shrink our batches
_WORTH_COLLECTING_BYTES = 100e6  # a garbage collection takes longer than a smaller model is worth
_EXIT_WAIT_S = 10.0


@dataclass(eq=False, slots=True)
class _Queued:
    """A request that waits for the device."""

    future: Future[Any] = field(default_factory=Future)
    job: Job | None = None  # None for a request of `Worker.call`, whose function is in its group
    arrived: float = field(default_factory=time.monotonic)


@dataclass(eq=False)
class _ModelState:
    """What the worker knows of one model, from its first request until it is released."""

    weights: Weights
    placement: Placement
    model: Any = None  # None while it is not loaded
    version: Hashable = None  # of the model, as loaded
    held_bytes: int = 0
    failure: Callable[[], FatalCallError] | None = None  # makes the error, if it did not load or its device broke
    released: bool = False
    goes_to_cache: bool = False  # once it is released
    unloaded: Future[None] = field(default_factory=Future)
    batch_limits: dict[Hashable, int] = field(default_factory=dict)  # by settings, after running out of memory
    batch_size: int | None = None  # as last run


class _Group(NamedTuple):
    """What the requests of one batch have in common."""

    state: _ModelState
    settings: Hashable  # or the function, for `Worker.call`


class Worker:
    """Runs the group that has waited longest until it is empty or has had its turn, so that batches stay full.

    Whatever a model raises goes to a request's future (even a Rust panic, which is no ``Exception``): if the thread
    died, every caller would wait for ever.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._states: dict[Weights, _ModelState] = {}
        self._to_unload: list[_ModelState] = []
        self._queues: dict[_Group, deque[_Queued]] = {}  # in order of arrival
        self._thread: threading.Thread | None = None
        self._loading = False
        self.cache = ModelCache()

    def submit(self, weights: Weights, placement: Placement, settings: Hashable, job: Job) -> Future[Any]:
        """Queue a job for its completion. Cancelling the future withdraws it."""
        return self._queue(weights, placement, settings, _Queued(job=job))

    def call(self, weights: Weights, placement: Placement, call: Callable[[Any], Any]) -> Future[Any]:
        """Queue a function of the loaded model."""
        return self._queue(weights, placement, call, _Queued())

    def release(self, weights: Weights, *, keep: bool = False) -> Future[None]:
        """Cancel a model's unfinished work at the next step, and unload it. With `keep` it goes to the cache.

        A load or download runs to its end, and the future does not wait for that.
        """
        with self._changed:
            state = self._states.pop(weights, None)
            if state is not None:
                state.released, state.goes_to_cache = True, keep
                self._to_unload.append(state)
                for group in [group for group in self._queues if group.state is state]:
                    _cancel(self._queues.pop(group))
                self._changed.notify()
                if not self._loading:
                    return state.unloaded
        at_once: Future[None] = Future()
        at_once.set_result(None)
        return at_once

    def batch_size(self, weights: Weights) -> int | None:
        state = self._states.get(weights)
        return state.batch_size if state else None

    @property
    def held_bytes(self) -> int:
        """Memory that unloading every model would free."""
        with self._changed:
            return self.cache.held_bytes + sum(state.held_bytes for state in self._states.values())

    def stop(self) -> None:
        """Let the step in progress end, since a thread that is inside PyTorch at exit aborts the process."""
        for unloaded in [self.release(weights) for weights in list(self._states)]:
            with contextlib.suppress(TimeoutError):
                unloaded.result(_EXIT_WAIT_S)

    def _queue(self, weights: Weights, placement: Placement, settings: Hashable, item: _Queued) -> Future[Any]:
        with self._changed:
            if weights not in self._states:
                self._states[weights] = _ModelState(weights, placement)
            self._queues.setdefault(_Group(self._states[weights], settings), deque()).append(item)
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name=f"thinkfirst-{placement.device}", daemon=True)
                with unwatched():  # weights are no input of the user's graph that happens to ask first
                    self._thread.start()
            self._changed.notify()
        return item.future

    def _work(self) -> None:
        """The thread's loop. It ends when every model has been released."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queues or self._to_unload or not self._states)
                to_unload, self._to_unload = self._to_unload, []
                group = min(self._queues, key=lambda each: self._queues[each][0].arrived, default=None)
                if not to_unload and group is None:
                    self._thread = None
                    return
            for state in to_unload:
                self._finish_release(state)
            if group is not None:
                self._run_group(group)

    def _finish_release(self, state: _ModelState) -> None:
        if state.goes_to_cache and state.model is not None and state.failure is None:
            self.cache.put(CachedModel(state.weights.target.model, state.version, state.model, state.held_bytes))
            state.model, state.held_bytes = None, 0
        _unload(state)
        _resolve(state.unloaded, None)

    def _run_group(self, group: _Group) -> None:
        state, settings = group
        self._load(state)
        if state.failure is not None:
            _fail(self._take(group, sys.maxsize), state.failure())
        elif state.model is None:  # another model must be unloaded first
            return
        elif callable(settings):
            for item in self._take(group, 1):
                try:
                    _resolve(item.future, settings(state.model))
                except BaseException as error:
                    _resolve(item.future, self._error_for(state, error))
        else:
            self._gather(group)
            self._run(group, partial(self._take_in_turn, group))

    def _load(self, state: _ModelState) -> None:
        with self._changed:
            if state.model is not None or state.failure is not None or state.released or self._to_unload:
                return
            self._loading = True
        try:
            needed = state.weights.needed_bytes(state.placement.dtype)
            cached_bytes, version = self.cache.held_bytes, state.weights.version(state.placement)
            model = self.cache.take(state.weights.target.model, version)
            if model is None:
                self.cache.trim(needed)
                if cached_bytes - self.cache.held_bytes > _WORTH_COLLECTING_BYTES:
                    free_memory()
                self._make_room(state.placement, needed)
                model = state.weights.load(state.placement)
            state.model, state.version, state.held_bytes = model, version, needed
        except (executor.InputError, InputError) as error:
            state.failure = partial(LoadError, str(error))
        except BaseException as error:
            advice = " Free some memory, or choose a smaller model." if executor.is_out_of_memory(error) else ""
            state.failure = partial(LoadError, f"{state.weights.label} failed to load: {first_line(error)}.{advice}")
            self._check_device(state, error)
        finally:
            self._loading = False

    def _make_room(self, placement: Placement, needed: int) -> None:
        """Drop cached models, then unload idle ones, then busy ones, until the new weights fit."""
        while placement.free_bytes < needed * _CACHE_HEADROOM and self.cache.drop_oldest():
            free_memory()
        with self._changed:
            busy = {group.state for group in self._queues}
            loaded = [state for state in self._states.values() if state.model is not None]
        for state in loaded:
            if state not in busy and placement.free_bytes < needed * _HEADROOM:
                _unload(state)
        for state in loaded:
            if state in busy and placement.free_bytes < needed:
                _unload(state)

    def _gather(self, group: _Group) -> None:
        """Wait a moment for the requests that are about to follow the first."""
        enough = group.state.weights.machine.fixed_batch_size or group.state.batch_size or sys.maxsize
        deadline = time.monotonic() + GATHER_S
        with self._changed:
            while 0 < len(self._queues.get(group, ())) < enough and time.monotonic() < deadline:
                if not self._changed.wait(_QUIET_S):
                    break

    def _take(self, group: _Group, count: int) -> list[_Queued]:
        with self._changed:
            taken = _pop(self._queues.get(group, deque()), count)
            if not self._queues.get(group):
                self._queues.pop(group, None)
            return taken

    def _take_in_turn(self, group: _Group, count: int) -> list[_Queued]:
        """Take only requests that may overtake the other groups. Under steady traffic those would wait for ever."""
        with self._changed:
            own = self._queues.get(group, deque())
            if others := [queue[0].arrived for queue in self._queues.values() if queue is not own]:
                latest = min(others) + OVERTAKING_S
                count = sum(item.arrived <= latest for item in islice(own, count))
            return self._take(group, count)

    def _run(self, group: _Group, take: Callable[[int], list[_Queued]]) -> None:
        """Stream the requests that `take` gives through the model."""
        state, settings = group
        running: dict[_Queued, None] = {}  # an ordered set
        limit = state.batch_limits.get(settings) or state.weights.machine.fixed_batch_size

        def jobs(free_rows: int) -> list[Job]:
            state.batch_size = len(running) + free_rows
            taken = take(free_rows)
            running.update(dict.fromkeys(taken))
            return [replace(item.job, tag=item) for item in taken if item.job is not None]

        def should_stop() -> bool:
            return state.released or (bool(running) and all(item.future.cancelled() for item in running))

        if state.released:
            _cancel(take(sys.maxsize))
            return
        if state.failure is not None:
            _fail(take(sys.maxsize), state.failure())
            return
        try:
            for job, completion in state.model.stream(jobs, settings, batch_size=limit, should_stop=should_stop):
                del running[job.tag]
                _resolve(job.tag.future, completion)
        except BaseException as error:
            failure, out_of_memory = self._error_for(state, error), executor.is_out_of_memory(error)
        else:
            _cancel(running)
            return
        # Outside the handler, whose traceback would keep the failed batch's tensors alive.
        self._recover(group, list(running) or take(1), failure, out_of_memory)

    def _recover(self, group: _Group, unfinished: list[_Queued], failure: Exception, out_of_memory: bool) -> None:
        """Run a failed batch again in halves, so that only a request which fails alone gets the error."""
        state, settings = group
        if state.failure is not None:
            _fail(unfinished, failure)
            return
        if out_of_memory:
            had_cached = self.cache.clear()
            free_memory()
            if had_cached:  # their room may be all that was missing
                self._redo(group, unfinished)
                return
        if len(unfinished) <= 1:
            if out_of_memory:  # this request alone is too large, so the batch size was not at fault
                state.batch_limits.pop(settings, None)
            _fail(unfinished, failure)
            return
        half = len(unfinished) // 2
        if out_of_memory:
            state.batch_limits[settings] = half
        self._redo(group, unfinished[:half])
        self._redo(group, unfinished[half:])

    def _redo(self, group: _Group, items: list[_Queued]) -> None:
        left = deque(items)
        while left:
            self._run(group, partial(_pop, left))

    def _error_for(self, state: _ModelState, error: BaseException) -> Exception:
        """The error that callers get for an exception of the model's."""
        name, device = state.weights.label, state.placement.device
        if isinstance(error, executor.InputError | InputError):
            return InputError(str(error))
        self._check_device(state, error)
        if state.failure is not None:
            return state.failure()
        if executor.is_out_of_memory(error):
            return CallError(f"{name} ran out of memory on {device}. Shorten the prompt or the output.")
        failure = CallError(f"{name} failed: {type(error).__name__}: {first_line(error)}.")
        failure.__cause__ = error
        return failure

    def _check_device(self, state: _ModelState, error: BaseException) -> None:
        """After some CUDA errors every later call in the process fails too, so no model here can go on."""
        if device_works(state.placement.device):
            return
        message = (
            f"{state.placement.device} failed under {state.weights.label} ({first_line(error)}), and this process "
            "cannot use it again. What was finished is stored: repeat the command, or restart Python."
        )
        self.cache.clear()
        with self._changed:
            for each in (state, *self._states.values()):
                each.failure = partial(FatalCallError, message)


_workers: dict[str, Worker] = {}


def worker_for(device: str) -> Worker:
    """This process's one worker for a device."""
    return _workers.setdefault(device, Worker())


def release() -> None:
    """Free the weights that earlier calls of ``solve`` and ``evaluate`` left loaded. The next call loads them again."""
    had_models = [worker.cache.clear() for worker in list(_workers.values())]
    if any(had_models):
        free_memory()


@atexit.register
def _stop_workers() -> None:
    for worker in list(_workers.values()):
        worker.stop()


def _pop(queue: deque[_Queued], count: int) -> list[_Queued]:
    taken: list[_Queued] = []
    while queue and len(taken) < count:
        item = queue.popleft()
        if not item.future.cancelled():
            taken.append(item)
    return taken


def _cancel(items: Iterable[_Queued]) -> None:
    for item in items:
        item.future.cancel()


def _fail(items: Iterable[_Queued], failure: Exception) -> None:
    for item in items:
        _resolve(item.future, failure)


def _resolve(future: Future[Any], outcome: object) -> None:
    with contextlib.suppress(InvalidStateError):  # cancelled meanwhile
        if isinstance(outcome, BaseException):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)


def _unload(state: _ModelState) -> None:
    large = state.held_bytes > _WORTH_COLLECTING_BYTES
    state.model, state.held_bytes = None, 0
    if large:
        free_memory()
