"""The two lists: the runs, and one run's traces."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import ClassVar

from rich.segment import Segments
from rich.table import Table
from rich.text import Text
from textual.binding import BindingType

from store.commands.browser.frame import Ask, ListView, key
from store.commands.browser.listing import Cursor, Listing
from store.commands.browser.problem import ProblemView
from store.commands.browser.sifting import SiftingView
from store.commands.output import plain
from store.commands.run_table import RunTable
from store.commands.trace_table import trace_table
from store.commands.views import differences_line
from store.database import Database
from store.errors import InputError
from store.queries import list_runs, summarize
from store.records import Run, RunSummary
from store.selection import select_runs

_WIDE = 110  # columns that have room for every part of a trace's line


class RunsView(ListView):
    FOOT = 6
    HINTS = ("Enter open", "/ find", "q quit")
    BINDINGS: ClassVar[list[BindingType]] = [
        key("enter", "open", "Enter", "List the run's traces"),
        key("slash", "find", "/", "Keep the runs with some text in their name, or with key=value filters"),
    ]

    def __init__(
        self, database: Database, choose: Callable[[Sequence[Run]], list[Run]], against: str | None, grader: str
    ) -> None:
        super().__init__()
        self.cursor = Cursor()
        self._database, self._choose, self._against, self._grader = database, choose, against, grader
        self._typed = ""
        self.reload()

    def reload(self) -> None:
        with self._database.read() as connection:
            stored = list_runs(connection)
        self._chosen: list[Run] = []
        with suppress(InputError):  # those that --run named have been deleted or renamed
            self._chosen = self._choose(stored)
        self._runs = {run.id: run for run in self._chosen}
        self._table = RunTable(self._chosen)
        self._summaries: dict[int, RunSummary] = {}
        found: list[Run] = []
        with suppress(InputError):
            found = self._found(self._typed)
        self.cursor.refill([run.id for run in found], self.cursor.at)

    def heading(self) -> tuple[str, str]:
        said = [f'"{self._typed}"'] * bool(self._typed) + [f"{self._grader} grader", self.cursor.place]
        return f"Runs in {self._database.path}", " · ".join(said)

    def page(self, start: int, count: int) -> Segments | Text:
        summaries = [self._summary(run_id) for run_id in self.cursor.ids[start : start + count]]
        return self._table.of(summaries, self.body.width, brief=True) if summaries else plain("No run matches.")

    def notes(self) -> Iterator[Text]:
        if self.cursor.ids:
            yield from self._table.lines(self._summary(self.cursor.ids[self.cursor.at]))

    async def action_open(self) -> None:
        if self.cursor.ids:
            run = self._runs[self.cursor.ids[self.cursor.at]]
            await self.app.push_screen(TracesView(Listing(self._database, run, self._against, self._grader)))

    async def action_find(self) -> None:
        def find(typed: str) -> None:
            self.cursor.refill([run.id for run in self._found(typed)])
            self._typed = typed

        question = "Find runs: a part of the name, an id, or filters such as budget=50. Empty: all."
        await self.app.push_screen(Ask(self, question, find, self._typed))

    def _found(self, typed: str) -> list[Run]:
        if "=" in typed:
            return select_runs(self._chosen, typed)
        return [run for run in self._chosen if typed == str(run.id) or typed.casefold() in run.name.casefold()]

    def _summary(self, run_id: int) -> RunSummary:
        if run_id not in self._summaries:
            with self._database.read() as connection:
                self._summaries[run_id] = summarize(connection, self._runs[run_id], self._grader)
        return self._summaries[run_id]


class TracesView(SiftingView, ListView):
    FOOT = 4
    HINTS = ("Enter read", "f filter", "/ search", "s sort", "a against", "l label", "Esc back")
    BINDINGS: ClassVar[list[BindingType]] = [key("enter", "open", "Enter", "Read the problem under both runs")]

    def __init__(self, listing: Listing) -> None:
        super().__init__(listing)
        self.cursor = listing

    def reload(self) -> None:
        self.listing.reload()

    def page(self, start: int, count: int) -> Table | Text:
        wanted = self.listing.wanted
        if not (pairs := self.listing.pairs(start, count)):
            return plain(self.nothing)
        beside = {trace.id: other for trace, other in pairs if self.listing.baseline}
        crowded = ("reason", *(() if wanted.sort else ("conf.",))) if self.app.size.width < _WIDE else ()
        return trace_table([trace for trace, _ in pairs], wanted.grader, beside, without=crowded, search=wanted.search)

    def notes(self) -> Iterator[Text]:
        if baseline := self.listing.baseline:
            yield plain(f"Against run {baseline.id}: {baseline.name}", "dim")
            yield from differences_line(self.listing.run, baseline)
        else:
            yield plain(self.listing.refusal or "Set against no other run. Press a to choose one.", "dim")

    async def action_open(self) -> None:
        if self.listing.ids:
            await self.app.push_screen(ProblemView(self.listing))
