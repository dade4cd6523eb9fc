"""Fingerprints of a user's planner and order. Their results are stored calls, so keys must cover what they read."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from agents.code_inputs import MISSING, VARIABLE, Inputs, named_files, watching
from agents.graph.plan_files import OWN_FORMAT
from agents.graph.planners import FunctionModel
from agents.plugins import Plugin, imports_of, is_dry_run
from store.database import Database
from store.keys import digest
from store.plans import CALL_KEY, INPUTS, PlanSlot, plans_in, set_inputs
from store.records import Generation

VARIANT = "+"  # in a fingerprint, between the code's digest and what tells apart the results of that same code


def planner_fingerprint(database: Database, code: Plugin) -> str:
    """That of the stored plans whose files are all unchanged, or else a new one. The planner is not run."""
    if code.is_object:
        return code.digest
    stored = _plans_by_fingerprint(database, code)
    for fingerprint, plans in stored.items():
        if _inputs_hold(code, plans):
            return fingerprint
    now = Inputs(Path(code.file))
    states = {name: now.state(name) for plans in stored.values() for name in _read_by(plans)}
    fingerprint = code.digest
    while fingerprint in stored:
        fingerprint = f"{code.digest}{VARIANT}{digest([fingerprint, states])[:6]}"
    return fingerprint


def record_missing_inputs(database: Database, planner: FunctionModel) -> None:
    """Release 0.1 did not record what a planner read. Its plans are tied to the files as they are now."""
    code = planner.code
    plans = [] if code.is_object else _plans_by_fingerprint(database, code).get(planner.fingerprint, [])
    if unrecorded := [plan for plan in plans if INPUTS not in plan.details]:
        inputs = _guessed_inputs(code)
        inputs.written |= code.inputs.written
        read = {name: state for name, state in (inputs.read | code.inputs.read).items() if name not in inputs.written}
        with database.write() as connection:
            set_inputs(connection, unrecorded, read)


def order_fingerprint(code: Plugin) -> str:
    """An order's digest, with the files that it reads when it is loaded and tried once."""
    if code.is_object:
        return f"{code.digest}{VARIANT}{code.command}"
    if is_dry_run():
        return code.digest
    import torch

    function = code.load()
    inputs = code.inputs
    with watching(inputs), suppress(Exception, SystemExit):  # it may need the real vocabulary
        function(torch.zeros(4, 256))
    for path in named_files([Path(code.file)]):
        inputs.note(path)
    imports = imports_of(Path(code.file), code.source or "").values()
    read = {
        name + state if name.startswith(VARIABLE) else state
        for name, state in inputs.read.items()
        if name not in inputs.written and inputs.path(name) not in imports
        if not (name.startswith(VARIABLE) and state == MISSING)
    }
    return f"{code.digest}{VARIANT}{digest(sorted(read))[:6]}" if read else code.digest


def edited_code(exported: Mapping[str, Any], repeated: Mapping[str, Any], plugins: Iterable[Plugin]) -> list[str]:
    """The names of the code that a repeated run has in another version than its export."""
    then = _digests(exported)
    now = _digests(repeated)
    return [
        code.name
        for code in plugins
        if code.name in then and code.name in now and then[code.name] not in (code.digest, code.file_digest)
    ]


def _digests(condition: Mapping[str, Any]) -> dict[str, str]:
    """The digest of each piece of code that a condition names."""
    parts = [condition.get(field) or {} for field in ("planner_model", "corruption_model", "graph_settings")]
    named = {str(part.get("kind") or part.get("model")): str(part.get("fingerprint")) for part in parts}
    order, _, fingerprint = str(condition.get("order")).rpartition("@")
    return {name: text.partition(VARIANT)[0] for name, text in {**named, order: fingerprint}.items()}


def _plans_by_fingerprint(database: Database, code: Plugin) -> dict[str, list[Generation]]:
    """The stored plans that this very code wrote."""
    found: dict[str, list[Generation]] = {}
    with database.read() as connection:
        for plan in plans_in(connection, PlanSlot(code.name, OWN_FORMAT, 0)):
            fingerprint = str(plan.model.get("fingerprint"))
            if fingerprint.partition(VARIANT)[0] in (code.digest, code.file_digest):
                found.setdefault(fingerprint, []).append(plan)
    return found


def _read_by(plans: Sequence[Generation]) -> dict[str, set[str]]:
    """What each file held when these plans were written. The files that the planner writes are left out."""
    states: dict[str, set[Any]] = {}
    for plan in plans:
        for name, state in plan.details.get(INPUTS, {}).items():
            states.setdefault(name, set()).add(state)
    return {name: held for name, held in states.items() if None not in held}


def _inputs_hold(code: Plugin, plans: Sequence[Generation]) -> bool:
    now = Inputs(Path(code.file))
    imported = all(CALL_KEY in plan.details for plan in plans)
    for name, held in _read_by(plans).items():
        left_behind = imported and now.state(name) == MISSING  # on the machine that wrote the plans
        if held != {now.state(name)} and not left_behind:
            return False
    unrecorded = [plan.created_at for plan in plans if INPUTS not in plan.details and CALL_KEY not in plan.details]
    if not unrecorded:
        return True
    # All that is known of such plans is their time. If the planner's own file is newer too, its folder is a copy.
    written = datetime.fromisoformat(min(unrecorded)).timestamp() + 1
    guessed = _guessed_inputs(code)
    edited = any(guessed.path(name).stat().st_mtime > written for name in guessed.read)
    return not edited or guessed.file.stat().st_mtime > written


def _guessed_inputs(code: Plugin) -> Inputs:
    inputs = Inputs(Path(code.file))
    imports = imports_of(inputs.file, code.source or "").values()
    for path in (*imports, *named_files([inputs.file, *imports])):
        inputs.note(path)
    return inputs
