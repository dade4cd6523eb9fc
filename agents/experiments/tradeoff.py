"""What speed costs: each approximate decoding against the exact one, on the same problems and plans."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import stats
from agents.experiments.evaluation import Evaluation
from agents.experiments.settings import Grid
from agents.models.catalog import Catalog
from agents.models.local import DiffusionModel
from executor.decoding import CACHES
from store import InputError
from store.database import Database
from store.queries import decoding_seconds, find_run, selected_count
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


def path_grid(flags: Grid, threshold: float | None, catalog: Catalog) -> Grid:
    """The one condition of the flags under every cache, with and without a threshold. The exact path is first."""
    for axis, values in flags.items():
        if len(values) > 1:
            raise InputError(f"bench --accuracy varies the decoding itself, so --{axis} takes one value.")
    if flags.get("planner") == ("self",):
        raise InputError("Each path would write other self-plans. Name another planner, or none.")
    executor = catalog.model(flags["executor"][0])
    caches = CACHES if isinstance(executor, DiffusionModel) and executor.can_cache else ("none",)
    if "quantize" in flags:
        flags = {**flags, "quantize": (None, *flags["quantize"])}
    return {**flags, "cache": caches, "threshold": ("none", PUBLISHED_THRESHOLD if threshold is None else threshold)}


def require_same_problems(evaluation: Evaluation, database: Database) -> None:
    """A run's totals cover all that it has stored, so one that an earlier command took further is not comparable."""
    for trial in evaluation.trials:
        with database.read() as connection:
            run = find_run(connection, trial.key)
            stored = selected_count(connection, run.id) if run else 0
        if stored > len(trial.problems):
            raise InputError(
                f"{trial.run.name} has {stored} problems in this database, and every path must have the same. "
                f"Give --limit {stored}, or a new --db."
            )


def tradeoffs(evaluation: Evaluation, summaries: Sequence[RunSummary]) -> list[Tradeoff]:
    with Database.open(evaluation.path) as database, database.read() as connection:
        seconds = [decoding_seconds(connection, summary.run.id) for summary in summaries]
    fresh = [stored == 0 for stored in evaluation.forecast.stored.values()]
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
    parts = [f"{cache} cache"] * (cache not in ("none", None)) + [f"threshold {threshold}"] * (threshold is not None)
    parts += filter(None, [summary.run.condition.get("quantize")])
    return ", ".join(parts) or "exact"
