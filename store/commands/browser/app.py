"""The browser's application: its first screen, its look, and the watch on the database."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

from textual.app import App

from store.commands.browser.frame import View
from store.commands.browser.lists import RunsView
from store.database import Database
from store.records import Run

FOLLOW_S = 1.0
_REST = 5  # times as long as the last reload took, so that following a huge run leaves time for the keys


class Browser(App[None]):
    """``choose`` picks the runs to list from those stored. ``first`` is one to open at once."""

    ENABLE_COMMAND_PALETTE = False
    # The terminal's own colours, as in the other commands, so that it reads well on any background.
    CSS = """
    Screen, Sheet, Vertical, Input, Input:focus { background: ansi_default; color: ansi_default; }
    Sheet { height: auto; overflow: hidden hidden; }
    Sheet.body {
        height: 1fr; overflow: hidden auto; scrollbar-size-vertical: 1;
        scrollbar-color: ansi_cyan; scrollbar-background: ansi_default;
    }
    Ask, Menu, Ask:ansi, Menu:ansi { background: transparent; align-vertical: bottom; }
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
        self._runs, self._first = (choose, against, grader), first

    async def on_mount(self) -> None:
        runs = RunsView(self._database, *self._runs)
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
            with self.views[-1].acting():
                pass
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
