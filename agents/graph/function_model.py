"""A user's planning function as a text model, so that its plans are stored, counted and resumed like any others."""

import asyncio
import inspect
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agents.calls.cached import RejectedRequest
from agents.code_inputs import MISSING, Inputs, watching
from agents.models.protocol import Prompt, Reply, Request, Sampling, Segment
from agents.plugins import Plugin
from store.plans import INPUTS

_EARLIER_FILES = 50  # or a planner with a file for each problem would list them all with every plan
_FORECAST_TOKENS = 100  # nothing limits its plans; a forecast takes them to be this long


@dataclass(frozen=True, slots=True)
class FunctionModel:
    """``(problem: str) -> str``, plain or async. What it spends by itself cannot be seen, and counts as nothing."""

    code: Plugin
    fingerprint: str  # tells its plans from those that it wrote with other files to read
    diffusion = hosted = False
    concurrency = 8

    @property
    def name(self) -> str:
        return self.code.name

    def identity(self) -> Mapping[str, Any]:
        command = {"command": self.code.command} if self.code.is_object else {}
        return {"model": self.name, "fingerprint": self.fingerprint, **command}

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
        problem = request.prompt.text
        if not self.code.is_object:
            return await self._call(problem)
        if problem not in self.code.replies:  # it may have been called already, to check a stored run
            self.code.replies[problem] = await self._call(problem)
        reply: Reply = self.code.replies[problem]
        return reply

    async def _call(self, problem: str) -> Reply:
        function, started, opened = self.code.load(), time.perf_counter(), Inputs(Path(self.code.file))
        try:
            with watching(self.code.inputs), watching(opened):
                plan = await asyncio.to_thread(function, problem)
                plan = await plan if inspect.isawaitable(plan) else plan
        except (Exception, SystemExit) as error:
            raise RejectedRequest(self.code.fault("The planner", error)) from error
        if not isinstance(plan, str):
            raise RejectedRequest(f"The planner {self.name} returned {plan!r:.60}. It must return the plan's text.")
        details = {} if self.code.is_object else {INPUTS: self._inputs(opened)}
        return Reply(plan, "end", problem, time.perf_counter() - started, cost_usd=0.0, details=details)

    def _inputs(self, opened: Inputs) -> dict[str, str | None]:
        """The files behind one plan: those that its call opened, and those read earlier, which it may have kept."""
        so_far = self.code.inputs
        earlier = dict(list(so_far.read.items())[:_EARLIER_FILES])
        gone = {name for name in opened.changed() if opened.state(name) == MISSING}  # temporary files
        so_far.written |= gone
        read = earlier | opened.read
        return {name: None if name in so_far.written else read[name] for name in read} | dict.fromkeys(opened.written)

    async def aclose(self) -> None:
        """It holds nothing."""
