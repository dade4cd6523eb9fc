"""Everything that runs a model or judges its text."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agents.experiments.api import evaluate, solve

__all__ = ["evaluate", "solve"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from agents.experiments import api

    return getattr(api, name)
