"""``report --x --series``."""

import csv
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.stats.test_report import AR, own, report, right, tables
from tests.support.commands import thinkfirst


def along(x, series=None):
    """The table, and each of its accuracies by panel, value and series."""
    table = tables(report("--x", x, *(("--series", series) if series else ())))["table-axis"]
    names = table["columns"][: 2 if series else 1]
    return table, {
        (row["group"], *(row[name]["text"] for name in names)): round(30 * row["Accuracy"]["value"])
        for row in table["rows"]
    }


def test_numbers_are_in_order_and_each_plan_is_tested_at_its_own_steps():
    for steps, count in ((128, 12), (32, 4), (256, 14)):
        own(right(count), steps=steps)
        own(right(count + 10), steps=steps, planner="tutor")
    table, found = along("steps", "planner")
    assert [key[1] for key in found] == ["32", "32", "128", "128", "256", "256"]
    assert found["invoices · ours", "32", "tutor"] == 14
    planned = [row for row in table["rows"] if row["Planner"]["text"] == "tutor"]
    assert [row["Lift"]["value"] for row in planned] == pytest.approx([1 / 3] * 3)
    assert not table["warnings"]

    for name in ("steps.svg", "steps.csv"):
        result = thinkfirst("report", "--x", "steps", "--series", "planner", "--output", name)
        assert result.status == 0 and "tested against the run without" in result.out
    assert {"no plan", "tutor", "32", "256"} <= set(ElementTree.parse("steps.svg").getroot().itertext())
    rows = list(csv.DictReader(Path("steps.csv").read_text("utf-8").splitlines()))
    assert (len(rows), rows[1]["Steps"], rows[1]["Planner"], float(rows[1]["Accuracy"])) == (6, "32", "tutor", 14 / 30)


def test_runs_that_differ_in_more_are_in_another_panel_or_named_as_left_out():
    for cache, count in (("none", 20), ("dual", 10)):
        own(right(count), cache=cache)
        own(right(count - 5), cache=cache, steps=64)
    odd = own(right(1), steps=32, block_length=16)
    table, found = along("steps")
    panel = "invoices · ours · no plan"
    assert found == {
        (panel, "64"): 15,
        (panel, "128"): 20,
        (f"{panel} · cache dual", "64"): 5,
        (f"{panel} · cache dual", "128"): 10,
    }
    assert table["warnings"][0] == f"Run {odd}: Not drawn, because of a further difference: block_length."


def test_a_setting_that_never_varies_alone_is_refused_in_one_line():
    own(right(10))
    own(right(12), steps=64, cache="dual")
    result = thinkfirst("report", "--x", "steps")
    assert (result.status, len(result.err.splitlines())) == (2, 1)
    assert "also differ in cache" in result.err
    assert len(along("steps", "cache")[1]) == 2


def test_no_plan_is_the_reference_of_a_setting_of_the_plan():
    own(right(10))
    own(right(20), planner="tutor")
    own(right(15), planner="tutor", corruption="shuffled")
    found = along("corrupt")[1]
    assert [(key[1], count) for key, count in found.items()] == [("no plan", 10), ("none", 20), ("shuffled", 15)]
    assert thinkfirst("report", "--x", "corrupt", "--output", "names.svg").status == 0
    assert {"no plan", "none", "shuffled"} <= set(ElementTree.parse("names.svg").getroot().itertext())


def test_steps_may_follow_the_length_and_the_table_says_so():
    own(right(10))
    own(right(8, 20), gen_length=128, steps=64)
    table, found = along("gen-length")
    assert [key[1] for key in found] == ["128", "256"]
    assert "also differ in steps, the problems scored" in table["warnings"][0]


def test_the_length_of_an_autoregressive_executor_is_its_token_limit():
    for limit in (512, 1024):
        own(right(10), **{**AR, "max_tokens": limit})
    assert [key[1] for key in along("gen-length")[1]] == ["512", "1024"]


def test_seeds_and_benchmarks_are_axes_too():
    for benchmark, gain in (("invoices", 0), ("letters", 10)):
        for seed in (1, 2):
            own(right(seed + gain), benchmark=benchmark, temperature=0.5, seed=seed, seeds=(seed,))
    found = {key[1:]: count for key, count in along("seed", "benchmark")[1].items()}
    assert found == {("1", "invoices"): 1, ("2", "invoices"): 2, ("1", "letters"): 11, ("2", "letters"): 12}
