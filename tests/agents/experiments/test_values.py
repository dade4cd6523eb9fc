"""Rows, problems, templates and graders that are passed as Python values, and the names of templates."""

import json
from pathlib import Path

import numpy as np
import pytest

import agents
from agents.grading import GraderFault
from store import InputError
from tests.support.commands import thinkfirst

ROWS = [{"question": f"What is {n} + 1000?", "answer": np.int64(n + 1000)} for n in range(4)]
BARE = {"executor": "solver", "planner": "none"}


def correct(*arguments):
    return [verdict.correct for verdict in agents.grade(*arguments)]


def test_grade_chooses_a_grader_for_each_gold_and_makes_no_database():
    completions = [r"\boxed{1,250}", "The answer is 7.", r"\boxed{x+1}", "I give up.", "#### 4"]
    assert correct(completions, [1250, "8", "1 + x", np.int64(3), "2 + 2\n#### 4"]) == [True, False, True, False, True]
    assert not list(Path().glob("*.db"))


def test_a_problem_brings_its_grader():
    Path("copy.jsonl").write_text(json.dumps({"input": "30,100,93", "output": "23"}))
    (problem,) = agents.problems("countdown", data="copy.jsonl")
    assert correct([r"\boxed{93 + 30 - 100}", r"\boxed{23}"], [problem] * 2) == [True, False]


def test_grade_takes_a_function_and_its_failure_is_no_verdict():
    assert correct(["a b", "b"], ["a", "a"], lambda completion, gold: np.bool_(gold in completion)) == [True, False]
    with pytest.raises(GraderFault, match="ZeroDivisionError"):
        correct(["a"], ["a"], lambda completion: 1 / 0)


@pytest.mark.parametrize(
    ("completions", "golds", "cause"),
    [("7", "7", "must be a list"), (["7"], [], "0 golds"), ([None], [7], "must be text"), (["7"], [None], "is empty")],
)
def test_grade_refuses_what_it_cannot_grade(completions, golds, cause):
    with pytest.raises(InputError, match=cause):
        agents.grade(completions, golds)


def test_a_row_is_refused_as_a_gold_and_not_graded_wrong():
    with pytest.raises(InputError, match="must be an answer or a problem"):
        agents.grade(["7"], [{"answer": 7}])


def test_pairs_of_input_and_output_are_a_gold():
    programs = [f"```python\nprint({sum_})\n```" for sum_ in ("sum(map(int, input().split()))", "4")]
    verdicts = agents.grade(programs, [[{"input": "1 2", "output": "3"}]] * 2, "stdio", allow_unsandboxed=True)
    assert [verdict.correct for verdict in verdicts] == [True, False]


def test_problems_keep_the_split_that_they_were_taken_from(lab):
    tested = agents.problems("mini-math", limit=20)
    for benchmark in ("gsm8k", None):
        with pytest.raises(InputError, match="holds test problems"):
            agents.problems(benchmark, data=tested, split="train")
    Path("train.jsonl").write_text(json.dumps({"question": "What is 1 + 1000?", "answer": 1001}))
    (result,) = agents.evaluate(benchmark="gsm8k", data=agents.problems("gsm8k", data="train.jsonl"), **BARE)
    assert result.run.split == "train"


def test_rows_and_their_problems_are_one_run(lab):
    (first,) = agents.evaluate(data=ROWS, **BARE)
    (second,) = agents.evaluate(data=agents.problems(data=ROWS), **BARE)
    assert (first.run.name, first.accuracy) == ("rows/solver/none", 0.5)
    assert second.run.id == first.run.id
    assert len(lab.solve_calls) == 4


@pytest.mark.parametrize(
    ("data", "cause"), [([], "empty"), (["What?"], "not an object"), ([{"question": object()}], "cannot be stored")]
)
def test_unusable_rows_are_refused(lab, data, cause):
    with pytest.raises(InputError, match=cause):
        agents.evaluate(data=data, **BARE)


def test_another_closure_grades_the_stored_completions_again(lab):
    def accuracy(wanted):
        return agents.evaluate(data=ROWS, grader=lambda answer: answer == wanted, **BARE)[0].accuracy

    assert [accuracy("7"), accuracy("1000")] == [0.5, 0.25]
    assert len(lab.solve_calls) == 4
    assert "was a Python object" in thinkfirst("regrade").err


def test_templates_that_change_only_the_planners_prompt_keep_their_names(lab):
    Path("terse.toml").write_text('plan_system = "Be terse."')
    templates = ["paper", "terse.toml", {"name": "kind", "plan_system": "Be kind."}, {"plan_system": "Be bold."}]
    runs = agents.evaluate(data=ROWS, executor="solver", planner=["sonnet", "none"], template=templates)
    names = [each.run.name.removeprefix("rows/solver/") for each in runs]
    assert names[:3] == ["sonnet", "sonnet/template-terse", "sonnet/template-kind"]
    assert names[3].startswith("sonnet/template-dict-")
    assert names[4:] == ["none"]
    assert {call["system"] for call in lab.plan_calls} > {"Be terse.", "Be kind.", "Be bold."}

    for treatment, baseline in (("template=terse", "none"), ("template=terse", "template=kind")):
        (compared,) = thinkfirst("stats", "--compare", treatment, baseline, "--json").json
        assert compared["confounds"] == []
    thinkfirst("report", "--x", "template", "--to", "csv", "--output", "report")
    (table,) = Path("report").rglob("table-axis*.csv")
    assert all(name in table.read_text() for name in ("paper", "terse", "kind"))

    thinkfirst("export", "--run", "template=terse", "--output", "terse.jsonl")
    (again,) = thinkfirst("eval", "terse.jsonl", "--db", "other.db", "--json").json
    assert again["condition"] == runs[1].run.condition
