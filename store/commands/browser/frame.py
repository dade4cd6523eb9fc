"""What the browser's screens share: a title, a body, a foot with the keys, a text prompt and a menu."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from string import ascii_lowercase, digits
from typing import ClassVar

from rich.columns import Columns
from rich.console import Group, RenderableType
from rich.style import Style
from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.geometry import Size
from textual.screen import ModalScreen, Screen
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widgets import Input

from store.commands.browser.listing import Cursor
from store.commands.output import console, plain
from store.commands.views import MATCH
from store.errors import InputError, StoreError

Choices = Mapping[str, tuple[str, Callable[[], object]]]  # by key: what it says, and what it does

_RICH = console()


def key(keys: str, action: str, shown: str = "", does: str = "") -> Binding:
    """A key binding, which the help lists if `does` is given. Priority makes keys typed together act in order."""
    return Binding(keys, action, does, key_display=shown, priority=True)


def hints(*phrases: str, separator: str = "  ") -> Text:
    """One line from phrases such as "q quit", with the first word of each shown as a key."""
    parts = []
    for phrase in phrases:
        name, _, meaning = phrase.partition(" ")
        parts.append(plain("") + plain(name, "bold cyan") + plain(f" {meaning}"))
    return plain(separator).join(parts)


class Sheet(ScrollView, can_focus=False):
    """Lines that our own console has laid out. No user's text reaches Textual, which would read markup in it."""

    def __init__(self, *, classes: str | None = None) -> None:
        super().__init__(classes=classes)
        self.lines: list[Strip] = []

    @property
    def width(self) -> int:
        return max(self.app.size.width - 1, 20)  # the last column is the scroll bar's

    def show(self, content: RenderableType) -> None:
        width = self.width
        lines = [Strip(line) for line in _RICH.render_lines(content, _RICH.options.update(width=width), style=Style())]
        if lines != self.lines:
            self.lines, self.virtual_size = lines, Size(width, len(lines))
            self.refresh()

    def render_line(self, y: int) -> Strip:
        at = y + self.scroll_offset.y
        line = self.lines[at] if at < len(self.lines) else Strip([])
        return line.adjust_cell_length(self.size.width).apply_style(self.rich_style)

    def go_to(self, line: float) -> None:
        """Scroll as near to a line as the text allows."""
        self.scroll_y = max(min(line, len(self.lines) - self.size.height), 0)

    def matches(self) -> list[int]:
        """The lines that hold a searched text."""
        colour = Style.parse(MATCH).color
        return [at for at, line in enumerate(self.lines) if any(s.style and s.style.color == colour for s in line)]


