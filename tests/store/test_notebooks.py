"""Frames, and how results look in a notebook."""

import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

import agents
import stats
import store
from store.settings import SETTINGS
from tests.support.commands import ROOT, thinkfirst
from tests.support.stores import store_run

DB = "thinkfirst.db"
MARKUP = '</div><script>alert("x")</script> &amp; $5 or $6'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_frames_agree_with_the_commands_and_have_every_setting():
    store_run(DB, [1, 0, "error", None])
    store_run(DB, [1, 1, 1, 0], planner="sonnet", budget=50, steps=64)
    runs, traces = store.runs(db=DB), store.traces(db=Path(DB))
    assert set(SETTINGS) <= set(runs) & set(traces)
    listed = thinkfirst("runs", "--json").json
    for column in ("id", "name", "planner", "n", "selected", "errors", "accuracy_bounds"):
        assert list(runs[column]) == [run[column] for run in listed]
    assert list(traces.groupby("run_id").correct.mean()) == [0.5, 0.75]
    assert list(runs.accuracy.isna()) == [True, False] and runs.accuracy[1] == 0.75
    assert len(traces[traces.correct]) == 4 and len(traces[~traces.correct]) == 2
    assert list(runs.steps) == [128, 64] and list(runs.budget.isna()) == [True, False] and runs.budget.dtype == "Int64"
    assert traces.pivot(index="problem_key", columns="planner", values="correct").shape == (4, 2)
    assert [len(store.traces(run)) for run in (1, "sonnet", "steps=64", [1, "sonnet"])] == [3, 4, 4, 7]


def test_an_empty_frame_has_its_columns_and_a_mistake_is_no_empty_frame():
    store_run(DB, [None])
    assert store.traces().empty and {"correct", "steps"} <= set(store.traces())
    for mistake in (lambda: store.runs(db="typo.db"), lambda: store.traces("haiku"), lambda: store.runs(grader="x")):
        with pytest.raises(store.InputError):
            mistake()


def test_importing_store_is_light_and_no_module_hides_its_functions():
    code = "import sys, store; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, cwd=ROOT).stdout
    assert not {"pandas", "numpy", "sqlalchemy"} & set(loaded.split())
    assert not {path.stem for path in (ROOT / "store").iterdir()} & set(store.__all__)


def test_results_are_short_when_printed_and_their_text_stays_text(lab):
    lab.server.respond = lambda body: MARKUP * 50
    trace = agents.solve(f"{MARKUP}\n" * 50, executor="solver", planner="sonnet", answer=3)
    summaries = agents.evaluate(data="sums.jsonl", executor="solver", planner=["sonnet", "none"], limit=2, name=MARKUP)
    assert [len(store.traces(given)) for given in (summaries, summaries[0], summaries[0].run)] == [4, 2, 2]
    Path("theirs.csv").write_text("question,correct\nWhat is 0 + 1000?,1\n")
    for name, planner in ((MARKUP, "a"), ("other", "b")):
        thinkfirst("import", "theirs.csv", "--from", "table", "--name", name, "--planner", planner)
    comparisons = stats.compare("a", "b")
    for result in (trace, *summaries, *comparisons):
        assert len(repr(result)) < 200 and "\n" not in repr(result)
    for result in (trace, summaries, summaries[0], comparisons, comparisons[0]):
        page = Page(result._repr_html_())
        assert MARKUP in page.text and page.tags == {"div", "b", "table", "tr", "th", "td"}
    assert comparisons[0].sentence in Page(comparisons._repr_html_()).text
