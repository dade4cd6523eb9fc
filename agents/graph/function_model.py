"""A user's planning function as a text model, so that its plans are stored, counted and resumed like any others."""

import asyncio
import inspect
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agents.calls.cached import RejectedRequest
from agents.models.protocol import Prompt, Reply, Request, Sampling, Segment
from agents.plugins import Plugin

_FORECAST_TOKENS = 100  # nothing limits its plans; a forecast takes them to be this long


@dataclass(frozen=True, slots=True)
class FunctionModel:
    """``(problem: str) -> str``, plain or async. What it spends by itself cannot be seen, and counts as nothing."""

    code: Plugin
    diffusion = hosted = False
    concurrency = 8

    @property
    def name(self) -> str:
        return self.code.name

    def identity(self) -> Mapping[str, Any]:
        return self.code.identity

    def request(self, problem: str) -> Request:
        return Request(Prompt((Segment("problem", problem),)), Sampling(_FORECAST_TOKENS))

    def sampling(self, max_tokens: int, temperature: float) -> Sampling:
        return Sampling(_FORECAST_TOKENS)

    def price(self, input_tokens: int, output_tokens: int) -> float:
        return 0.0

    def max_cost(self, request: Request) -> float:
        return 0.0

    def check(self) -> None:
        """Its file has been read already."""

    def check_request(self, request: Request) -> None:
        """It takes any problem."""

    async def generate(self, request: Request) -> Reply:
        function, problem, started = self.code.load(), request.prompt.text, time.perf_counter()
        try:
            plan = await asyncio.to_thread(function, problem)
            plan = await plan if inspect.isawaitable(plan) else plan
        except (Exception, SystemExit) as error:
            raise RejectedRequest(self.code.fault("The planner", error)) from error
        if not isinstance(plan, str):
            raise RejectedRequest(f"The planner {self.name} returned {plan!r:.60}. It must return the plan's text.")
        return Reply(plan, "end", problem, time.perf_counter() - started, cost_usd=0.0)

    async def aclose(self) -> None:
        """It holds nothing."""
