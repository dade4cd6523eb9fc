import asyncio
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from store.commands.browser.app import Browser
from store.commands.canvas import MASK
from store.commands.views import matches
from store.database import Database
from store.generations import add_generation
from store.keys import digest
from store.records import Generation, Label, NewTrace
from tests.support.commands import thinkfirst
from tests.support.lab import sql
from tests.support.stores import problems, store_run, verdict

DB = "thinkfirst.db"
LABELS = "SELECT trace_id, error_class, evidence FROM label ORDER BY 1"


class Reader:
    """Someone at a terminal of 80 columns."""

    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    async def press(self, *keys):
        await self.pilot.press(*keys)
        return self.screen

    async def answer(self, key, text):
        await self.pilot.press(key)
        self.app.screen.query_one("Input").value = text
        return await self.press("enter")

    @property
    def lines(self):
        view = self.app.views[-1]
        sheets = (view.head, view.body, view.foot)
        return [sheet.render_line(y) for sheet in sheets for y in range(sheet.size.height)]

    @property
    def screen(self):
        return "\n".join(line.text.rstrip() for line in self.lines)

    def coloured(self, colour):
        styled = (part for line in self.lines for part in line if part.style and part.style.color)
        return [part.text for part in styled if part.style.color.name == colour]


@pytest.fixture
def browse(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)

    def run(script, **options):
        async def read():
            with Database.open(DB) as database:
                async with Browser(database, **options).run_test(size=(80, 24)) as pilot:
                    await pilot.pause()
                    await script(Reader(pilot))

        asyncio.run(read())

    return run


def call(text, role="completion", **values):
    with Database.open(DB, write=True) as database, database.write() as connection:
        return add_generation(connection, Generation(digest([role, text]), role, text, **values))


def test_stepping_keeps_the_filter_and_sets_the_baseline_beside_each_problem(browse):
    store_run(DB, [0, 0, 0, 0], gen_length=128, name="short")
    store_run(DB, [1, 0, 1, 0])
    store_run(DB, [1, 1, 0, 1], planner="sonnet")
    before = Path(DB).read_bytes()

    async def script(reader):
        assert "75.0%" in reader.screen
        assert "Against run 2: gsm8k-none" in await reader.press("end", "enter")
        first = await reader.press("f", "f", "enter")
        assert "what is 1 + 1?" in first and "fixed · 1 of 2" in first
        assert any("Solution: right" in line and "Solution: wrong" in line for line in first.splitlines())
        assert "what is 3 + 1?" in await reader.press("n")
        assert "This is the last one." in await reader.press("n")
        assert "fixed · 2 of 2" in await reader.press("escape")
        assert "No run matches 'opus'" in await reader.answer("a", "opus")
        other = await reader.answer("a", "short")
        assert "3 of 3" in other and "differ in gen_length" in other

    browse(script)
    assert Path(DB).read_bytes() == before


def test_the_filter_key_works_from_the_list_of_runs(browse):
    store_run(DB, [1, 0, 1, 0])
    store_run(DB, [1, 1, 0, 1], planner="sonnet")

    async def script(reader):
        assert "broken · 1 of 1" in await reader.press("end", "f", "b")
        assert "what is 2 + 1?" in await reader.press("enter")

    browse(script)


def test_a_search_marks_its_matches_and_scrolls_to_them(browse):
    store_run(DB, [1, NewTrace(call("filler\n" * 40 + "Two STRASSE éclairs"), verdicts=(verdict(1),))])

    async def script(reader):
        await reader.press("enter")
        assert "1 of 1" in await reader.answer("slash", "straße É")
        assert reader.coloured("magenta") == ["STRASSE é"]
        await reader.press("enter")
        await reader.pilot.pause()
        assert reader.coloured("magenta") == ["STRASSE é"]
        assert "No trace matches" in await reader.answer("slash", ".*")
        assert "1 of 2" in await reader.press("1", "right", "space", "c", "escape", "f", "a")

    browse(script)
    assert matches("Maß und MASS", "mass") == [(0, 3), (8, 12)]


def test_scrubbing_shows_each_step_in_the_colours_of_its_confidence(browse):
    details = {"pieces": ["one", " two", " three"], "commit_steps": [4, 0, 1], "confidences": [0.3, 0.99, 0.7]}
    store_run(DB, [NewTrace(call("one two three", details=details), verdicts=(verdict(1),)), 1])

    async def script(reader):
        assert f"{MASK} two{MASK}" in await reader.press("enter", "enter", "right")
        assert 'Wrote "three" 0.70' in await reader.press("right")
        assert " three" in reader.coloured("yellow") and "one" not in reader.coloured("red")
        assert "Step 3 of 3" in await reader.press("right_square_bracket")
        assert "one" in reader.coloured("red")
        assert "Step 2 of 3" in await reader.press("left")
        assert "No denoising is stored" in await reader.press("n")

    browse(script)


