"""Which answers a vote counts as one, and how much work that takes."""

from pathlib import Path

import pytest

from agents.grading import agreement
from agents.grading.agreement import Said, agreeing, read_answer
from agents.graph.graph import Graph
from tests.support.lab import traces


def groups(kind, texts):
    return agreeing(kind, "", [Said(text, read_answer(kind, text, "", True), True) for text in texts])


def test_four_right_programs_that_differ_in_a_comment_beat_a_wrong_one(lab):
    right = ["x + 1  # add", "x+1", "(x + 1)\n    # done", "x + 1\n\n"]
    replies = [f"```python\ndef f(x):\n    return {each}\n```" for each in ["x", *right]]
    lab.server.respond = lambda body: replies[body["max_tokens"] - 500]
    members = ", ".join(f"{{ gen_length = {500 + at} }}" for at in range(5))
    Path("study.toml").write_text(f'[grid]\nplanner = "none"\n[graphs.vote]\nmembers = [{members}]\n')
    Path("code.jsonl").write_text('{"question": "Write f, which adds one.", "test": "assert f(1) == 2"}\n')
    lab.eval("study.toml", "--graph", "vote", "--planner", "none", "--data", "code.jsonl", "--grader", "code")
    (trace,) = traces(1).values()
    assert trace["completion"] == replies[1]


def test_programs_are_compared_as_syntax_trees():
    programs = [
        "def f(x):\n    return 'a'",
        'def f(x):\n  """Say a."""\n  return "a"',
        "def f(x):\n    return 'a # b'",
        "    return x  # a body alone",
        "    # first\n    return (x)",
        "def f(x:\n    return 1",
    ]
    assert groups("code", [f"```python\n{each}\n```" for each in programs]) == [[0, 1], [2], [3, 4], [5]]


@pytest.mark.parametrize(
    ("kind", "different", "equal"),
    [
        ("numeric", "{}7", [("1/3", "0.333333"), ("0.5", r"50\%"), ("1,000", "999.0 + 1")]),
        ("math", r"\sqrt{{{}7}}+x", [(r"\sqrt{8}", r"2\sqrt{2}"), ("0.5", r"\frac12"), ("(x+1)^2", "x^2+2x+1")]),
        ("exact", "name {}", [("Paris", "paris."), ("Москва", "москва")]),
    ],
)
def test_the_work_of_counting_grows_with_the_answers_and_not_with_their_pairs(monkeypatch, kind, different, equal):
    compared, compare = [], agreement.gives_answer
    monkeypatch.setattr(agreement, "gives_answer", lambda *given: compared.append(given) or compare(*given))
    answers = [each for pair in equal for each in pair] + [different.format(at) for at in range(1, 41)]
    found = groups(kind, [f"\\boxed{{{each}}}" for each in answers])
    assert [group for group in found if len(group) > 1] == [[2 * at, 2 * at + 1] for at in range(len(equal))]
    assert len(compared) < len(answers)


@pytest.mark.parametrize(("graph", "calls"), [("vote", 20), ("cascade", 8)])
def test_the_calls_are_forecast_without_running_langgraph(lab, monkeypatch, graph, calls):
    monkeypatch.setattr(Graph, "compiled", None)
    assert lab.eval("--graph", graph, "--limit", 2, "--dry-run").json["new_calls"] == calls
