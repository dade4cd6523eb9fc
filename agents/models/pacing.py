"""One model's rate limit, which all of its callers keep together."""

import asyncio
import time

_LONGEST_GAP_S = 0.2


class Pace:
    """After a pause, callers go in their order of arrival and a little apart, so that one refusal holds the rest."""

    def __init__(self, callers: int) -> None:
        self.pauses = 0  # since a call last went through
        self._callers = callers
        self._queue = asyncio.Lock()
        self._resume_at = self._gap_s = self._limited_at = 0.0

    @property
    def limited_s(self) -> float:
        """How long the server has let no call through."""
        return time.monotonic() - self._limited_at if self.pauses else 0.0

    async def turn(self) -> None:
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

    def went_through(self) -> None:
        self.pauses = 0
        self._gap_s /= 2
