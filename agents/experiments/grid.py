"""From an experiment and the flags that change it to the points of its grid."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import product

from agents.experiments.settings import AXES, Grid, Point, distinct
from store import InputError

MAX_POINTS = 10_000
_NO_MODEL = ("none", "self")


def expand(
    grids: Sequence[Grid], overrides: Mapping[str, Grid], flags: Grid, is_diffusion: Callable[[str], bool]
) -> list[Point]:
    """Every point once, in the file's order. A flag replaces its axis, keeping the experiment's shape where it can."""
    changed = [
        _flagged(grid, flags, is_diffusion) for grid in _for_benchmarks(grids, overrides, flags.get("benchmark"))
    ]
    size = sum(math.prod(map(len, grid.values())) for grid in changed)
    if size > MAX_POINTS:
        raise InputError(f"The grid has {size:,} points, and the limit is {MAX_POINTS:,}. Split the experiment.")
    points = []
    for grid in changed:
        axes = [axis for axis in AXES if axis in grid]
        points += [Point(**dict(zip(axes, values, strict=True))) for values in product(*(grid[axis] for axis in axes))]
    return list(distinct(points))


def _for_benchmarks(grids: Sequence[Grid], overrides: Mapping[str, Grid], wanted: Sequence[str] | None) -> list[Grid]:
    """A benchmark that the experiment has keeps its own grids. Any other takes all, with its overrides."""
    if wanted is None:
        return list(grids)
    chosen: list[Grid] = []
    for name in wanted:
        own = [grid for grid in grids if grid.get("benchmark") == (name,)]
        chosen += own or [{**grid, "benchmark": (name,), **overrides.get(name, {})} for grid in grids]
    return chosen


def _flagged(grid: Grid, flags: Grid, is_diffusion: Callable[[str], bool]) -> Grid:
    changed = {**grid, **{axis: values for axis, values in flags.items() if axis != "benchmark"}}
    if "planner" in grid and "planner" in flags:  # the bare and self-plan arms are controls, and stay
        changed["planner"] = distinct(
            new for old in grid["planner"] for new in ((old,) if old in _NO_MODEL else flags["planner"])
        )
    if "executor" in grid and "executor" in flags:  # diffusion replaces diffusion, and AR the AR control
        changed["executor"] = distinct(
            new
            for old in grid["executor"]
            for new in [new for new in flags["executor"] if is_diffusion(new) == is_diffusion(old)] or flags["executor"]
        )
    return changed
