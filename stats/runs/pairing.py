"""From selectors to the arms that they mean: one arm, or one pair of arms, for each benchmark."""

import logging
import shlex
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from stats.runs.arms import SEED_FIELDS, Arm, arms_of, confounds, differences, show
from store import InputError
from store.records import Run
from store.selection import filter_values, select_runs
from store.settings import DEFAULT_EXECUTOR

_LISTED = 8  # candidates named in one message

_log = logging.getLogger(__name__)
Option = tuple[Arm, ...]  # an arm for each selector
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Unsettled(InputError):
    """One benchmark gives no result. The others still can."""


@dataclass(frozen=True, slots=True)
class Choice:
    """The arm that each selector stands for in one benchmark."""

    arms: tuple[Arm, ...]
    named: frozenset[str] = frozenset()  # the fields that the selectors' filters name
    note: str | None = None  # how it was chosen, where there were several candidates


class Candidates:
    """What one selector (a run), or two (a treatment and its baseline), could mean."""

    def __init__(self, runs: Sequence[Run], *selectors: str) -> None:
        self._runs, self._selectors = runs, selectors
        self.arms = [arms_of(select_runs(runs, selector)) for selector in selectors]
        self.named = frozenset(key for selector in selectors for key in _filter_keys(selector))
        if len(selectors) == 2 and [arm.ids for arm in self.arms[0]] == [arm.ids for arm in self.arms[1]]:
            raise InputError(f"{selectors[0]!r} and {selectors[1]!r} select the same runs. Give two that differ.")

    def benchmarks(self) -> list[str]:
        """Those that every selector has runs on. A sole pair counts even if its sides name their data differently."""
        sides = [list(dict.fromkeys(arm.run.benchmark for arm in arms)) for arms in self.arms]
        shared = [name for name in sides[0] if all(name in side for side in sides)]
        if all(len(arms) == 1 for arms in self.arms):
            return sides[0]
        if not shared:
            held = "; ".join(f"{s!r} has {', '.join(side)}" for s, side in zip(self._selectors, sides, strict=True))
            raise InputError(f"The runs share no benchmark: {held}. Run both on one benchmark.")
        return shared

    def choose(self, benchmark: str, treatment: Arm | None = None) -> Choice:
        """The sole candidate; else the one that matches; else the one at the defaults. `treatment` fixes that side."""
        sole = all(len(arms) == 1 for arms in self.arms)
        first, *others = ([arm for arm in arms if sole or arm.run.benchmark == benchmark] for arms in self.arms)
        options: list[Option] = [(arm,) for arm in ([treatment] if treatment else first)]
        if others:
            options = [(a, b) for (a,) in options for b in others[0] if set(a.ids).isdisjoint(b.ids)]
        if not options:
            raise Unsettled(f"{' and '.join(map(repr, self._selectors))} select the same run on {benchmark}.")
        if len(options) == 1:
            return Choice(options[0], self.named)

        matching, usual = self._narrow(options)
        if len(usual) != 1:
            raise Unsettled(self._listing(benchmark, usual or matching, options))
        (chosen,) = usual
        which = "at the defaults" if len(matching) > 1 or not _departures(chosen) else "whose sides match best"
        note = f"Of {len(options)} candidate {'pairs' if others else 'runs'}, took the one {which}"
        return Choice(chosen, self.named, f"{note} ({_settings(chosen, options)}).")

    def _narrow(self, options: Sequence[Option]) -> tuple[list[Option], list[Option]]:
        """The options whose sides match, and those of them that are at the defaults."""
        exact = [arms for arms in _alike(options) if not self._mismatches(arms)]
        matching = exact or _least(options, self._mismatches) or list(options)
        matching = [arms for arms in matching if arms[0].run.dataset_id == arms[-1].run.dataset_id] or matching
        if "executor" not in self.named or all(arms[0].run.planner != arms[-1].run.planner for arms in matching):
            # The executor is not under test, so of two names for one model a side takes the other side's.
            matching = [arms for arms in matching if arms[0].run.executor == arms[-1].run.executor] or matching
        usual = _least(matching, _departures)
        return matching, [arms for arms in usual if all(arm.run.executor == DEFAULT_EXECUTOR for arm in arms)] or usual

    def _mismatches(self, arms: Option) -> set[Hashable]:
        return {found.field for found in confounds(differences(*arms), self.named)} if len(arms) > 1 else set()

    def _listing(self, benchmark: str, options: Sequence[Option], every: Sequence[Option]) -> str:
        settled = []
        for arms in options[:_LISTED]:
            selectors = [self._selector_for(side, arm) for side, arm in enumerate(arms)]
            if self._narrow([option for option in every if option[0] is arms[0]])[1] == [arms]:
                selectors[1:] = self._selectors[1:]  # the treatment settles its baseline
            settled.append(shlex.join(selectors))
        more = f" (and {len(options) - _LISTED} more)" if len(options) > _LISTED else ""
        what = "pairs of runs" if len(self._selectors) > 1 else "runs"
        return (
            f"{len(options)} {what} fit {shlex.join(self._selectors)} on {benchmark}, and the defaults do not single "
            f"one out. Give one of: {' | '.join(settled)}{more}"
        )

    def _selector_for(self, side: int, arm: Arm) -> str:
        """The user's selector with as few more filters as single the arm out; else the id of its first run."""
        wanted = filter_values(arm.run)
        rivals = [filter_values(other.run) for other in self.arms[side] if other.ids != arm.ids]
        readable = ("benchmark", "planner", "executor", "format", "budget", "corruption", "gen_length", "steps")
        keys = [key for key in dict.fromkeys([*readable, *wanted]) if key not in ("id", *SEED_FIELDS)]
        for key in reversed(list(keys)):  # drop every filter that the others make needless
            rest = [other for other in keys if other != key]
            if all(any(rival.get(other) != wanted[other] for other in rest) for rival in rivals):
                keys = rest
        selector = ",".join([self._selectors[side], *(f"{key}={show(wanted[key])}" for key in keys)])
        try:
            exact = tuple(run.id for run in select_runs(self._runs, selector)) == arm.ids
        except InputError:  # a name or a value holds a comma
            exact = False
        return selector if exact else str(arm.run.id)


