"""What speed costs: each approximate decoding against the exact one, on the same problems and plans."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import stats
from agents.experiments.evaluation import Evaluation
from agents.experiments.settings import Grid
from executor.decoding import CACHES
from store import InputError
from store.database import Database
from store.queries import decoding_seconds
from store.records import RunSummary

PUBLISHED_THRESHOLD = 0.9  # Fast-dLLM's


@dataclass(frozen=True, slots=True)
class Tradeoff:
    path: str
    summary: RunSummary
    seconds: float  # of denoising alone
    speedup: float
    flops_ratio: float  # how many times fewer than the exact path's
    timed_now: bool  # False if this path or the exact one has times from an earlier command
    comparison: stats.Comparison | None  # None for the exact path

    def to_json(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("path", "seconds", "speedup", "flops_ratio", "timed_now")}
        summary = self.summary
        return {
            **own,
            "run": summary.run.id,
            "n": summary.n,
            "accuracy": summary.accuracy,
            "comparison": self.comparison and self.comparison.to_json(),
        }


def path_grid(flags: Grid, threshold: float | None) -> Grid:
    """The one condition of the flags under every cache, with and without a threshold. The exact path is first."""
    for axis, values in flags.items():
        if len(values) > 1:
            raise InputError(f"bench --accuracy varies the decoding itself, so --{axis} takes one value.")
    if flags.get("planner") == ("self",):
        raise InputError("Each path would write other self-plans. Name another planner, or none.")
    return {**flags, "cache": CACHES, "threshold": (None, PUBLISHED_THRESHOLD if threshold is None else threshold)}


def tradeoffs(evaluation: Evaluation, summaries: Sequence[RunSummary]) -> list[Tradeoff]:
    with Database.open(evaluation.path) as database, database.read() as connection:
        seconds = [decoding_seconds(connection, summary.run.id) for summary in summaries]
    fresh = [outlook.stored == 0 for outlook in evaluation.outlooks]
    exact = summaries[0]
    return [
        Tradeoff(
            _path(summary),
            summary,
            own_seconds,
            seconds[0] / own_seconds,
            (exact.flops or 0) / (summary.flops or 1),
            fresh[0] and own_fresh,
            None if summary is exact else stats.compare(str(summary.run.id), str(exact.run.id), db=evaluation.path)[0],
        )
        for summary, own_seconds, own_fresh in zip(summaries, seconds, fresh, strict=True)
    ]


def _path(summary: RunSummary) -> str:
    cache, threshold = summary.run.condition["cache"], summary.run.condition["threshold"]
    parts = [f"{cache} cache"] * (cache != "none") + [f"threshold {threshold}"] * (threshold is not None)
    return ", ".join(parts) or "exact"
