"""``report --x flops``, ``cost`` and ``seconds``, ``--label``, and the numbers of tables and figures."""

import re
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import pytest
from matplotlib.text import Text

from stats.report import plots
from stats.report.point_labels import point_labels
from store.condition import UPPER_BOUND
from store.database import Database
from store.generations import add_generation
from store.records import Generation, NewTrace
from tests.stats.test_report import DB, column, own, right, tables
from tests.support.commands import thinkfirst
from tests.support.stores import verdict


def call(role="completion", flops=None, seconds=None, dollars=0.0):
    details = {} if flops is None else {"flops": flops}
    new = Generation(
        str((role, flops, seconds, dollars)), role, "1", cost_usd=dollars, latency_s=seconds, details=details
    )
    with Database.open(DB, write=True) as database, database.write() as connection:
        return add_generation(connection, new)


def spending(count, *calls, **fields):
    """A run with `count` right answers of 30, each of which took these calls."""
    return own([NewTrace(calls[-1], verdicts=(verdict(score),), calls=calls) for score in right(count)], **fields)


def report(*flags):
    result = thinkfirst("report", "--json", *flags)
    assert result.status == 0, result.err
    return result.json


def words_in(svg):
    return set(ElementTree.parse(svg).getroot().itertext())


def test_each_axis_counts_every_call_and_the_frontier_has_only_fair_rivals():
    decode = call(flops=100, seconds=1.0)
    spending(10, decode)
    spending(20, call("plan", flops=20, seconds=0.5), decode, planner="tutor")
    spending(15, decode, decode, decode, graph="vote")
    spending(25, call("plan", seconds=2.0, dollars=0.01), call(flops=150, seconds=1.5), planner="hosted")
    spending(30, call(flops=110, seconds=1.1), planner="reference", planner_model={"model": UPPER_BOUND})
    upper = "reference (upper bound)"

    flops = tables(report("--x", "flops"))["table-axis"]
    expected = {"no plan": 100, upper: 110, "tutor": 120, "hosted": 150, "no plan, vote": 300}
    assert column(flops, "FLOPs", "value") == expected
    assert [name for name, on in column(flops, "Frontier").items() if on == "yes"] == ["no plan", "tutor", "hosted"]
    assert flops["warnings"][0].startswith("Run 4: FLOPs are a lower bound")

    seconds = column(tables(report("--x", "seconds"))["table-axis"], "Seconds", "value")
    assert seconds == pytest.approx({"no plan": 1, upper: 1.1, "tutor": 1.5, "no plan, vote": 3, "hosted": 3.5})

    assert thinkfirst("report", "--x", "cost", "--log-x", "--output", "cost.svg").status == 0
    assert {"no plan", "tutor", "hosted", "no plan, vote", "frontier", "0", "10"} <= words_in("cost.svg")


def test_a_run_that_cannot_be_placed_is_named_wherever_the_figure_goes():
    spending(10, call(flops=100))
    partly = [NewTrace(call(flops=200 if at else None), verdicts=(verdict(1),)) for at in range(30)]
    own(partly, planner="tutor")
    document = report("--x", "flops")
    assert list(column(tables(document)["table-axis"], "n")) == ["no plan"]
    assert tables(document)["table-axis"]["warnings"][0].startswith("Run 2: Not drawn")
    assert document["figures"][0]["caption"].endswith("for every problem: tutor.")
    result = thinkfirst("report", "--x", "seconds")
    assert (result.status, len(result.err.splitlines())) == (2, 1)


def test_a_run_timed_on_a_busy_machine_is_marked_and_kept_off_the_frontier():
    spending(20, call(flops=100, seconds=4.0))
    spending(15, *[call(flops=100, seconds=1.0)] * 3, graph="vote")
    table = tables(report("--x", "seconds"))["table-axis"]
    assert "Run 1: Its executor took 4.0 times as long" in " ".join(table["warnings"])
    assert column(table, "Frontier")["no plan"] == "no"


def test_the_graph_axis_has_the_bare_run_the_planned_one_and_a_sampled_vote():
    own(right(10))
    own(right(20), planner="tutor")
    own(right(18), planner="tutor", graph="cascade")
    own(right(12), graph="vote", temperature=0.5)
    own(right(9), steps=64)
    document = report("--x", "graph")
    rows = tables(document)["table-axis"]["rows"]
    assert sorted(row["Graph"]["note"] for row in rows) == ["run 1", "run 2", "run 3", "run 4"]
    assert "temperature 0.5" not in rows[0]["group"]
    assert document["figures"][0]["caption"].endswith("fit in no panel: no plan, 64 steps.")


