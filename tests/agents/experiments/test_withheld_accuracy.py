"""What `eval` says when errors leave out problems that are no random sample."""

from pathlib import Path

import pytest

import agents
from tests.support.commands import thinkfirst
from tests.support.lab import answer, is_plan, number_in, write_problems
from tests.support.servers import Fault


def test_a_grader_that_raises_on_junk_does_not_give_a_perfect_score(lab):
    Path("mine.py").write_text("def grade(answer, gold):\n    return 1 / (int(answer) - 7) > 0\n")
    (run,) = agents.evaluate(data="sums.jsonl", executor="solver", planner="none", grader="mine.py:grade")
    assert (run.errors, run.accuracy, run.accuracy_bounds) == (15, None, (0.5, 1))
    assert "50.0–100.0%" in repr(run) and "50.0–100.0%" in run._repr_html_()


def test_a_cascade_whose_planner_is_down_does_not_beat_the_bare_run(lab):
    def unsure_on_odd_problems(body):
        if is_plan(body):
            return Fault.REFUSAL
        return "No idea." if number_in(body) % 2 else answer(body)

    write_problems(12)
    lab.server.respond = unsure_on_odd_problems
    assert lab.eval("--planner", "none").json[0]["accuracy"] == 0.5
    (run,) = lab.eval("--graph", "cascade", status=1).json
    assert (run["plans"], run["accuracy"], run["accuracy_bounds"]) == (0, None, [0.5, 1])
    assert thinkfirst("stats", "--compare", "cascade", "none", "--json").json[0]["verdict"] == "inconclusive"


@pytest.mark.parametrize(("failing", "said"), [(2, "Inconclusive"), (1000, "sonnet is better than none whatever")])
def test_a_sequential_eval_gives_no_verdict_that_its_errors_could_change(lab, failing, said):
    lab.server.respond = lambda body: (
        Fault.REFUSAL if is_plan(body) and number_in(body) % failing == 0 else answer(body)
    )
    write_problems(32)
    result = lab.eval("--planner", "sonnet,none", "--sequential", status=1)
    assert said in " ".join(result.err.split())
    assert "The treatment is better" not in result.err
