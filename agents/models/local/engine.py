"""Where local models' jobs run: in this process, or (``cluster``) on Ray's workers."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import executor
from agents.models.local.weights import Weights, input_errors
from agents.models.local.worker import worker_for
from agents.models.machine import Machine
from agents.models.protocol import Sampling

if TYPE_CHECKING:
    from executor import Completion, Decoding, Job, Placement

Result = TypeVar("Result")


class Engine(Protocol):
    """Runs jobs on loaded weights. `InProcess` and `cluster.Cluster` are the two kinds."""

    @property
    def placement(self) -> Placement:
        """The device and precision; those of the first worker where there are several."""

    @property
    def devices(self) -> int:
        """How many devices share the work."""

    def batch_size(self, weights: Weights) -> int | None:
        """The size that this model last ran at, if known."""

    def check(self, weights: Weights) -> None:
        """Raise ``UnavailableError`` unless the weights can be had and would fit."""

    async def complete(self, weights: Weights, settings: Sampling | Decoding, job: Job) -> tuple[Completion, str]:
        """The job's completion, and the card that made it."""

    async def call(self, weights: Weights, function: Callable[[Any], Result]) -> Result:
        """A function's result on the loaded model."""

    async def release(self, weights: Weights) -> None:
        """Cancel this model's unfinished work, and unload it."""

    async def aclose(self) -> None:
        """Cancel all unfinished work."""


class InProcess:
    """Hands jobs to this process's worker for the device."""

    devices = 1

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._used: set[Weights] = set()

    @cached_property
    def placement(self) -> Placement:
        with input_errors():
            return executor.resolve_device(self._machine.device, self._machine.dtype)

    def batch_size(self, weights: Weights) -> int | None:
        return worker_for(self.placement.device).batch_size(weights) if weights in self._used else None

    def check(self, weights: Weights, copies: int = 1) -> None:
        placement = self.placement
        if self._machine.compile and weights.target.kind == "diffusion":
            with input_errors():
                placement.check_compile()
        room = placement.free_bytes + worker_for(placement.device).held_bytes  # loaded models can be unloaded
        weights.check_room(placement, room, copies)

    async def complete(self, weights: Weights, settings: Sampling | Decoding, job: Job) -> tuple[Completion, str]:
        self._used.add(weights)
        future = worker_for(self.placement.device).submit(weights, self.placement, settings, job)
        return await asyncio.wrap_future(future), self.placement.card

    async def call(self, weights: Weights, function: Callable[[Any], Result]) -> Result:
        self._used.add(weights)
        future = worker_for(self.placement.device).call(weights, self.placement, function)
        result: Result = await asyncio.wrap_future(future)
        return result

    async def release(self, weights: Weights) -> None:
        await self._release({weights}, keep=False)

    async def aclose(self) -> None:
        """End the work, and leave the weights loaded for this process's next command."""
        await self._release(set(self._used), keep=True)

    async def _release(self, models: set[Weights], *, keep: bool) -> None:
        # Release all before waiting for any, as a model is unloaded only once another's running batch has stopped.
        unloaded = [worker_for(self.placement.device).release(weights, keep=keep) for weights in models & self._used]
        self._used -= models
        for future in unloaded:
            await asyncio.wrap_future(future)