def test_every_call_of_a_graph_can_be_read(browse):
    bare, plan = call("a guess", details={"confidence": 0.4}), call("Add.", "plan", prompt="Write a plan.")
    final = call("the sum")
    store_run(DB, [NewTrace(final, "Add.", plan, calls=(bare, plan, final), verdicts=(verdict(1),))], planner="sonnet")

    async def script(reader):
        calls = await reader.press("enter", "enter", "c")
        told = ("1 of 3: completion, not returned", "a guess", "confidence 0.400", "2 of 3: plan, returned", "the sum")
        assert sorted(told, key=calls.index) == list(told)
        assert "Write a plan." in await reader.press("t")

    browse(script)


def test_one_key_labels_a_failure_and_the_list_keeps_its_place(browse):
    store_run(DB, [0, 0, 0])
    store_run(DB, [0, 0, 1], planner="sonnet")

    async def script(reader):
        await reader.press("down", "enter", "f", "c", "6", "enter")
        assert "Trace 4 is now plan-wrong (user)." in await reader.press("3")
        assert "unclassified · 1 of 2" in reader.screen
        await reader.press("n")
        await reader.answer("l", "Misread units: cm, not m")
        assert sql(LABELS) == [(4, "plan-wrong", ""), (5, "misread-units", "cm, not m")]
        await reader.answer("l", "misread-unit: cm")
        await reader.press("1", "1", "p", "0", "x", "6")
        assert sql(LABELS) == [(1, "misread-units", ""), (5, "execution-error", "cm")]
        assert "Only a wrong answer takes a label" in await reader.press("x", "f", "r", "1")

    browse(script)


def test_a_label_that_cannot_be_written_gets_a_line(browse, monkeypatch):
    store_run(DB, [0])
    monkeypatch.setattr("store.commands.browser.listing._PATIENCE_S", 0)

    async def locked(reader):
        with Database.open(DB, write=True) as database, database.write():
            assert "Another command is writing" in await reader.press("enter", "1")

    async def read_only(reader):
        assert "read-only" in await reader.press("enter", "1")

    browse(locked)
    monkeypatch.setattr("store.database.writable", lambda path: False)
    browse(read_only)
    assert sql(LABELS) == []


def test_it_follows_other_commands_and_stays_on_its_problem(browse, monkeypatch):
    monkeypatch.setattr("store.commands.browser.app.FOLLOW_S", 0.2)  # a key press waits until the app is idle
    store_run(DB, [None, 1, None], planner="sonnet")

    async def script(reader):
        async def shows(text):
            async with asyncio.timeout(30):
                while text not in reader.screen:
                    await asyncio.sleep(0.01)

        assert "2 not run yet" in reader.screen
        assert "1 of 1" in await reader.press("enter", "enter")
        store_run(DB, [0, 1, 0], planner="sonnet")
        store_run(DB, [0, 0, 0])
        await shows("right in run 1, wrong in run 2")
        assert "2 of 3" in reader.screen and "what is 1 + 1?" in reader.screen
        with closing(sqlite3.connect(DB)) as connection, connection:
            connection.execute("DELETE FROM run WHERE id = 1")
        await shows("The run has no traces.")
        assert "sonnet" not in await reader.press("escape", "escape")

    browse(script)


def test_text_stays_text_on_every_screen(browse):
    hostile = "[@click=app.quit]x[/] :smile: \x1b[2J\x07 \u202e"
    data = [replace(problems(1)[0], text=hostile, gold=hostile, id=hostile)]
    made = call(hostile, prompt=hostile, model={"model": hostile}, details={"pieces": [hostile], "commit_steps": [0]})
    wrong = replace(verdict(0), answer=hostile, reason=hostile)
    trace = NewTrace(made, plan=hostile, verdicts=(wrong,), label=Label("user", "plan-wrong", hostile))
    store_run(DB, [trace], data=data, name=hostile, planner=hostile)
    store_run(DB, [NewTrace(error=hostile)], data=data)

    async def script(reader):
        for keys in ((), ("enter",), ("f", "y", "1"), ("enter",), ("d",), ("t",)):
            screen = await reader.press(*keys)
            assert "[@click=app.quit]x[/]" in screen
            assert not set(screen) & set("\x1b\x07\u202e😄")
        await reader.press("l")
        assert "\x1b" not in reader.app.screen.query_one("Input").value

    browse(script)


def test_a_pipe_and_a_database_without_runs_get_one_line(monkeypatch):
    def refusal(*flags):
        result = thinkfirst("browse", *flags)
        assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
        return result.err

    assert "needs a terminal" in refusal()
    monkeypatch.setattr("store.commands.browsing._at_a_terminal", lambda: True)
    assert "There is no database" in refusal()
    Path(DB).touch()
    assert "no runs yet" in refusal()
    store_run(DB, [1])
    assert "No run matches" in refusal("--against", "opus")
