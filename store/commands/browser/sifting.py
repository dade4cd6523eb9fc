"""The keys that filter and label a run's traces, which work alike in the list and on one problem."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, get_args

from textual.binding import BindingType

from store.commands.browser.frame import Ask, Menu, View, key
from store.commands.browser.listing import Listing
from store.commands.output import plain, visible
from store.errors import InputError
from store.filters import Change, Result
from store.findings import class_name, meant_class
from store.records import UNCLASSIFIED
from store.trace import Trace

CLASS_KEYS = "123456789"
# Choosing a result also ends a choice of class or reason, which only a failure could pass.
_ANY_RESULT: dict[str, Any] = {"results": (), "changes": (), "error_class": None, "reason": None}


class SiftingView(View):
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
        said = [listing.description, f"{grader} grader" * (grader != "default"), listing.place]
        return f"Run {listing.run.id}: {listing.run.name}", " · ".join(filter(None, said))

    @property
    def nothing(self) -> str:
        return "No trace matches. Press f and then a for all." if self.listing.description else "The run has no traces."

    def subject(self) -> Trace:
        """The trace that a label goes to."""
        if not (pair := self.listing.current):
            raise InputError(self.nothing)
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
        await self.app.push_screen(Ask(self, question, search, self.listing.wanted.search or ""))

    def action_sort(self) -> None:
        following = {None: "confidence", "confidence": "-confidence", "-confidence": None}
        self.listing.change(sort=following[self.listing.wanted.sort])
        self.listing.at = 0

    async def action_against(self) -> None:
        question = "Set it against: a run's id or name, a planner, or filters. Empty: no run."
        await self.app.push_screen(Ask(self, question, self.listing.set_against))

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
        await self.app.push_screen(Ask(self, question, label, visible("".join(own))))

    def _label(self, trace: Trace, error_class: str | None, note: str | None = None) -> None:
        self.message = plain(self.listing.label(trace, error_class, note), "green")
