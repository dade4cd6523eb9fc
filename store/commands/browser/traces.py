"""The browser's screens for one run: the list of its traces, and one problem."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar, Literal, get_args

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text
from textual.binding import BindingType
from textual.timer import Timer

from store.commands import canvas, views
from store.commands.browser.frame import ListView, Menu, TextPrompt, View, hints, key
from store.commands.browser.listing import Listing
from store.commands.canvas import Denoising, frame_s
from store.commands.output import plain, visible
from store.errors import InputError
from store.filters import Change, Result
from store.findings import class_name, meant_class
from store.records import ERROR_CLASSES, UNCLASSIFIED, Run
from store.trace import Trace

CLASS_KEYS = "123456789"
# Choosing a result also ends a choice of class or reason, which only a failure could pass.
_ANY_RESULT: dict[str, Any] = {"results": (), "changes": (), "error_class": None, "reason": None}

_WIDE = 110  # columns that have room for every part of a trace's line

Mode = Literal["texts", "denoising", "calls", "prompts"]


class TraceKeysView(View):
    """The keys that filter and label a run's traces. They work alike in the list and on one problem."""

    BINDINGS: ClassVar[list[BindingType]] = [
        key("f", "filter", "f", "Filter: by result, by what was fixed or broken, by class, reason or leak"),
        key("slash", "search", "/", "Search the problems, plans and solutions"),
        key("s", "sort", "s", "Sort: least sure first, surest first, the data's order"),
        key("a", "against", "a", "Choose the run to set beside this one"),
        key("1", "label(0)", "1 to 9", "Label a failure: the paper's five classes, then your own"),
        *(key(name, f"label({at})") for at, name in enumerate(CLASS_KEYS) if at),
        key("l", "type_label", "l", "Label it with a class that you type, and a note"),
        key("0", "remove_label", "0", "Take your label back"),
    ]

    def __init__(self, listing: Listing) -> None:
        super().__init__()
        self.listing = listing

    def heading(self) -> tuple[str, str]:
        listing = self.listing
        grader = listing.wanted.grader
        said = [listing.description, "" if grader == "default" else f"{grader} grader", listing.place]
        return f"Run {listing.run.id}: {listing.run.name}", " · ".join(filter(None, said))

    @property
    def empty_message(self) -> str:
        return "No trace matches. Press f and then a for all." if self.listing.description else "The run has no traces."

    def subject(self) -> Trace:
        """The trace that a label goes to."""
        if not (pair := self.listing.current):
            raise InputError(self.empty_message)
        return pair[0]

    async def action_filter(self) -> None:
        def setting(**fields: Any) -> Callable[[], None]:
            return partial(self.listing.change, **fields)

        def pick(field: str, names: list[str]) -> None:
            if not names:
                raise InputError("No failure of this run has a reason.")
            self.app.push_screen(Menu.of("Which one?", names, lambda name: self.listing.change(**{field: name})))

        results = {name[0]: (name, setting(**_ANY_RESULT | {"results": (name,)})) for name in get_args(Result)}
        changes = {name[0]: (name, setting(**_ANY_RESULT | {"changes": (name,)})) for name in get_args(Change)}
        others = {
            "d": ("fixed or broken", setting(**_ANY_RESULT | {"changes": get_args(Change)})),
            "c": ("of a class", lambda: pick("error_class", [*self.listing.classes, UNCLASSIFIED])),
            "y": ("for a reason", lambda: pick("reason", self.listing.reasons())),
            "l": ("with a leak", setting(leak="true")),
            "a": ("all", setting(**_ANY_RESULT, leak=None, search=None)),
        }
        await self.app.push_screen(Menu("Keep the traces that are:", {**results, **changes, **others}))

    async def action_search(self) -> None:
        def search(typed: str) -> None:
            self.listing.change(search=typed or None)

        question = "Search the problems, plans and solutions. Empty: end the search."
        await self.app.push_screen(TextPrompt(self, question, search, self.listing.wanted.search or ""))

    def action_sort(self) -> None:
        following = {None: "confidence", "confidence": "-confidence", "-confidence": None}
        self.listing.change(sort=following[self.listing.wanted.sort])
        self.listing.at = 0

    async def action_against(self) -> None:
        question = "Set it against: a run's id or name, a planner, or filters. Empty: no run."
        await self.app.push_screen(TextPrompt(self, question, self.listing.set_against))

    def action_label(self, at: int) -> None:
        if at >= len(self.listing.classes):
            raise InputError(f"No class has the key {CLASS_KEYS[at]} yet. Press l to name one of your own.")
        self._label(self.subject(), self.listing.classes[at])

    def action_remove_label(self) -> None:
        self._label(self.subject(), None)

    async def action_type_label(self) -> None:
        trace = self.subject()  # the list may move under the question

        def label(typed: str) -> None:
            name, _, note = (part.strip() for part in typed.partition(":"))
            if meant := meant_class(name, self.listing.classes):
                question = f"Did you mean {meant}, or is {class_name(name)} a new class?"
                then = partial(self._label, trace, note=note)
                self.app.push_screen(Menu.of(question, [meant, class_name(name)], then))
            elif typed:
                self._label(trace, name, note)

        own = [f"{each.error_class}: {each.evidence}" for each in trace.labels if each.source == "user"]
        question = f"Label trace {trace.id} with CLASS, or CLASS: NOTE. Known: {', '.join(self.listing.classes)}."
        await self.app.push_screen(TextPrompt(self, question, label, visible("".join(own))))

    def _label(self, trace: Trace, error_class: str | None, note: str | None = None) -> None:
        self.message = plain(self.listing.label(trace, error_class, note), "green")