class View(Screen[None]):
    """A screen that is drawn anew from its state after every key, and whenever the database changes."""

    FOOT: ClassVar[int] = 3  # the fewest lines under the body
    HINTS: ClassVar[Sequence[str]] = ()
    BINDINGS: ClassVar[list[BindingType]] = [
        key("up,k", "move(-1)", "↑ ↓ k j", "Up and down"),
        key("down,j", "move(1)"),
        key("pageup", "page(-1)", "PgUp PgDn Home End", "By a page, and to either end"),
        key("pagedown", "page(1)"),
        key("home,g", "move(-1_000_000_000)"),
        key("end,G", "move(1_000_000_000)"),
        key("escape,backspace", "back", "Esc", "Go back"),
        key("question_mark", "help"),
        key("q,ctrl+c", "app.quit", "q", "Quit"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.head, self.body, self.foot = Sheet(), Sheet(classes="body"), Sheet()
        self.message: Text | None = None  # stands until the next key

    def compose(self) -> ComposeResult:
        yield from (self.head, self.body, self.foot)

    def heading(self) -> tuple[str, str]:
        """The left and the right of the first line."""
        raise NotImplementedError

    def content(self) -> RenderableType:
        raise NotImplementedError

    def notes(self) -> Iterable[Text]:
        """The lines above the keys."""
        return ()

    def reload(self) -> None:
        """Read again what the database may have changed."""

    def draw(self) -> None:
        left, right = self.heading()
        head = Table.grid(expand=True, padding=(0, 1))
        head.add_column(ratio=1, no_wrap=True, overflow="ellipsis")
        head.add_column(no_wrap=True, overflow="ellipsis", max_width=self.app.size.width * 2 // 3)
        head.add_row(plain(" ".join(left.split()), "bold"), plain(right, "bold cyan"))
        self.head.show(head)
        self.body.show(self.content())
        self._draw_foot()

    def _draw_foot(self) -> None:
        keys = hints(*self.HINTS, "? help")
        keys.no_wrap = True
        self.foot.show(Group(*([self.message] if self.message else self.notes()), keys))

    @contextmanager
    def acting(self) -> Iterator[None]:
        """Run a block and then draw. If either raises one of our errors, show it as a message instead."""
        try:
            yield
            self.draw()
        except (InputError, StoreError) as error:
            self.message = plain(error, "yellow")
            self._draw_foot()

    def redraw(self) -> None:
        """Draw, and show an error as a message."""
        with self.acting():
            pass

    def on_resize(self) -> None:
        self.redraw()

    @property
    def rows(self) -> int:
        """The height of the body."""
        return max(self.app.size.height - 1 - self.FOOT, 3)

    def action_move(self, by: int) -> None:
        self.body.go_to(self.body.scroll_y + by)

    def action_page(self, by: int) -> None:
        self.action_move(by * (self.rows - 2))

    def action_back(self) -> None:
        if len(self.app.screen_stack) > 2:  # under the first screen lies Textual's own
            self.app.pop_screen()

    async def action_help(self) -> None:
        grid = Table.grid(padding=(0, 2))
        classes = type(self).__mro__
        for kind in classes[: classes.index(View) + 1]:  # ours, without Textual's own
            for binding in vars(kind).get("BINDINGS", ()):
                if binding.description:
                    grid.add_row(plain(binding.key_display, "bold cyan"), plain(binding.description))
        await self.app.push_screen(Help(grid))


class Help(View):
    FOOT = 1
    HINTS = ("Esc back",)

    def __init__(self, keys: RenderableType) -> None:
        super().__init__()
        self._keys = keys

    def heading(self) -> tuple[str, str]:
        return "Keys", ""

    def content(self) -> RenderableType:
        return self._keys

    async def action_help(self) -> None:
        self.action_back()


class ListView(View):
    """A table with a cursor. Only the page that holds the cursor is read from the database."""

    cursor: Cursor

    def page(self, start: int, count: int) -> RenderableType:
        """A table of these rows, or a sentence if there are none."""
        raise NotImplementedError

    def content(self) -> RenderableType:
        count = self.rows - 2  # the header takes two lines
        row = self.cursor.at % count
        made = self.page(self.cursor.at - row, count)
        if isinstance(made, Table) and row < len(made.rows):
            made.rows[row].style = "reverse"
        return made

    def action_move(self, by: int) -> None:
        self.cursor.move(by)


class TextPrompt(ModalScreen[None]):
    """A question at the foot of a view, answered with a line of text."""

    BINDINGS: ClassVar[list[BindingType]] = [key("escape,ctrl+c", "app.pop_screen")]

    def __init__(self, view: View, question: str, then: Callable[[str], object], value: str = "") -> None:
        super().__init__()
        self._view, self._then, self._question = view, then, question
        self._sheet, self._input = Sheet(), Input(value)

    def compose(self) -> ComposeResult:
        yield Vertical(self._sheet, self._input)

    def on_mount(self) -> None:
        self._sheet.show(plain(self._question, "bold"))
        self.set_focus(self._input)

    def on_input_submitted(self) -> None:
        if self.app.screen is self:
            self.app.pop_screen()
            with self._view.acting():
                self._then(self._input.value.strip())


class Menu(ModalScreen[None]):
    """A question at the foot of a view, answered with one key."""

    BINDINGS: ClassVar[list[BindingType]] = [
        key("escape,ctrl+c", "app.pop_screen"),
        *(key(name, f"choose('{name}')") for name in digits + ascii_lowercase),
    ]

    def __init__(self, question: str, choices: Choices) -> None:
        super().__init__()
        self._question, self._choices, self._sheet = question, choices, Sheet()

    @classmethod
    def of(cls, question: str, names: Iterable[str], then: Callable[[str], object]) -> Menu:
        """A menu of names, whose keys are the digits and then the letters."""
        keyed = zip(digits[1:] + ascii_lowercase, names, strict=False)
        return cls(question, {letter: (name, partial(then, name)) for letter, name in keyed})

    def compose(self) -> ComposeResult:
        yield Vertical(self._sheet)

    def on_mount(self) -> None:
        options = Columns([hints(f"{name} {says}") for name, (says, _) in self._choices.items()], padding=(0, 3))
        self._sheet.show(Group(plain(self._question, "bold"), options))

    def action_choose(self, name: str) -> None:
        if name in self._choices:
            self.app.pop_screen()
            self._choices[name][1]()