def for_each(items: Iterable[_Item], work: Callable[[_Item], _Result]) -> list[_Result]:
    """The result for each item that has one. Why the others have none is a notice, or the error if none is left."""
    results, failures = [], []
    for item in items:
        try:
            results.append(work(item))
        except Unsettled as failure:
            failures.append(failure)
    if failures and not results:
        raise failures[0]
    for left_out in failures:
        _log.warning("Left out: %s", left_out)
    return results


def _filter_keys(selector: str) -> list[str]:
    keys = [term.partition("=")[0].strip().replace("-", "_") for term in selector.split(",") if "=" in term]
    return ["corruption" if key == "corrupt" else key for key in keys]


def _alike(options: Sequence[Option]) -> list[Option]:
    """Of pairs that all compare two planners, those that agree on the other fields that every arm uses; else none.

    No other pair can match, so this spares a large grid the comparison of every arm with every other.
    """
    first, last = ({id(arms[side]): arms[side] for arms in options} for side in (0, -1))
    if {arm.run.planner for arm in first.values()} & {arm.run.planner for arm in last.values()}:
        return []
    arms = first | last
    common = set.intersection(*(set(arm.settings) for arm in arms.values()))
    fields = sorted(key for key in common if not key.startswith("plan") and key != "executor")
    values = {key: repr([arm.settings[field] for field in fields]) for key, arm in arms.items()}
    return [pair for pair in options if values[id(pair[0])] == values[id(pair[1])]] if "planner" in common else []


def _least(options: Sequence[Option], faults: Callable[[Option], set[Hashable]]) -> list[Option]:
    """The options with no fault but those that all of them have."""
    found = [faults(option) for option in options]
    unavoidable = set.intersection(*found)
    return [option for option, own in zip(options, found, strict=True) if own == unavoidable]


def _departures(arms: Option) -> set[Hashable]:
    found: set[Hashable] = {f"{key}={value}" for arm in arms for key, value in arm.departures.items()}
    return found | {"autoregressive" for arm in arms if arm.autoregressive}


def _settings(chosen: Option, options: Sequence[Option]) -> str:
    """The chosen arms' values of the fields in which the candidates differ."""
    terms: dict[str, None] = {}
    for side, arm in enumerate(chosen):
        rivals = {id(option[side]): option[side] for option in options}.values()
        varying = {found.field for rival in rivals for found in differences(arm, rival)}
        shown = [key for key in arm.settings if key in varying and "." not in key and "prompt" not in key]
        terms |= dict.fromkeys(f"{key}={show(arm.settings[key])}" for key in shown)
    return ", ".join(terms) or " and ".join(f"run {arm.run.id}" for arm in chosen)
