"""The user's own labels on failures."""

import difflib
from collections.abc import Sequence

import sqlalchemy as sa

from store.errors import InputError
from store.findings import is_class_name
from store.records import UNCLASSIFIED, Label
from store.trace import Trace, get_trace, remove_user_label
from store.writing import add_label


def class_name(typed: str) -> str:
    return "-".join(typed.lower().replace("_", " ").split())


def meant_class(typed: str, known: Sequence[str]) -> str | None:
    """The known class that a new name is so close to that it looks like a slip of the keys."""
    name = class_name(typed)
    return None if name in known else next(iter(difflib.get_close_matches(name, known, n=1, cutoff=0.8)), None)


def give_label(connection: sa.Connection, trace_id: int, typed: str, note: str | None = "") -> Trace:
    """Label a wrong answer, and give the trace as it is now. A note of None keeps the user's earlier one."""
    trace, name = get_trace(connection, trace_id), class_name(typed)
    if all(verdict.correct for verdict in trace.verdicts.values()):
        state = {"ok": "is right", "error": "is an error, which is not scored", "ungraded": "is not graded"}
        raise InputError(f"Trace {trace_id} {state[trace.status]}. Only a wrong answer takes a label.")
    if name == UNCLASSIFIED or not is_class_name(name):
        raise InputError(f"{typed[:60]!r} cannot be a class. Name the fault in a few words, such as misread-units.")
    if note is None:
        note = next((label.evidence for label in trace.labels if label.source == "user"), "")
    add_label(connection, trace_id, Label("user", name, note))
    return get_trace(connection, trace_id)


def take_label_back(connection: sa.Connection, trace_id: int) -> Trace:
    """Remove the user's label, and give the trace as it is now."""
    removed, trace = remove_user_label(connection, trace_id), get_trace(connection, trace_id)
    if not removed:
        raise InputError(f"Trace {trace_id} has no label of yours to remove.")
    return trace


def standing(trace: Trace) -> str:
    """Which label counts for a trace, as a sentence."""
    counts = f"{trace.labels[0].error_class} ({trace.labels[0].source})" if trace.labels else UNCLASSIFIED
    return f"Trace {trace.id} is now {counts}."
