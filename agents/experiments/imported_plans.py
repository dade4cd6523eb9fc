"""Plans that were written elsewhere: those that come with a command, and those imported from a plan file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from agents.data import Dataset, Problem
from agents.experiments.spec import Point
from agents.graph.planners import GivenPlans, ModelPlanner
from agents.models.calls import generation_key
from agents.models.catalog import Catalog
from store import InputError
from store.database import Database
from store.plans import PlanSlot, call_key, imported_plans, plans_of
from store.records import Generation


@dataclass(frozen=True, slots=True)
class SuppliedPlans:
    """Plans that come with the command, from ``solve --plan`` or from an export that is being repeated."""

    texts: Mapping[str, GivenPlans] = field(default_factory=dict)  # by the name that a point gives as its planner
    calls: Mapping[tuple[Point, str], Mapping[str, Generation]] = field(default_factory=dict)  # by point and kind
    exported: Mapping[PlanSlot, Mapping[str, list[Generation]]] = field(default_factory=dict)  # matched by request
    replies: Sequence[Generation] = ()  # an export's calls of `tools.ask`


NO_PLANS = SuppliedPlans()


class ImportedPlans:
    """Finds the imported plans that answer a planner's requests."""

    def __init__(self, catalog: Catalog, database: Database, supplied: SuppliedPlans, *, plans_only: bool) -> None:
        self._catalog = catalog
        self._database = database
        self._exported = supplied.exported
        self._may_write_new = plans_only or bool(supplied.exported)  # where an imported plan does not fit
        self._by_slot: dict[PlanSlot, dict[str, list[Generation]]] = {}

    def in_slot(self, slot: PlanSlot) -> dict[str, list[Generation]]:
        """The plans that came from a file, by problem key. Those of the export that is being repeated come first."""
        if slot not in self._by_slot:
            with self._database.read() as connection:
                found = imported_plans(connection, slot, self._catalog.aliases_of([slot.planner]))
            for key, plans in self._exported.get(slot, {}).items():
                found[key] = plans + found.get(key, [])
            self._by_slot[slot] = found
        return self._by_slot[slot]

    def answering(
        self, planner: ModelPlanner, dataset: Dataset, keys: Sequence[str], *, at_defaults: bool
    ) -> dict[str, Generation]:
        """Each problem's imported plan: the answer to this very request, else one whose request is not known.

        A plan of an unknown request is taken only ``at_defaults``: with the usual prompt, temperature and seed.
        """
        stored = self.in_slot(planner.slot)
        wanted = stored.keys() & keys
        found = {}
        unlike = 0  # problems whose only plans were written for another request
        for problem in dataset.problems:
            if problem.key not in wanted:
                continue
            plans = stored[problem.key]
            request = planner.request(problem.text)
            fitting = [plan for plan in plans if call_key(plan) == generation_key(plan.model, request)]
            if not fitting and at_defaults:
                fitting = [plan for plan in plans if call_key(plan) is None]
            if fitting:
                found[problem.key] = fitting[0]
            elif at_defaults and not self._may_write_new and not self._has_own_plan(planner, problem):
                unlike += 1
        if unlike:
            raise InputError(
                f"{unlike} imported plans by {planner.slot.planner} were written with another prompt, temperature or "
                "plan seed than this run has. Give eval the flags that plans generate had, or name their file with "
                "--planner file:PLANS.jsonl. For new plans, run plans generate first."
            )
        return found

    def _has_own_plan(self, planner: ModelPlanner, problem: Problem) -> bool:
        """Whether this database holds a plan that was written here for this very request."""
        with self._database.read() as connection:
            plans = plans_of(connection, planner.slot, problem.text)
        request = planner.request(problem.text)
        return any(plan.key == generation_key(plan.model, request) for plan in plans)
