"""`stats`, `traces`, `show` and `report` set a run against the same baseline."""

import pytest

from tests.support.commands import thinkfirst
from tests.support.stores import store_run

DB = "thinkfirst.db"


def baselines(selector):
    (comparison,) = thinkfirst("stats", "--compare", selector, "none", "--json").json
    (run,) = comparison["treatment"]["runs"]
    trace = thinkfirst("traces", "--run", selector, "--json").json[0]
    reported = [
        each for each in thinkfirst("report", "--json").json["comparisons"] if each["treatment"]["runs"] == [run]
    ]
    shown = thinkfirst("show", trace["id"], "--against", "none", "--json").json["against"]["run_id"]
    assert len(thinkfirst("traces", "--run", selector, "--fixed", "--json").json) == comparison["fixed"]
    return {*comparison["baseline"]["runs"], *reported[0]["baseline"]["runs"], shown}, comparison["confounds"]


def test_where_no_bare_run_matches_every_command_takes_the_one_at_the_defaults():
    store_run(DB, [1, 1, 1, 1], planner="sonnet", threshold=0.9)
    store_run(DB, [0, 0, 0, 1], threshold=0.9, cache="dual")
    exact = store_run(DB, [1, 1, 1, 0])
    chosen, confounds = baselines("sonnet")
    assert (chosen, [each["field"] for each in confounds]) == ({exact}, ["threshold"])


@pytest.mark.parametrize(
    "selector", ["sonnet,graph=single", "graph=cascade", "sonnet,graph=vote", "planner=none,graph=vote"]
)
def test_a_plan_or_a_graph_is_set_against_the_bare_single_run(selector):
    store_run(DB, [0, 0, 0, 1], graph="vote", samples=3)
    bare = store_run(DB, [1, 1, 0, 0])
    for graph in ({"graph": "cascade", "accept": 0.9}, {"graph": "vote", "samples": 3}, {}):
        store_run(DB, [1, 1, 1, 1], planner="sonnet", **graph)
    assert baselines(selector) == ({bare}, [])


def test_an_interval_with_no_lower_limit_is_said_in_words():
    store_run(DB, [1] * 8 + [0] * 30, planner="self")
    store_run(DB, [0] + [1] * 37, planner="sonnet")
    out = thinkfirst("stats", "--compare", "self", "sonnet").out
    assert "-inf" not in out
    assert "at most" in out
