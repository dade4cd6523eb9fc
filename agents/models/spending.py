"""Counts what a command spends on models, and keeps it under --max-cost."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from store import InputError, RunFailed


class CostCapReached(RunFailed):
    """The next call could take the spending past the cap."""


class Spending:
    """What one command has spent. A call starts only if it and all running calls fit the cap at their highest cost."""

    def __init__(self, cap_usd: float | None = None) -> None:
        if cap_usd is not None and not (math.isfinite(cap_usd) and cap_usd >= 0):
            raise InputError(f"--max-cost {cap_usd} must be a number of dollars, 0 or more.")
        self.cap_usd = cap_usd
        self.known_usd = 0.0
        self.unpriced_calls = 0
        self.unconfirmed_usd = 0.0  # the most that the calls with no reported usage can have cost
        self._reserved: list[float] = []
        self._changed = asyncio.Event()

    @property
    def spent_usd(self) -> float | None:
        """None if any call's cost is unknown."""
        return None if self.unpriced_calls else self.known_usd

    @property
    def room_usd(self) -> float:
        """What is left under the cap, if every running call costs its most."""
        if self.cap_usd is None:
            return math.inf
        return self.cap_usd - self.known_usd - self.unconfirmed_usd - sum(self._reserved)

    def add(self, cost_usd: float | None, unconfirmed_usd: float) -> None:
        self.unconfirmed_usd += unconfirmed_usd
        if cost_usd is None:
            self.unpriced_calls += 1
        else:
            self.known_usd += cost_usd

    def require_price(self, model: str, most_usd: float | None) -> None:
        if self.cap_usd is not None and most_usd is None:
            raise InputError(
                f"The price of {model} is unknown, so --max-cost cannot be kept. Give it a preset with prices in "
                "thinkfirst.toml, or drop --max-cost."
            )

    def reached(self) -> CostCapReached:
        return CostCapReached(
            f"Stopped at the cost cap: ${self.known_usd:.4f} spent, and the next call could pass ${self.cap_usd:g}. "
            "Repeat the command to spend up to the cap again."
        )

    @asynccontextmanager
    async def reserve(self, model: str, most_usd: float | None) -> AsyncIterator[None]:
        """Set aside the most that a call can cost. If that does not fit yet, wait for running calls to cost less."""
        self.require_price(model, most_usd)
        if self.cap_usd is None or not most_usd:
            yield
            return
        while most_usd > self.room_usd:
            if not self._reserved:
                raise self.reached()
            self._changed.clear()
            await self._changed.wait()
        self._reserved.append(most_usd)
        try:
            yield
        finally:
            self._reserved.remove(most_usd)
            self._changed.set()
