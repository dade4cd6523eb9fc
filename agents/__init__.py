"""Everything that runs a model or judges its text."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agents.experiments.api import evaluate, solve
    from agents.models.worker import release

__all__ = ["evaluate", "release", "solve"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from agents.experiments import api
    from agents.models import worker

    return getattr(worker if name == "release" else api, name)
