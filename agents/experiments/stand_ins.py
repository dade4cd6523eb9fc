"""What takes the place of a model that a condition names, but that cannot or need not be used here."""

from collections.abc import Mapping
from typing import Any

from agents.models.protocol import TextModel, UnavailableError


class Unreachable:
    """Stands in, for a forecast, for a model whose identity cannot be read here. Nothing stored matches it."""

    def __init__(self, model: TextModel, error: UnavailableError) -> None:
        self.name = model.name
        self.diffusion = model.diffusion
        self.hosted = model.hosted
        self.price = model.price
        self.max_cost = model.max_cost
        self.concurrency = 1
        self.endpoint = getattr(model, "endpoint", None)
        self._error = error

    def identity(self) -> Mapping[str, Any]:
        return {"model": self.name, "unreachable": True}

    def check(self) -> None:
        raise self._error

    def check_request(self, request: object) -> None:
        raise self._error

    async def aclose(self) -> None:
        """It holds nothing."""


class UnusedExecutor(Unreachable):
    """Stands in for the executor while only plans are written, so that it need not be on this machine."""
