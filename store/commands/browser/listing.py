"""One run's traces under a filter, and the reader's place among them. Nothing here draws."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from store.database import Database
from store.errors import InputError
from store.filters import TraceFilter, baseline_among, counterpart, matching_ids, stored_reasons
from store.housekeeping import give_label, label_sentence, take_label_back
from store.queries import check_graded_alike, error_classes, list_runs
from store.records import Run
from store.settings import OFF
from store.trace import Trace, get_traces

Pair = tuple[Trace, Trace | None]  # a trace, and that of the same problem in the baseline

_PATIENCE_S = 3.0  # for another writer, while the screen stands still


class Cursor:
    """A place in a list of ids."""

    def __init__(self) -> None:
        self.ids: list[int] = []
        self.at = 0

    def move(self, by: int) -> bool:
        """Move within the list. Returns False if the cursor was already at that end."""
        before = self.at
        self.at = max(min(self.at + by, len(self.ids) - 1), 0)
        return self.at != before

    def refill(self, ids: list[int], fallback: int = 0) -> None:
        """Stay on the same id if the new list has it."""
        current = self.ids[self.at] if self.ids else None
        self.ids = ids
        self.at = ids.index(current) if current is not None and current in ids else fallback
        self.move(0)

    @property
    def place(self) -> str:
        return f"{self.at + 1:,} of {len(self.ids):,}" if self.ids else "none"


class Listing(Cursor):
    """One run's traces that pass a filter, with a cursor.

    `against` is the selector of the baseline. None means the run with no plan, if there is one, and "" no baseline.
    """

    def __init__(self, database: Database, run: Run, against: str | None, grader: str) -> None:
        super().__init__()
        self.run, self.against = run, against
        self.baseline: Run | None = None
        self.refusal: str | None = None  # why the run has no baseline, though one was asked for
        self.wanted = TraceFilter(grader=grader)
        self.classes: list[str] = []  # a new one is added last, so that no class changes its key
        self._database = database
        self._labelled: set[int] = set()
        self._loaded: dict[int, Pair] = {}
        self.reload()

    def reload(self) -> None:
        """Read it all again. What was labelled here stays in the list until the filter is changed."""
        ids = self._find()
        if filtered_out := self._labelled.difference(ids):
            for at, trace_id in enumerate(self.ids):
                if trace_id in filtered_out:
                    ids.insert(at, trace_id)
        self.refill(ids, self.at)

    def change(self, **fields: Any) -> None:
        """Set some fields of the filter, and keep the others."""
        if fields.get("changes") and not self.baseline:
            raise InputError("That needs a run to compare with. Press a to choose one.")
        if fields.get("changes") and self.baseline:
            with self._database.read() as connection:
                check_graded_alike(connection, self.run.id, self.baseline.id, self.wanted.grader)
        self.wanted = replace(self.wanted, **fields)
        self._labelled.clear()
        self.refill(self._find())

    def set_against(self, selector: str) -> None:
        if selector:
            with self._database.read() as connection:
                other = baseline_among(list_runs(connection), self.run, selector)  # a refusal leaves all as it is
                if self.wanted.changes:
                    check_graded_alike(connection, self.run.id, other.id, self.wanted.grader)
        self.against = selector
        self.change()

    def pairs(self, start: int, count: int) -> list[Pair]:
        """Some of the listed traces, each with the baseline's trace of the same problem."""
        ids = self.ids[start : start + count]
        if any(each not in self._loaded for each in ids):
            with self._database.read() as connection:
                self._loaded = {
                    trace.id: (trace, counterpart(connection, trace, self.baseline) if self.baseline else None)
                    for trace in get_traces(connection, ids)
                }
        return [self._loaded[each] for each in ids if each in self._loaded]

    @property
    def current(self) -> Pair | None:
        return next(iter(self.pairs(self.at, 1)), None)

    def reasons(self) -> list[str]:
        with self._database.read() as connection:
            return stored_reasons(connection, [self.run])

    def label(self, trace: Trace, error_class: str | None, note: str | None = None) -> str:
        """Store the user's label, or with None remove it. Returns a sentence on which label counts now."""
        with self._database.write(_PATIENCE_S) as connection:
            if error_class is None:
                trace = take_label_back(connection, trace.id)
            else:
                trace = give_label(connection, trace.id, error_class, note)
        self._labelled.add(trace.id)
        self.reload()
        return label_sentence(trace)

    @property
    def description(self) -> str:
        """The filter, in words."""
        wanted = self.wanted
        order = {"confidence": "least sure first", "-confidence": "surest first", None: None}[wanted.sort]
        parts = [" or ".join(wanted.results + wanted.changes), wanted.error_class, wanted.reason]
        parts += [wanted.leak and "leaked", wanted.search and f'"{wanted.search}"', order]
        return ", ".join(filter(None, parts))

    def _find(self) -> list[int]:
        """Read the run, its baseline and the classes again, and return the ids that pass the filter."""
        self._loaded = {}
        with self._database.read() as connection:
            stored = list_runs(connection)
            self.classes = list(dict.fromkeys([*self.classes, *error_classes(connection)]))
            same = [run for run in stored if (run.id, run.created_at) == (self.run.id, self.run.created_at)]
            if not same:  # it was deleted, and its id may be another's by now
                self._labelled.clear()
                return []
            (self.run,) = same
            self.baseline = self._baseline(stored)
            if self.baseline:
                self.wanted = replace(self.wanted, baselines={self.run.id: self.baseline})
            else:
                self.wanted = replace(self.wanted, baselines={}, changes=())
            return list(matching_ids(connection, [self.run], self.wanted))

    def _baseline(self, stored: list[Run]) -> Run | None:
        self.refusal = None
        if self.against:
            try:
                return baseline_among(stored, self.run, self.against)
            except InputError as error:
                self.refusal = str(error)
        elif self.against is None and not self.run.condition.bare:
            with suppress(InputError):
                return baseline_among([run for run in stored if run.benchmark == self.run.benchmark], self.run, OFF)
        return None
