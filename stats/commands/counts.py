"""What ``stats`` shows without a store: a paired table, and a plan for a run's size."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from stats.commands import views
from stats.lift import Lift, table_lift
from stats.method import Method
from stats.paired import PairedTable
from stats.records import lift_record, plain_record
from store import InputError
from store.commands.output import console, print_json

if TYPE_CHECKING:
    from stats.power import PowerPlan


@dataclass(frozen=True, slots=True)
class Planning:
    """A request for power beside a lift, at that lift's size and disagreement."""

    target_lift: float | None

    def plan(self, lift: Lift) -> PowerPlan | None:
        """None for fractional scores: the sums are those of the exact McNemar test."""
        from stats.power import plan_power

        if lift.flips is None:
            return None
        return plan_power(lift.n, lift.changed / lift.n, lift=self.target_lift, method=lift.method)


def power_record(lift: Lift, planning: Planning | None) -> dict[str, Any]:
    """The `power` key of a comparison, if it was asked for."""
    return {"power": plain_record(planning.plan(lift))} if planning else {}


def power_notes(lift: Lift, planning: Planning | None) -> list[str]:
    """The sentence on power, if it was asked for."""
    if planning is None:
        return []
    plan = planning.plan(lift)
    return [plan.sentence if plan else "Power is worked out for right-or-wrong scores only."]


def show_table(cells: str, method: Method, planning: Planning | None, as_json: bool) -> None:
    """``--table``."""
    if not re.fullmatch(r"\s*[0-9]{1,18}\s*(,\s*[0-9]{1,18}\s*){3}", cells):
        raise InputError(
            f"--table {cells!r} must be four counts: both right, fixed, broken, both wrong, as in 920,230,77,92."
        )
    lift = table_lift(PairedTable(*map(int, cells.split(","))), method)
    if as_json:
        print_json([lift_record(lift) | power_record(lift, planning)])
        return
    closing = views.closing(lift.sentence, lift.warnings, power_notes(lift, planning))
    views.show([[views.lift_table(lift), closing]])


def show_power(n: int, disagreement: float, lift: float | None, method: Method, as_json: bool) -> None:
    """``--problems``."""
    from stats.power import plan_power

    plan = plan_power(n, disagreement, lift=lift, method=method)
    if as_json:
        print_json(plain_record(plan))
    else:
        console().print(plan.sentence)
