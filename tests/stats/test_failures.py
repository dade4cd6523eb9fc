"""Error classes of stored runs: finer reasons, users' own classes, and how failures move."""

from dataclasses import replace
from pathlib import Path

from store.records import Label, NewTrace
from tests.support.commands import thinkfirst
from tests.support.stores import store_run, verdict

DB = "thinkfirst.db"


def failed(error_class, evidence="", **fields):
    wrong = replace(verdict(0), **{"reason": "wrong-answer", **fields})
    return NewTrace(verdicts=(wrong,), label=Label("rule", error_class, evidence))


def test_each_class_lists_its_finer_reasons_and_traces_finds_them():
    small = failed("execution-error", kind="sudoku", rule="tag+wrong-size", reason="invalid-answer")
    store_run(DB, [small, small, failed("execution-error", "In the completion, 1 + 1 = 3 is false."), 1])
    (row,) = thinkfirst("stats", "--errors", 1, "--json").json
    assert row["classes"][0]["reasons"] == [
        {"reason": "invalid-answer", "detail": "wrong-size", "count": 2},
        {"reason": "wrong-answer", "detail": "arithmetic-slip", "count": 1},
    ]
    assert "invalid-answer: wrong-size" in thinkfirst("stats", "--errors", 1).out
    for reason, count in (("invalid-answer", 2), ("wrong-size", 2), ("arithmetic-slip", 1)):
        assert len(thinkfirst("traces", "--reason", reason, "--json").json) == count
    header, _, first, *_ = thinkfirst("traces").out.splitlines()
    assert (first.index("execution-error"), first.index("invalid-answer")) == (
        header.index("class"),
        header.index("reason"),
    )


def test_failures_move_between_classes_on_the_problems_that_both_runs_graded():
    slip, silent = failed("execution-error"), failed("no-answer")
    store_run(DB, [slip, slip, silent, 1, 1, 0, slip])
    store_run(DB, [1, 1, slip, failed("plan-wrong"), 1, 0, "error"], planner="sonnet")
    (row,) = thinkfirst("stats", "--errors", "sonnet", "--against", "none", "--json").json
    assert {(move["baseline"], move["treatment"]): move["count"] for move in row["moves"]} == {
        ("execution-error", "right"): 2,
        ("no-answer", "execution-error"): 1,
        ("right", "plan-wrong"): 1,
        ("right", "right"): 1,
        ("unclassified", "unclassified"): 1,
    }
    assert (row["n"], row["failures"], row["against"]["failures"]) == (6, 3, 4)
    text = " ".join(thinkfirst("stats", "--errors", "sonnet", "--against", "none").out.split())
    assert "Fixed: 2; broken: 1; still wrong, in another class: 1." in text
    assert thinkfirst("stats", "--compare", "sonnet", "none", "--against", "none").status == 2


def test_a_class_of_the_users_own_is_counted_found_reported_and_exported():
    store_run(DB, [0, 0, 0, 1])
    assert "new class" in thinkfirst("label", 1, "Misread units").err
    assert "Did you mean 'misread-units'" in thinkfirst("label", 2, "misread-unit").err
    assert thinkfirst("label", 2, "misread-unit", "--new").status == 0
    assert [thinkfirst("label", 3, name).status for name in ("right", "unclassified", "=1+1", "[red]")] == [2] * 4
    assert [each["id"] for each in thinkfirst("traces", "--class", "misread-units", "--json").json] == [1]
    assert thinkfirst("export", "--output", "runs.jsonl").status == 0
    assert thinkfirst("import", "runs.jsonl", "--from", "thinkfirst", "--db", "copy.db").status == 0
    (row,) = thinkfirst("stats", "--errors", 1, "--db", "copy.db", "--json").json
    counts = [(each["name"], each["count"]) for each in row["classes"][5:]]
    assert counts == [("misread-unit", 1), ("misread-units", 1), ("unclassified", 1)]
    assert thinkfirst("report", "--output", "report.html").status == 0
    assert "Misread units" in Path("report.html").read_text()
