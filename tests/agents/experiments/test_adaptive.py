"""Planning only when unsure, on the bundled models."""

import re

from agents.data import load_dataset
from agents.data.mini_math.benchmarks import reference_plans
from tests.support.commands import thinkfirst
from tests.support.lab import sql, traces

HARD = ("--benchmark", "mini-math-hard", "--executor", "mini", "--planner", "reference", "--limit", 10)


def test_no_reference_plan_states_its_answer():
    plans = reference_plans("mini-math-hard", "hybrid")
    for problem in load_dataset("mini-math-hard").problems:
        assert problem.gold not in re.findall(r"\d+", plans[problem.key])


def test_a_live_cascade_equals_its_replay_and_the_report_sets_plans_against_a_vote():
    result = thinkfirst("eval", "adaptive", *HARD, "--json")
    assert result.status == 0, result.err
    runs = {(run["planner"], run["condition"].get("graph", "single")): run for run in result.json}
    assert set(runs) == {
        ("reference", "cascade"),
        *((p, g) for p in ("reference", "none") for g in ("single", "blocks")),
    }
    planned, bare = runs["reference", "single"]["id"], runs["none", "single"]["id"]

    (routing,) = thinkfirst("stats", "--routing", planned, bare, "--share", 0.4, "--json").json
    accept, before = routing["accept"], sql("SELECT count(*) FROM generation")
    (live,) = thinkfirst("eval", *HARD, "--graph", "cascade", "--accept", accept, "--json").json
    (replay,) = thinkfirst("stats", "--routing", planned, bare, "--accept", accept, "--json").json
    assert sql("SELECT count(*) FROM generation") == before
    assert (live["plans"], live["accuracy"], live["flops"]) == tuple(
        map(replay["point"].get, ("planned", "accuracy", "flops"))
    )
    assert live["plans"] == 4 and any("upper bound" in note for note in replay["notes"])
    first, second = traces(bare), traces(planned)
    for problem, trace in traces(live["id"]).items():
        assert trace["prompt"] == (first if first[problem]["confidence"] >= accept else second)[problem]["prompt"]

    report = thinkfirst("report", "--json").json
    assert "routing" in [figure["id"] for figure in report["figures"]]
    (table,) = (table for table in report["tables"] if table["id"] == "equal-flops")
    row = next(row for row in table["rows"] if row["Plans"]["text"] == "reference (upper bound)")
    flops = [runs[key]["flops"] for key in (("none", "single"), ("reference", "single"), ("none", "blocks"))]
    assert row["Vote"]["note"] == f"on {(flops[1] - flops[0]) / (flops[2] - flops[0]):.1%} of problems"