@pytest.mark.parametrize("count", [8, 24])
def test_labels_of_crowded_points_do_not_collide(count, monkeypatch):
    for at in range(count):
        spending(15 + at % 2, call(flops=1000 + at), planner=f"planner-{at}")
    spending(5, call(flops=100), planner="self")
    spending(29, call(flops=2000))
    boxes, place = [], plots.place_point_labels

    def measured(axes):
        place(axes)
        for label in point_labels(axes):
            label.update_positions(None)
            boxes.append(Text.get_window_extent(label))

    monkeypatch.setattr(plots, "place_point_labels", measured)
    assert thinkfirst("report", "--x", "flops", "--output", "crowd.svg").status == 0
    assert len(boxes) == count + 2
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_labels_replace_names_in_every_format_and_blocks_are_numbered_in_order():
    for steps in (64, 128):
        spending(10, call(flops=steps, seconds=1.0), steps=steps)
        spending(20, call(flops=2 * steps, seconds=2.0), steps=steps, planner="tutor")
    spending(12, call(flops=300, seconds=3.0), planner="self")
    labels = ("--label", "tutor=With a=b plans", "--label", "planner=self=Own plans")
    document = report(*labels, "--x", "steps", "--series", "planner", "--to", "md,latex,csv,svg", "--output", "out")
    for name in ("table-planners.md", "table-planners.tex", "table-planners.csv", "figure-axis.svg", "cost-time.svg"):
        text = Path("out", name).read_text(encoding="utf-8")
        assert "With a=b plans" in text and "Own plans" in text
    assert "With a=b plans, 64 steps" in column(tables(document)["conditions"], "n")
    assert "With a=b plans scores" in document["summary"][0]

    for kind in ("Table", "Figure"):
        titles = [block["title"] for block in document[f"{kind.lower()}s"]]
        assert [title.partition(". ")[0] for title in titles] == [f"{kind} {at + 1}" for at in range(len(titles))]
    assert not [path for path in Path("out").iterdir() if re.search(r"\d", path.name)]
    assert tables(report("--paper"))["table-6"]["title"] == "Table 6. Accuracy by planner"
    assert all(row[name]["text"] for row in tables(document)["provenance"]["rows"] for name in ("Details", "Runs"))
    assert "+33.3" in Path("out/table-axis.tex").read_text(encoding="utf-8")  # the lift


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--log-x",), "without --x"),
        (("--x", "planner", "--log-x"), "needs numbers"),
        (("--x", "steps", "--series", "flops"), "Unknown setting"),
        (("--label", "tutor"), "RUN=TEXT"),
        (("--label", "tutor="), "RUN=TEXT"),
        (("--label", "nobody=Name"), "No run matches"),
        (("--run", "none", "--label", "tutor=Name"), "no run of this report"),
    ],
)
def test_bad_input_gets_one_line(flags, message):
    own(right(1, 2))
    own(right(1, 2), planner="tutor")
    result = thinkfirst("report", *flags)
    assert (result.status, len(result.err.splitlines())) == (2, 1)
    assert message in result.err


def test_a_label_that_spans_graphs_leaves_each_its_own_series():
    spending(10, call(flops=100))
    spending(20, call(flops=200), planner="tutor")
    spending(18, call(flops=150), planner="tutor", graph="cascade")
    assert thinkfirst("report", "--x", "flops", "--label", "tutor=Plans", "--output", "both.svg").status == 0
    words = list(ElementTree.parse("both.svg").getroot().itertext())
    assert (words.count("Plans"), words.count("Plans, cascade")) == (2, 2)  # at the point, and in the legend


def test_a_label_of_a_level_line_or_of_one_point_is_in_every_format_and_names_nothing_else():
    own(right(10))
    for budget in (100, 50):
        own(right(20), planner="tutor", budget=budget)
    labels = ("--label", "none=Bare", "--label", "budget=50=τ ≥ 1")
    document = report(*labels, "--x", "budget", "--to", "md,latex,csv,svg", "--output", "out")
    assert {"Bare", "τ ≥ 1"} <= words_in("out/figure-axis.svg")
    for name, text in (("md", "τ ≥ 1"), ("csv", "τ ≥ 1"), ("tex", r"$\tau$ $\geq$ 1")):
        table = Path(f"out/table-axis.{name}").read_text(encoding="utf-8")
        assert "Bare" in table and text in table
    assert tables(document)["table-axis"]["rows"][0]["group"].endswith("tutor")


def test_the_matrix_of_formats_has_the_baselines_label():
    own(right(10))
    for format_ in ("hybrid", "outline"):
        own(right(20), planner="tutor", format=format_)
    report("--label", "none=Bare", "--to", "latex", "--output", "out")
    assert r"& Bare (\%) &" in Path("out/table-formats.tex").read_text(encoding="utf-8")


def test_a_frontier_among_runs_of_different_problems_says_so():
    spending(20, call(flops=100))
    assert "same problems" not in report("--x", "flops")["figures"][0]["caption"]
    pilot = call(flops=50)
    own([NewTrace(pilot, verdicts=(verdict(1),), calls=(pilot,))] * 3, planner="tutor")
    document = report("--x", "flops")
    assert "not all scored on the same problems" in document["figures"][0]["caption"]
    assert "not all scored on the same problems" in " ".join(tables(document)["table-axis"]["notes"])
