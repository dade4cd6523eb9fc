import io
from pathlib import Path

import pytest

from tests.support.commands import thinkfirst
from tests.support.lab import DIFFUSION

PROBLEM = "What is 3 + 1000?"


def solve(*more):
    return thinkfirst("solve", *more)


def test_an_answer_is_read_without_a_gold_and_graded_with_one(lab):
    ungraded = solve(PROBLEM, "--executor", "solver", "--json")
    assert "Planner sonnet: ANTHROPIC_API_KEY is set" in ungraded.err
    assert (ungraded.json["answer"], ungraded.json["correct"]) == ("1003", None)
    graded = solve(PROBLEM, "--executor", "solver", "--answer", "1,003", "--json")
    assert graded.json["correct"] is True
    assert "stored already" in graded.err
    assert len(lab.server.requests) == 2


def test_the_problem_can_come_from_stdin_and_the_plan_from_the_user(lab, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"\xef\xbb\xbf" + PROBLEM.encode() + b"\r\n")))
    trace = solve("-", "--executor", "solver", "--plan", "Start from 3 and go on.", "--json").json
    assert (trace["problem"], trace["plan"], trace["answer"]) == (PROBLEM, "Start from 3 and go on.", "1003")
    assert not lab.plan_calls


def test_watching_through_a_pipe_shows_the_canvas_filling():
    result = solve(PROBLEM, *DIFFUSION, "--planner", "none", "--watch")
    assert result.status == 0
    assert "░" in result.out


def test_solves_do_not_get_in_the_way_of_a_comparison(lab):
    lab.eval("--planner", "sonnet,none")
    for planner in ("sonnet", "none"):
        assert solve(PROBLEM, "--executor", "solver", "--planner", planner, "--answer", 1003).status == 0
    assert [row["n"] for row in thinkfirst("stats", "--compare", "sonnet", "none", "--json").json] == [30]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("  ",), "empty"),
        (("Count. " * 900,), "context"),
        (("caf\udce9",), "UTF-8"),
        (("x" * 100_001,), "limit"),
        ((PROBLEM, "--plan", "Add."), "--plan"),
        ((PROBLEM, "--planner", "sonnet,none"), "eval"),
        ((PROBLEM, "--corrupt", "mismatched"), "another problem"),
        ((PROBLEM, "--corrupt", "redact-answer"), "gold"),
        ((PROBLEM, "--gen-length", 20), "block_length"),
    ],
    ids=range(9),
)
def test_bad_input_gets_one_line_before_a_plan_is_bought(lab, arguments, cause):
    result = solve(*DIFFUSION, "--planner", "sonnet", *arguments)
    assert (result.status, len(result.err.splitlines())) == (2, 1), result.err
    assert cause in result.err
    assert not lab.server.requests
    assert not Path("thinkfirst.db").exists()


def test_the_last_of_a_repeated_flag_wins_with_a_notice(lab):
    result = solve(PROBLEM, "--executor", "solver", "--planner", "sonnet", "--planner", "none")
    assert (result.status, lab.plan_calls, "last --planner" in result.err) == (0, [], True)
