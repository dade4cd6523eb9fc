"""Plan files: one plan a line, so that planning and executing can happen on different machines."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from agents.data import Problem
from agents.data.tables import ID_NAMES, PROBLEM_NAMES, DataTable, Row, cell_text, find_column, read_table
from agents.graph.corruptions import WRONG_STRATEGY
from store import InputError
from store.keys import digest, problem_key
from store.plans import CALL_KEY, INPUTS, PlanSlot, StoredPlan, call_key
from store.records import Generation

FORMAT_VERSION = 1
OWN_FORMAT = "function"  # of the plans of the user's own planner, whose budget is 0 because nothing limits them
_PROBLEM_NAMES = ("problem", *PROBLEM_NAMES)  # before "prompt", which in our own files is the planner's
_PLAN_NAMES = ("plan", "plans", "plan_text")
# What a line may say of the call that wrote its plan, with the type of each.
_CALL_FIELDS: dict[str, type] = {
    "model": dict,
    "settings": dict,
    "prompt": str,
    "stop_reason": str,
    "input_tokens": int,
    "output_tokens": int,
    "cost_usd": float,
    "latency_s": float,
    "created_at": str,
}


def plan_lines(plans: Iterable[StoredPlan]) -> Iterator[str]:
    for plan in plans:
        slot = plan.slot
        call = plan.generation
        record = {
            "format_version": FORMAT_VERSION,
            "benchmark": plan.benchmark,
            "problem_id": plan.source_id,
            "problem": plan.problem,
            **{name: getattr(slot, name) for name in slot.__slots__},
            "plan": call.text,
            **{name: getattr(call, name) for name in _CALL_FIELDS},
            CALL_KEY: call_key(call),
            **({INPUTS: call.details[INPUTS]} if INPUTS in call.details else {}),
        }
        yield json.dumps(record) + "\n"


def read_plans(path: Path, encoding: str | None = None) -> list[StoredPlan]:
    """The plans of a file, to be imported. Each needs its problem, planner, format and budget."""
    table = _read(path, encoding=encoding)
    columns = {name: find_column(table, [name]) for name in ("planner", "format", "budget", "kind", "benchmark")}
    columns |= {
        "problem": find_column(table, _PROBLEM_NAMES),
        "id": find_column(table, ID_NAMES),
        "plan": find_column(table, _PLAN_NAMES),
    }
    described = {name: column for name in _CALL_FIELDS if (column := find_column(table, [name]))}
    plans = []
    for row in table:
        cells = {name: cell_text(row.values.get(column or "")) for name, column in columns.items()}
        for name in ("problem", "planner", "format", "budget"):
            if not cells[name]:
                raise InputError(
                    f"{table.where(row)} has no {name}. To use bare plans as they are, pass --planner file:{path}."
                )
        budget = _number(cells["budget"], int) or 0
        if not budget and cells["format"] != OWN_FORMAT:
            raise InputError(f"{table.where(row)}: the budget {cells['budget']!r:.40} is not a number of tokens.")
        if cells["kind"] not in ("", "plan", WRONG_STRATEGY):
            raise InputError(f"{table.where(row)}: kind must be plan or {WRONG_STRATEGY}, not {cells['kind']!r:.40}.")
        slot = PlanSlot(cells["planner"], cells["format"], int(budget), cells["kind"] or "plan")
        text = _plan_text(table, row, columns["plan"])
        call = _call(table, row, slot, described)
        call["details"] = {CALL_KEY: cell_text(row.values.get(CALL_KEY)) or None}
        if isinstance(row.values.get(INPUTS), dict):
            call["details"][INPUTS] = row.values[INPUTS]
        key = digest(
            [
                "imported",
                problem_key(cells["problem"]),
                slot.planner,
                slot.format,
                slot.budget,
                slot.kind,
                call["model"],
                call["details"],
                text,
            ]
        )
        generation = Generation(key, slot.kind, text, **call)
        plans.append(
            StoredPlan(
                slot, cells["problem"], generation, cells["benchmark"] or None, cells["id"] or None, imported=True
            )
        )
    return plans


def read_given_plans(
    path: Path,
    problems: Sequence[Problem],
    needed: Sequence[str],
    format: str | None,
    budget: int | None,
    encoding: str | None = None,
) -> tuple[dict[str, str], str | None, int | None]:
    """A file's plan for each problem, by key, and their format and budget if it says. Rows match on text or id."""
    table = _read(path, otherwise=encoding)  # the flag is the data's, and a plan file beside it may be Unicode
    text_column = find_column(table, _PROBLEM_NAMES)
    id_column = find_column(table, ID_NAMES)
    if not (text_column or id_column):
        raise InputError(f"{path} does not say which problem each plan is for. Add a problem or an id column.")
    known = {problem.id for problem in problems}

    def label(row: Row) -> str:
        text = cell_text(row.values.get(id_column or ""))
        return text if text in known else text.removesuffix(".0")  # as a data frame writes whole numbers

    untitled = (row for row in table if not cell_text(row.values.get(text_column or "")))
    _check_ids(path, {label(row) for row in untitled} - {""}, problems)
    plan_column = find_column(table, _PLAN_NAMES)
    columns = {name: find_column(table, [name]) or "" for name in ("kind", "format", "budget")}
    wanted = {"kind": "plan", "format": format, "budget": str(budget or "")}
    keys = {problem.key for problem in problems}
    by_id = {problem.id: problem.key for problem in problems}
    plans: dict[str, str] = {}
    seen: dict[str, set[str]] = {name: set() for name in columns}
    for row in table:
        cells = {name: cell_text(row.values.get(column)) for name, column in columns.items()}
        cells["budget"] = str(_number(cells["budget"], int) or cells["budget"])
        text = cell_text(row.values.get(text_column or ""))
        key = problem_key(text) if text else by_id.get(label(row))
        if (
            key is None
            or key not in keys
            or any(cells[name].lower() not in ("", want.lower()) for name, want in wanted.items() if want)
        ):
            continue
        plan = _plan_text(table, row, plan_column)
        if plans.setdefault(key, plan) != plan:
            raise InputError(
                f"{table.where(row)} is a second plan for one problem. Remove one, or give --format and --budget."
            )
        for name, value in cells.items():
            seen[name].add(value)
    if missing := [key for key in needed if key not in plans]:
        first = next(problem.id for problem in problems if problem.key == missing[0])
        raise InputError(
            f"{path} has no plan for {len(set(missing))} of the {len(set(needed))} problems, such as problem {first}."
        )
    only = {name: next(iter(values)) if len(values) == 1 else "" for name, values in seen.items()}
    return plans, only["format"] or None, int(_number(only["budget"], int) or 0) or None


