"""``report --label RUN=TEXT``: the user's own names for runs."""

from collections.abc import Sequence
from dataclasses import replace

from stats.runs.pairing import Arm, UserLabel
from stats.tables import one_line
from store import InputError
from store.records import Run
from store.selection import select_runs
from store.settings import SETTINGS


def labelled(arms: Sequence[Arm], runs: Sequence[Run], labels: Sequence[str]) -> list[Arm]:
    """Give each arm its label. Where two labels select an arm, the later one holds."""
    found: dict[tuple[int, ...], UserLabel] = {}
    for given in labels:
        ids, text = _parsed(given, runs)
        chosen = [arm for arm in arms if ids.intersection(arm.ids)]
        if not chosen:
            raise InputError(f"--label {given!r} names no run of this report. Add its run with --run, or leave it out.")
        first, *others = (arm.condition for arm in chosen)
        alike = frozenset(name for name in SETTINGS if all(each.state(name) == first.state(name) for each in others))
        found |= {arm.ids: UserLabel(text, alike) for arm in chosen}
    return [replace(arm, user_label=found.get(arm.ids)) for arm in arms]


def _parsed(given: str, runs: Sequence[Run]) -> tuple[set[int], str]:
    """The ids of the runs, and their text. Both parts may hold "=", so the run is the longest start that names one."""
    fault = InputError(f"--label {given!r} must be RUN=TEXT, as in --label 'none=No plan'.")
    splits = [at for at, character in enumerate(given) if character == "="]
    for at in reversed(splits):
        selector, text = given[:at].strip(), one_line(given[at + 1 :])
        if selector and text:
            try:
                return {run.id for run in select_runs(runs, selector)}, text
            except InputError as error:
                fault = InputError(f"--label {given!r}: {error}")
    raise fault
