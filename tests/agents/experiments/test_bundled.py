"""The bundled models, through the same commands as any other."""

import pytest

from agents.experiments.files import bundled_experiments
from tests.support.commands import ROOT, thinkfirst
from tests.support.lab import sql

ON_MINI = ("--benchmark", "mini-math", "--executor", "mini", "--planner", "mini-ar", "--json")


def test_the_bundled_models_are_small():
    assert sum(file.stat().st_size for file in (ROOT / "agents/models/bundled").rglob("*") if file.is_file()) <= 10e6


def test_mini_solves_most_held_out_problems_with_plans_and_follows_them():
    planned, misled = thinkfirst("eval", *ON_MINI, "--corrupt", "none,mismatched", "--limit", 40).json
    assert planned["accuracy"] >= 0.85
    assert misled["accuracy"] < planned["accuracy"]


def test_every_experiment_of_the_paper_runs_to_the_end_and_the_tables_add_nothing_to_paper():
    generations = set()
    for name in sorted(set(bundled_experiments()) - {"adaptive"}, key=lambda name: name != "paper"):
        result = thinkfirst("eval", name, *ON_MINI, "--executor", "mini-ar", "--limit", 1)
        assert result.status == 0, result.err
        assert [run["n"] for run in result.json] == [1] * len(result.json) != []
        generations.add(sql("SELECT count(*) FROM generation")[0][0])
    assert len(generations) == 1


def test_bench_accuracy_pairs_each_approximate_path_with_the_exact_one():
    result = thinkfirst("bench", "--accuracy", "--limit", 4, "--margin", 2, "--json")
    assert result.status == 0, result.err
    exact, *approximate = result.json
    assert (exact["path"], exact["speedup"], exact["comparison"]) == ("exact", 1, None)
    assert len(approximate) == 11
    for row in approximate:
        assert row["comparison"]["difference"] == row["accuracy"] - exact["accuracy"]
        assert row["comparison"]["n"] == 4
        bare_change = row["bare"]["accuracy"] - exact["bare"]["accuracy"]
        assert row["bare"]["run"] != row["run"]
        assert row["bare"]["comparison"]["difference"] == bare_change
        assert row["lift_change"]["difference"] == row["comparison"]["difference"] - bare_change
        assert (row["standing"], row["fastest_equivalent"]) == ("undecided", False)
    assert next(row for row in approximate if row["path"] == "dual cache")["flops_ratio"] > 1
    assert "too few problems (4)" in result.err
    again = thinkfirst("bench", "--accuracy", "--limit", 4, "--margin", 90)
    assert "The fastest path that is equivalent within ±90 points is" in again.out
    assert "stored by an earlier command" in again.err
    assert "dual cache, threshold 0.9" in again.out
    assert "dual cache, window 8, focus 4" in again.out
    fewer = thinkfirst("bench", "--accuracy", "--limit", 2)
    assert (fewer.status, "Give --limit 4" in fewer.err) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--limit", 4), "goes with --accuracy"),
        (("--margin", 2), "goes with --accuracy"),
        (("--accuracy", "--margin", 0), "between 0 and 100"),
        (("--commit", "factor"), "choose from frechet"),
        (("--accuracy", "--full"), "size it with --limit"),
        (("--accuracy", "--compile"), "Leave out --compile"),
        (("--accuracy", "--planner", "self"), "other self-plans"),
        (("--accuracy", "--executor", "mini-ar"), "is not one"),
    ],
)
def test_bench_refuses_flags_that_do_not_go_together(arguments, cause):
    result = thinkfirst("bench", *arguments)
    assert (result.status, cause in result.err) == (2, True), result.err