class TracesView(TraceKeysView, ListView):
    """The list of one run's traces."""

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
            return plain(self.empty_message)
        beside = {trace.id: other for trace, other in pairs if self.listing.baseline}
        hidden = []
        if self.app.size.width < _WIDE:
            hidden = ["reason"] if wanted.sort else ["reason", "conf."]
        return views.trace_table(
            [trace for trace, _ in pairs], wanted.grader, beside, without=hidden, search=wanted.search
        )

    def notes(self) -> Iterator[Text]:
        if baseline := self.listing.baseline:
            yield plain(f"Against run {baseline.id}: {baseline.name}", "dim")
            yield from views.differences_line(self.listing.run, baseline)
        else:
            yield plain(self.listing.refusal or "Set against no other run. Press a to choose one.", "dim")

    async def action_open(self) -> None:
        if self.listing.ids:
            await self.app.push_screen(ProblemView(self.listing))


class ProblemView(TraceKeysView):
    """One problem under two runs: its texts, its denoising, or the calls of its graph."""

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
            return plain(self.empty_message)
        trace, run = sides[0]
        if self._mode == "denoising":
            canvases = views.side_by_side([run for _, run in sides], [self._canvas(each) for each, _ in sides])
            return Group(canvases, views.problem_panel(trace, search))
        if self._mode != "texts":
            return Group(*views.call_panels(trace, search, prompts=self._mode == "prompts"))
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
            self._mode = "denoising"
            self._done = 0 if by > 0 else None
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
        shown = steps if self._done is None else min(self._done, steps)
        done = max(shown + by, 0)
        self._done = done if done < steps else None

    def _canvas(self, trace: Trace) -> RenderableType:
        denoising = Denoising(trace)
        if not denoising.pieces:
            return plain("No denoising is stored: only a diffusion model run by thinkfirst records one.", "dim")
        done = self._steps() if self._done is None else self._done
        written = plain(", ").join(canvas.quoted_token(piece, sure) for piece, sure in denoising.written_by(done))
        if written:
            written = plain("Wrote ") + written
        return Group(denoising.after(done, mark_newest=True), written)
