"""The browser's application, and its first screen, which lists the runs."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, ClassVar

from rich.segment import Segments
from rich.text import Text
from textual.app import App
from textual.binding import BindingType

from store.commands.browser.frame import ListView, TextPrompt, View, key
from store.commands.browser.listing import Cursor, Listing
from store.commands.browser.traces import TracesView
from store.commands.output import plain
from store.commands.run_table import RunTable
from store.database import Database
from store.errors import InputError
from store.queries import list_runs, summarize
from store.records import Run, RunSummary
from store.selection import select_runs

FOLLOW_S = 1.0
_REST = 5  # wait this many times as long as the last reload took, so that a huge run leaves time for the keys


class Browser(App[None]):
    """The application behind ``browse``. `choose` picks the runs to list, and `first` is a run to open at once."""

    ENABLE_COMMAND_PALETTE = False
    # The terminal's own colours, as in the other commands, so that it reads well on any background.
    CSS = """
    Screen, Sheet, Vertical, Input, Input:focus { background: ansi_default; color: ansi_default; }
    Sheet { height: auto; overflow: hidden hidden; }
    Sheet.body {
        height: 1fr; overflow: hidden auto; scrollbar-size-vertical: 1;
        scrollbar-color: ansi_cyan; scrollbar-background: ansi_default;
    }
    TextPrompt, Menu, TextPrompt:ansi, Menu:ansi { background: transparent; align-vertical: bottom; }
    Vertical { height: auto; min-height: 4; border-top: solid ansi_cyan; }
    Input, Input:focus { height: 1; border: none; padding: 0; }
    """

    def __init__(
        self,
        database: Database,
        choose: Callable[[Sequence[Run]], list[Run]] = list,
        against: str | None = None,
        grader: str = "default",
        first: Run | None = None,
    ) -> None:
        super().__init__(ansi_color=True)
        self._database, self._version = database, database.version()
        self._choose, self._against, self._grader = choose, against, grader
        self._first = first

    async def on_mount(self) -> None:
        runs = RunsView(self._database, self._choose, self._against, self._grader)
        await self.push_screen(runs)
        if self._first:
            await runs.action_open()
        self.set_timer(FOLLOW_S, self._follow)

    @property
    def views(self) -> list[View]:
        return [screen for screen in self.screen_stack if isinstance(screen, View)]

    async def run_action(self, *arguments: Any, **options: Any) -> bool:
        """Whatever a key does, the view that is on top afterwards shows the outcome."""
        if not self.views:
            return await super().run_action(*arguments, **options)
        view, handled = self.views[-1], True
        view.message = None
        with view.acting():
            handled = await super().run_action(*arguments, **options)
        if self.views and self.views[-1] is not view:
            self.views[-1].redraw()
        return handled

    def _follow(self) -> None:
        """Show what other commands have written since the last look."""
        if not self.views:  # the application is closing
            return
        started = time.monotonic()
        with self.views[-1].acting():
            if (version := self._database.version()) != self._version:
                self._version = version
                for view in self.views:
                    view.reload()
        self.set_timer(max(FOLLOW_S, _REST * (time.monotonic() - started)), self._follow)


class RunsView(ListView):
    """The list of runs."""

    FOOT = 6
    HINTS = ("Enter open", "f filter traces", "/ find", "q quit")
    BINDINGS: ClassVar[list[BindingType]] = [
        key("enter", "open", "Enter", "List the run's traces"),
        key("f", "filter", "f", "List the run's traces, and filter them"),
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
        said = [f"{self._grader} grader", self.cursor.place]
        if self._typed:
            said.insert(0, f'"{self._typed}"')
        return f"Runs in {self._database.path}", " · ".join(said)

    def page(self, start: int, count: int) -> Segments | Text:
        summaries = [self._summary(run_id) for run_id in self.cursor.ids[start : start + count]]
        return self._table.render(summaries, self.body.width, brief=True) if summaries else plain("No run matches.")

    def notes(self) -> Iterator[Text]:
        if self.cursor.ids:
            yield from self._table.lines(self._summary(self.cursor.ids[self.cursor.at]))

    async def action_open(self) -> None:
        if self.cursor.ids:
            run = self._runs[self.cursor.ids[self.cursor.at]]
            await self.app.push_screen(TracesView(Listing(self._database, run, self._against, self._grader)))

    async def action_filter(self) -> None:
        await self.action_open()
        if isinstance(opened := self.app.screen, TracesView):
            await opened.action_filter()

    async def action_find(self) -> None:
        def find(typed: str) -> None:
            self.cursor.refill([run.id for run in self._found(typed)])
            self._typed = typed

        question = "Find runs: a part of the name, an id, or filters such as budget=50. Empty: all."
        await self.app.push_screen(TextPrompt(self, question, find, self._typed))

    def _found(self, typed: str) -> list[Run]:
        if "=" in typed:
            return select_runs(self._chosen, typed)
        return [run for run in self._chosen if typed == str(run.id) or typed.casefold() in run.name.casefold()]

    def _summary(self, run_id: int) -> RunSummary:
        if run_id not in self._summaries:
            with self._database.read() as connection:
                self._summaries[run_id] = summarize(connection, self._runs[run_id], self._grader)
        return self._summaries[run_id]