def _check_ids(path: Path, given: set[str], problems: Sequence[Problem]) -> None:
    """Refuse ids that would give a problem another's plan."""
    way_out = "Add a column with each problem's text, or give both files the same ids."
    known = Counter(problem.id for problem in problems)
    if shared := sorted(label for label in given if known[label] > 1):
        raise InputError(f"{path}: several problems have the id {shared[0]}, so its plan fits none for sure. {way_out}")
    if not given or not all(re.fullmatch("[0-9]{1,9}", label) for label in (*given, *known)):
        return
    ours = sorted(map(int, known))
    theirs = sorted(map(int, given))
    from_one = ours[0] == 0 and theirs[0] > 0 and (theirs[-1] > ours[-1] or theirs == list(range(1, len(theirs) + 1)))
    from_zero = ours[0] == 1 and theirs[0] == 0 and theirs[-1] < ours[-1]
    if from_one or from_zero:
        raise InputError(
            f"{path} has the ids {theirs[0]} to {theirs[-1]}, and the problems have {ours[0]} to {ours[-1]} (without "
            f"an id column they count from 0), so each could get its neighbour's plan. {way_out}"
        )


def _read(path: Path, *, encoding: str | None = None, otherwise: str | None = None) -> DataTable:
    table = read_table(path, expect=("planner", *_PLAN_NAMES), encoding=encoding, otherwise=otherwise)
    for row in table:
        if cell_text(version := row.values.get("format_version")) not in ("", str(FORMAT_VERSION)):
            raise InputError(
                f"{table.where(row)} has format_version {version!r:.20}, not {FORMAT_VERSION}. Upgrade thinkfirst."
            )
    if find_column(table, _PLAN_NAMES) is None:
        raise InputError(f"{path} has no plan column. Its columns are {', '.join(table.columns[:12])}.")
    return table


def _plan_text(table: DataTable, row: Row, column: str | None) -> str:
    value = row.values.get(column or "")
    if value is None:
        raise InputError(f"{table.where(row)} has no plan. Give one, or remove the line.")
    return cell_text(value)


def _call(table: DataTable, row: Row, slot: PlanSlot, columns: dict[str, str]) -> dict[str, Any]:
    call = {name: value for name, column in columns.items() if (value := row.values.get(column)) is not None}
    if not isinstance(call.get("model"), dict):
        call["model"] = {"model": cell_text(call.get("model")) or slot.planner}
    for name, value in call.items():
        kind = _CALL_FIELDS[name]
        call[name] = _number(cell_text(value), kind) if kind in (int, float) else value
        if not isinstance(call[name], kind) or (name == "model" and not isinstance(value.get("model"), str)):
            raise InputError(f"{table.where(row)}: {name} cannot be {value!r:.40}. Correct it, or leave it out.")
    return call


def _number(text: str, kind: type) -> float | None:
    """A count or an amount, if the text is one. Spreadsheets and data frames write 100 as "100" or 100.0."""
    if kind is int and re.fullmatch(r"[1-9]\d{0,2}\.000", text):  # 1 or 1,000
        return None
    with suppress(ValueError):
        if 0 <= (value := float(text)) < 2**53 and (kind is float or value.is_integer()):
            return value if kind is float else int(value)
    return None
