"""What speed costs: each approximate decoding against the exact one, on the same problems, with plans and without."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from agents.experiments.evaluation import Evaluation
from agents.experiments.prepare import ResolvedExperiment, prepare_spec
from agents.experiments.spec import Data, Grid, distinct
from agents.models.catalog import Catalog
from agents.models.local.model import DiffusionModel
from executor import Decoding
from executor.decoding import CACHES, FAST, PROBABILITY_ORDERS
from stats.analyses.contrast import LiftShift, Standing, lift_shift, standing
from stats.method import Method
from stats.runs.comparison import Comparison, compare_arms
from stats.runs.joining import Reader, reading
from stats.runs.pairing import ChosenArms, arms_of
from store import InputError
from store.database import Database
from store.queries import decoding_seconds, find_run, selected_count
from store.records import RunSummary
from store.settings import OFF, SETTINGS

PUBLISHED_THRESHOLD = 0.9  # Fast-dLLM's
_MOST_FOCUS = 8
_SHORTCUTS = ("threshold", "commit", "window", "focus", "refresh", "quantize")


@dataclass(frozen=True, slots=True)
class PathRun:
    """One arm on one path."""

    summary: RunSummary
    seconds: float  # of denoising alone
    comparison: Comparison | None  # with the same arm on the exact path; None on that path

    def to_json(self) -> dict[str, Any]:
        return {
            "run": self.summary.run.id,
            "n": self.summary.n,
            "accuracy": self.summary.accuracy,
            "seconds": self.seconds,
            "comparison": self.comparison and self.comparison.to_json(),
        }


@dataclass(frozen=True, slots=True)
class Tradeoff:
    path: str
    arms: tuple[PathRun, ...]  # the planner's and then the bare one, or the bare one alone
    speedup: float  # over all arms
    flops_ratio: float  # how many times fewer than the exact path's
    timed_now: bool  # False if this path or the exact one has times from an earlier command
    shift: LiftShift | None  # None for the exact path, and without a planner
    standing: Standing | None  # None for the exact path, and without a margin

    def to_json(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("path", "speedup", "flops_ratio", "timed_now", "standing")}
        return {
            **own,
            **self.arms[0].to_json(),
            "bare": self.arms[-1].to_json(),
            "lift_change": self.shift and asdict(self.shift),
        }


def prepare_paths(
    flags: Grid, chosen: Mapping[str, Any], data: Data, catalog: Catalog, database: Database
) -> ResolvedExperiment:
    """The one condition of the flags on every path, with its planner and without. The exact path is first.

    `chosen` holds the user's own threshold, commit rule, window, focus and refresh.
    """
    for axis, values in flags.items():
        if len(values) > 1:
            raise InputError(f"bench --accuracy varies the decoding itself, so --{axis} takes one value.")
    if flags["planner"] == ("self",):
        raise InputError("Each path would write other self-plans. Name another planner, or none.")
    exact = {**flags, "planner": distinct([*flags["planner"], OFF]), "cache": ("none",)}
    exact |= {name: (OFF,) for name in _SHORTCUTS if name != "quantize"}
    if "quantize" in flags:
        exact["quantize"] = (None, *flags["quantize"])
    resolved = prepare_spec(None, exact, data, catalog, database)
    name, first, resolver = flags["executor"][0], resolved.points[0], resolved.resolver
    if "quantize" in flags and resolver.planner_name(first) == resolver.executor_name(first):
        raise InputError("--quantize would round the planner too, and change its plans. Name another planner, or none.")
    executor, decoding = catalog.model(name), resolver.settings(first, name)
    assert isinstance(decoding, Decoding)
    usual = catalog.preset(name).defaults.decoding.get("threshold") or PUBLISHED_THRESHOLD
    assert isinstance(usual, int | float)  # the settings were checked above
    paths = _paths(decoding, isinstance(executor, DiffusionModel) and executor.can_cache, usual, chosen)
    resolved.points = [arm.model_copy(update=path) for arm in resolved.points for path in paths]
    resolved.check()
    return resolved


def _paths(decoding: Decoding, can_cache: bool, threshold: float, chosen: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Each option alone or on the cache that it needs, and then the fastest combinations.

    An option that the model cannot take is left out. If the user chose it, it stays, to be refused.
    """
    ranked = decoding.order in PROBABILITY_ORDERS
    sure = [{"threshold": chosen.get("threshold", threshold)}] if ranked or "threshold" in chosen else []
    frechet = [{"commit": "frechet"}] if (ranked and not decoding.rules.edits) or "commit" in chosen else []
    paths: list[dict[str, Any]] = [
        {"cache": cache, **rule} for cache in (CACHES if can_cache else ("none",)) for rule in ({}, *sure)
    ]
    paths += frechet
    window = {"window": chosen.get("window", decoding.block_length)}
    focus = {"focus": chosen.get("focus", min(_MOST_FOCUS, -(-decoding.block_length // 2)))}
    fast = {name: chosen.get(name, value) for name, value in FAST.items()}
    if can_cache:
        return paths + [{"cache": "dual", **path} for path in (*frechet, window, focus, window | focus, fast)]
    return paths + [{name: chosen[name]} for name in ("window", "focus", "refresh") if name in chosen]


def require_same_problems(evaluation: Evaluation, database: Database) -> None:
    """A run's totals cover all that it has stored, so one that an earlier command took further is not comparable."""
    for pending_run in evaluation.pending_runs:
        with database.read() as connection:
            run = find_run(connection, pending_run.key)
            stored = selected_count(connection, run.id) if run else 0
        if stored > len(pending_run.problems):
            raise InputError(
                f"{pending_run.run.name} has {stored} problems in this database, and every path must have the same. "
                f"Give --limit {stored}, or a new --db."
            )


def tradeoffs(evaluation: Evaluation, summaries: Sequence[RunSummary], method: Method) -> list[Tradeoff]:
    by_path: dict[str, list[RunSummary]] = {}
    for summary in sorted(summaries, key=lambda summary: summary.run.condition.bare):
        by_path.setdefault(_path(summary), []).append(summary)
    exact = by_path["exact"]
    stale = {pending_run.run.name for pending_run, stored in evaluation.forecast.stored.items() if stored}
    rows = []
    with reading(evaluation.path) as reader:
        exact_seconds = sum(decoding_seconds(reader.connection, summary.run.id) for summary in exact)
        for path, own in by_path.items():
            arms = tuple(_path_run(reader, *pair, method) for pair in zip(own, exact, strict=True))
            changes = [arm.comparison.lift for arm in arms if arm.comparison]
            shift = None
            if len(changes) == 2:
                joined = reader.join(*(arms_of([summary.run])[0] for summary in (*own, *exact)))
                shift = lift_shift(joined.column(0), joined.column(1), joined.column(2), joined.column(3), method)
            rows.append(
                Tradeoff(
                    path,
                    arms,
                    exact_seconds / sum(arm.seconds for arm in arms),
                    sum(summary.flops or 0 for summary in exact) / sum(summary.flops or 1 for summary in own),
                    stale.isdisjoint(summary.run.name for summary in (*own, *exact)),
                    shift,
                    standing(changes, shift, method.margin) if changes and method.margin else None,
                )
            )
    return rows


def fastest_equivalent(rows: Sequence[Tradeoff]) -> Tradeoff | None:
    """None unless an approximate path is shown to be equivalent. The exact one wins if it is no slower."""
    equivalent = [row for row in rows if row.standing == "equivalent"]
    return max([rows[0], *equivalent], key=lambda row: row.speedup) if equivalent else None


def advice(rows: Sequence[Tradeoff], margin: float) -> str:
    """Which path to use, and whether these problems are enough to judge the others."""
    best, within = fastest_equivalent(rows), f"within ±{100 * margin:g} points"
    undecided = [row for row in rows if row.standing == "undecided"]
    too_few = f"There are too few problems ({rows[0].arms[0].summary.n:,}) to tell whether"
    if best is not None:
        unsure = f" {too_few} a faster one is." if any(row.speedup > best.speedup for row in undecided) else ""
        return f"The fastest path that is equivalent {within} is {best.path} ({best.speedup:.2f}x).{unsure}"
    if undecided:
        return f"{too_few} any approximate path is equivalent {within}. Run more, or keep to the exact path."
    return f"No approximate path is equivalent {within}. Keep to the exact path."


def _path_run(reader: Reader, summary: RunSummary, exact: RunSummary, method: Method) -> PathRun:
    pair = ChosenArms((*arms_of([summary.run]), *arms_of([exact.run])))
    comparison = None if summary is exact else compare_arms(reader, pair, method)
    return PathRun(summary, decoding_seconds(reader.connection, summary.run.id), comparison)


def _path(summary: RunSummary) -> str:
    condition = summary.run.condition
    parts = [f"{condition['cache']} cache"] if condition["cache"] not in ("none", None) else []
    parts += [SETTINGS[name].in_words(condition[name]) for name in _SHORTCUTS if condition.get(name) is not None]
    return ", ".join(parts) or "exact"
