"""Selectors: the ids, names and ``key=value`` filters with which a user picks runs."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from store.condition import MACHINE
from store.errors import InputError, unknown
from store.records import Run
from store.settings import row_for, show

_ABSENT = ("none", "null", "")
_HASH = re.compile(r"[0-9a-f]{32,}")
_SEED_PARTS = re.compile(r"(/(plan-)?seed-\d+)+$")


def select_runs(runs: Sequence[Run], selector: str) -> list[Run]:
    """Resolve a run id, else the name of a run, a planner (its uncorrupted runs) or a graph, else filters.

    Filters are ``key=value``. They are joined by commas, and may follow a name: ``sonnet,benchmark=gsm8k``.
    The runs of a prompt search count only if they are asked for: by id, by name or with ``origin=optimize``.
    """
    if not {"id", "name", "origin"}.intersection(filter_keys(selector)):
        runs = [run for run in runs if run.origin != "optimize" or selector in (str(run.id), run.name)]
    found = _named(runs, selector, uncorrupted=True)
    if not found and "=" in selector:
        found = _filtered(runs, selector)
    if not found:
        if not runs:
            raise InputError(f"No run matches {selector!r}: the database has no runs yet.")
        names = sorted({run.planner for run in runs if run.planner})
        planners = f" (planners: {', '.join(names)})" if names else ""
        raise InputError(f"No run matches {selector!r}. The runs command lists their ids and names{planners}.")
    return [run for run in found if not run.ad_hoc] or found


def select_any(runs: Sequence[Run], selectors: Iterable[str]) -> list[Run]:
    """The runs that any of the selectors means, each once, in the store's order."""
    chosen = {run.id for selector in selectors for run in select_runs(runs, selector)}
    return [run for run in runs if run.id in chosen]


def without_solves(runs: Sequence[Run]) -> list[Run]:
    """Leave out the runs of a prompt search, and those of ``solve`` and ``serve`` unless there are no others."""
    runs = without_searches(runs)
    return [run for run in runs if not run.ad_hoc] or list(runs)


def without_searches(runs: Sequence[Run]) -> list[Run]:
    """Leave out the runs that only ``optimize`` has made."""
    return [run for run in runs if run.origin != "optimize"]


def filter_values(run: Run) -> dict[str, Any]:
    """Every key that a filter can name, with this run's value."""
    condition = run.condition
    return {
        **{key: value for key, value in condition.items() if not isinstance(value, dict)},
        **condition.values_by_setting,
        "template": condition.template,
        "planner_model": run.model_id("planner"),
        "executor_model": run.model_id("executor"),
        **{part: condition.model("executor").get(part) for part in MACHINE},
        "id": run.id,
        "name": run.name,
        "benchmark": run.benchmark,
        "split": run.split,
        "data_hash": run.data_hash,
        "origin": run.origin,
    }


def filter_keys(selector: str) -> list[str]:
    """The fields that a selector's filters name."""
    keys = [_filter_key(term.partition("=")[0]) for term in selector.split(",") if "=" in term]
    return [*keys, "plan_template"] if "template" in keys else keys


def as_filter_value(value: Any) -> str:
    """A value as a filter can give it: a hash by its start."""
    return show(value)[:8] if _is_hash(value) else show(value)


def _is_hash(value: Any) -> bool:
    return isinstance(value, str) and bool(_HASH.fullmatch(value))


def _completed(runs: Sequence[Run], key: str, wanted: str) -> str:
    """Expand the typed start of a hash to the whole hash. Any other value is returned as it is."""
    values = [filter_values(run).get(key) for run in runs]
    hashes = sorted({str(value) for value in values if _is_hash(value) and str(value).startswith(wanted.lower())})
    if not wanted or wanted in values or not hashes:
        return wanted
    if len(hashes) > 1:
        raise InputError(f"{key}={wanted} is the start of {len(hashes)} hashes: {', '.join(hashes)}. Give more of one.")
    return hashes[0]


def _filter_key(typed: str) -> str:
    """The field that a filter's key means, in any of its spellings."""
    if row := row_for(typed):
        return row.name
    key = typed.strip().replace("-", "_")
    return {"run": "id", "data": "data_hash"}.get(key, key)


def _named(runs: Sequence[Run], name: str, *, uncorrupted: bool) -> list[Run]:
    """The run with that id, or else the runs with that name, planner or graph.

    A word can be one run's name and another's planner. It means both where the planner only adds benchmarks.
    """
    if by_id := [run for run in runs if str(run.id) == name]:
        return by_id
    called = runs_called(runs, name)
    planned = [run for run in runs if run.planner == _preset(run, name)]
    if uncorrupted:
        planned = [run for run in planned if not run.condition.corruption]
    using = planned or [run for run in runs if run.condition.graph == name]
    called_ids = {run.id for run in called}
    benchmarks = {run.benchmark for run in called}
    others = [run for run in using if run.id not in called_ids]
    if not called or not others:
        return called or others
    if called_ids <= {run.id for run in using} and benchmarks.isdisjoint(run.benchmark for run in others):
        return using
    role = "planner" if planned else "graph"
    raise InputError(
        f"{name!r} is the name of run {called[0].id} and the {role} of run {others[0].id}. "
        f"Write name={called[0].name} or {role}={name}, or rename run {called[0].id}."
    )


def runs_called(runs: Sequence[Run], name: str) -> list[Run]:
    """The runs with this name. On a benchmark that has none, the runs named like ``NAME/seed-2``."""
    benchmarks = {run.benchmark for run in runs if run.name == name}
    return [
        run
        for run in runs
        if run.name == name or (run.benchmark not in benchmarks and _SEED_PARTS.sub("", run.name) == name)
    ]


def _preset(run: Run, name: str) -> str:
    """The name that a run records for a model that the user may call by an alias, such as ``llama``."""
    aliases = run.provenance.get("aliases")
    return str(aliases.get(name, name)) if isinstance(aliases, dict) else name


def _filtered(runs: Sequence[Run], selector: str) -> list[Run]:
    """The runs that pass a selector of the form ``[NAME,]key=value,key=value``."""
    terms = [term.strip() for term in selector.split(",")]
    name = None if "=" in terms[0] else terms.pop(0)
    known = {key for run in runs for key in filter_values(run)}
    filters = []
    for term in terms:
        key, equals, wanted = term.partition("=")
        key = _filter_key(key)
        if not equals:
            raise InputError(f"{term!r} in {selector!r} is not a filter. Write key=value, as in planner=sonnet.")
        if runs and key not in known:
            raise unknown("filter key", key, known)
        filters.append((key, wanted.strip()))
    if name is not None:
        runs = _named(runs, name, uncorrupted=all(key != "corruption" for key, _ in filters))
    filters = [(key, _completed(runs, key, wanted)) for key, wanted in filters]
    return [run for run in runs if all(_matches(run, key, wanted) for key, wanted in filters)]


def _matches(run: Run, key: str, wanted: str) -> bool:
    if key == "seed" and any(_equal(seed, wanted) for seed in run.seeds):
        return True
    if key in ("planner", "executor"):
        wanted = _preset(run, wanted)
    return _equal(filter_values(run).get(key), wanted)


def _equal(value: Any, wanted: str) -> bool:
    """Whether a stored value is the one that the user typed."""
    if value is None:
        return wanted.lower() in _ABSENT
    if isinstance(value, bool):
        return wanted.lower() == str(value).lower()
    if isinstance(value, int | float):
        try:
            return wanted == str(value) or float(wanted) == value
        except ValueError:
            return False
    return bool(value == wanted)
