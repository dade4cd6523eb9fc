"""One problem under two runs: its texts, its denoising, or the calls of its graph."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar, Literal

from rich.console import Group, RenderableType
from rich.text import Text
from textual.binding import BindingType
from textual.timer import Timer

from store.commands import canvas, views
from store.commands.browser.frame import hints, key
from store.commands.browser.listing import Listing
from store.commands.browser.sifting import CLASS_KEYS, SiftingView
from store.commands.canvas import Denoising, frame_s
from store.commands.output import plain
from store.commands.views import call_panels
from store.errors import InputError
from store.records import ERROR_CLASSES, Run
from store.trace import Trace

Mode = Literal["texts", "denoising", "calls", "prompts"]


class ProblemView(SiftingView):
    HINTS = ("n next", "p previous", "←→ denoising", "c calls", "x swap", "f filter", "Esc back")
    BINDINGS: ClassVar[list[BindingType]] = [
        key("n", "step(1)", "n p", "The next and the previous problem that pass the filter"),
        key("p", "step(-1)"),
        key("m", "match", "m", "Scroll to the next match of the search"),
        key("d", "show('denoising')", "d", "Show the denoising, or the texts again"),
        key("left", "scrub(-1)", "← →  [ ]", "Back and on through the denoising, by one step and by ten"),
        key("right", "scrub(1)"),
        key("left_square_bracket", "scrub(-10)"),
        key("right_square_bracket", "scrub(10)"),
        key("space", "play", "Space", "Play the denoising, or pause it"),
        key("c", "show('calls')", "c", "Show each call of the graph, or the texts again"),
        key("t", "show('prompts')", "t", "Show each call with its prompt"),
        key("x", "swap", "x", "Swap the sides. Labels and calls are those of the left one"),
    ]

    def __init__(self, listing: Listing) -> None:
        super().__init__(listing)
        self._mode: Mode = "texts"
        self._done: int | None = None  # the steps of the denoising that are shown; None is all of them
        self._swapped = False
        self._player: Timer | None = None
        self._drawn: object = None

    def sides(self) -> list[tuple[Trace, Run]]:
        """The problem's trace in the run and in the baseline, from left to right."""
        traces, runs = self.listing.current or (), (self.listing.run, self.listing.baseline)
        both = [(trace, run) for trace, run in zip(traces, runs, strict=False) if trace and run]
        return both[::-1] if self._swapped else both

    def subject(self) -> Trace:
        return sides[0][0] if (sides := self.sides()) else super().subject()

    def heading(self) -> tuple[str, str]:
        grader = self.listing.wanted.grader
        said = [f"{views.result_of(trace, grader)} in run {run.id}" for trace, run in self.sides()]
        run, place = super().heading()
        return f"Trace {self.subject().id}: {', '.join(said)}" if said else run, place

    def content(self) -> RenderableType:
        sides, search = self.sides(), self.listing.wanted.search
        if not sides:
            return plain(self.nothing)
        trace, run = sides[0]
        if self._mode == "denoising":
            canvases = views.side_by_side([run for _, run in sides], [self._canvas(each) for each, _ in sides])
            return Group(canvases, views.problem_panel(trace, search))
        if self._mode != "texts":
            return Group(*call_panels(trace, search, prompts=self._mode == "prompts"))
        if len(sides) == 1:
            return views.trace_view(trace, run, search)
        return Group(views.pair_view(trace, run, *sides[1], search), *views.differences_line(run, sides[1][1]))

    def notes(self) -> Iterator[Text]:
        sides, baseline = self.sides(), self.listing.baseline
        if baseline and len(sides) == 1:
            yield plain(f"Run {baseline.id} has no trace of this problem.", "dim")
        if self._mode == "denoising":
            yield canvas.legend() + plain("  ") + hints("Space play")
        elif sides and sides[0][0].correct is False:
            named = [f"{name} {each}" for name, each in zip(CLASS_KEYS, self.listing.classes, strict=False)]
            yield hints(*named[: len(ERROR_CLASSES)], separator=" ")
            yield hints(*named[len(ERROR_CLASSES) :], "l another class, or a note", "0 take back")

    def draw(self) -> None:
        """Another text starts at its top, or at the first match of the search."""
        super().draw()
        shown = (self._mode, self.listing.wanted.search, self.listing.ids[self.listing.at : self.listing.at + 1])
        if shown != self._drawn:
            self._drawn = shown
            first = next(iter(self.body.matches()), 0)
            self.body.go_to(0)
            if first >= self.rows:
                self.call_after_refresh(self.body.go_to, first - self.rows // 2)

    def action_step(self, by: int) -> None:
        if not self.listing.move(by):
            self.message = plain(f"This is the {'last' if by > 0 else 'first'} one.", "yellow")

    def action_match(self) -> None:
        if not (lines := self.body.matches()):
            raise InputError("No match is on this page. Press / to search.")
        below = self.body.scroll_y + self.body.size.height
        self.body.go_to(next((line for line in lines if line >= below), lines[0]) - 1)

    def action_show(self, mode: Mode) -> None:
        self._pause()
        self._mode = "texts" if mode == self._mode else mode

    def action_back(self) -> None:
        if self._mode == "texts":
            super().action_back()
        else:
            self.action_show("texts")

    def action_swap(self) -> None:
        if not self.listing.baseline:
            raise InputError("There is no other side. Press a to choose a run to set beside this one.")
        self._swapped = not self._swapped

    def action_scrub(self, by: int) -> None:
        self._pause()
        if self._mode != "denoising":
            self._mode, self._done = "denoising", 0 if by > 0 else None
        self._advance(by)

    def action_play(self) -> None:
        if self._player:
            self._pause()
        elif steps := self._steps():
            self._mode, self._done = "denoising", self._done or 0
            self._player = self.set_interval(frame_s(steps), self._play_on)
        else:
            self._mode = "denoising"

    def _play_on(self) -> None:
        with self.acting():
            self._advance(1)
            if self._done is None:
                self._pause()

    def _pause(self) -> None:
        if self._player:
            self._player.stop()
        self._player = None

    def _steps(self) -> int:
        return max((Denoising(trace).steps for trace, _ in self.sides()), default=0)

    def _advance(self, by: int) -> None:
        steps = self._steps()
        done = max((steps if self._done is None else min(self._done, steps)) + by, 0)
        self._done = done if done < steps else None

    def _canvas(self, trace: Trace) -> RenderableType:
        denoising = Denoising(trace)
        if not denoising.steps:
            return plain("No denoising is stored: only a diffusion model run by thinkfirst records one.", "dim")
        done = self._steps() if self._done is None else self._done
        written = plain(", ").join(canvas.named(piece, sure) for piece, sure in denoising.written_by(done))
        return Group(denoising.after(done, mark_newest=True), plain("Wrote " * bool(written)) + written)
