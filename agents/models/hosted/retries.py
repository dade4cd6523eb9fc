"""When a hosted model's attempts are made: how many at once, how often after a failure, and until when."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from agents.models.hosted.failures import RateLimited, TransientError
from agents.models.presets import Service
from agents.models.protocol import CallError, FatalCallError, RefusedSetting

MAX_WAIT_S = 30.0  # between attempts, whatever the server asks for
MAX_LOST_ATTEMPTS = 4  # each may have been billed, so this bounds a call's cost
_MIN_PAUSE_S = 0.01
_LONGEST_GAP_S = 0.2  # between two callers, after a rate limit

Result = TypeVar("Result")


@dataclass(slots=True)
class Attempts:
    """The count of one call's attempts."""

    max_lost: int = MAX_LOST_ATTEMPTS
    made: int = 0
    failed: int = 0  # a rate limit is no failure
    lost: int = 0  # those that may have been billed, though no answer reached us
    latency_s: float = 0.0  # of the last attempt


class Retrier:
    """Runs the calls of one model in one event loop. They share its slots, its rate limit and its fatal errors."""

    def __init__(
        self, name: str, service: Service, concurrency: int, deadline_s: float, warn: Callable[[str], None]
    ) -> None:
        self._name = name
        self._service = service
        self._concurrency = concurrency
        self._deadline_s = deadline_s
        self._warn = warn
        self._slots = asyncio.Semaphore(concurrency)
        self._pace = _Pace(concurrency)
        self._fatal: FatalCallError | None = None  # the latest; calls that were waiting then fail without being sent

    async def run(self, attempt: Callable[[float], Awaitable[Result]], attempts: Attempts) -> Result:
        """Call `attempt`, with the seconds that are left, until it succeeds.

        Waiting for a slot or for a rate limit does not count against the deadline.
        """
        left_s = self._deadline_s
        earlier_fatal = self._fatal  # it may have been mended since, so this call is still tried
        async with self._slots:
            while self._fatal is earlier_fatal:
                await self._pace.wait_for_turn()
                if self._fatal is not earlier_fatal:
                    break
                started = time.monotonic()
                try:
                    result = await attempt(left_s)
                except RefusedSetting:  # the calls that wait may have other settings
                    raise
                except FatalCallError as error:
                    self._fatal = error
                except RateLimited as error:
                    self._slow_down(error)
                except TransientError as error:
                    attempts.failed += 1
                    if error.lost:
                        attempts.lost += 1
                    wait_s = self._wait_s(error, attempts.failed)
                    left_s -= time.monotonic() - started + wait_s
                    if attempts.failed > self._service.retries or attempts.lost >= attempts.max_lost or left_s <= 0:
                        tries = "1 attempt" if attempts.failed == 1 else f"{attempts.failed} attempts"
                        raise CallError(f"{self._name} failed after {tries}: {error}.") from None
                    await asyncio.sleep(wait_s)
                else:
                    self._pace.note_success()
                    return result
        raise FatalCallError(str(self._fatal))

    def _wait_s(self, error: TransientError, failures: int) -> float:
        """The wait that the server asked for, or else one that doubles with each failure."""
        backoff = self._service.retry_wait_s * 2.0 ** min(failures - 1, 16) * random.uniform(0.75, 1.0)
        return min(backoff if error.wait_s is None else error.wait_s, MAX_WAIT_S)

    def _slow_down(self, error: RateLimited) -> None:
        if self._pace.limited_s > self._deadline_s:
            raise CallError(
                f"{self._name} let no call through for {self._deadline_s:.3g} s: {error}. Repeat the command when its "
                "rate limit has been reset."
            ) from None
        self._warn(f"{self._name} has reached its rate limit, so its calls wait their turn.")
        rounds = 1 + self._pace.pauses // self._concurrency  # the callers in flight are all refused at once
        self._pace.pause(max(self._wait_s(error, rounds), _MIN_PAUSE_S))


class _Pace:
    """Spaces calls out after a rate limit, in their order of arrival, so that one refusal holds back the rest."""

    def __init__(self, callers: int) -> None:
        self.pauses = 0  # since a call last went through
        self._callers = callers
        self._queue = asyncio.Lock()
        self._resume_at = self._gap_s = self._limited_at = 0.0

    @property
    def limited_s(self) -> float:
        """How long the server has let no call through."""
        return time.monotonic() - self._limited_at if self.pauses else 0.0

    async def wait_for_turn(self) -> None:
        async with self._queue:
            while (left_s := self._resume_at - time.monotonic()) > 0:
                await asyncio.sleep(left_s)
            self._resume_at = time.monotonic() + self._gap_s

    def pause(self, wait_s: float) -> None:
        now = time.monotonic()
        if not self.pauses:
            self._limited_at = now
        self.pauses += 1
        self._resume_at = max(self._resume_at, now + wait_s)
        self._gap_s = min(wait_s / self._callers, _LONGEST_GAP_S)

    def note_success(self) -> None:
        self.pauses = 0
        self._gap_s /= 2
