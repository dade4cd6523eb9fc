"""The files that `eval` is given beside its data, and the flags that describe them."""

import json
from pathlib import Path

import pytest

from agents.data import Problem
from agents.graph.plan_files import read_given_plans, read_plans
from store import InputError
from tests.support.commands import thinkfirst


def plans_for(problem_ids, plan_ids):
    problems = [Problem(str(label), f"Problem {at}?") for at, label in enumerate(problem_ids)]
    Path("plans.csv").write_text("id,plan\n" + "".join(f"{label},Plan {label}.\n" for label in plan_ids))
    plans, _, _ = read_given_plans(Path("plans.csv"), problems, [problems[2].key], None, None)
    return plans[problems[2].key]


@pytest.mark.parametrize(
    ("problem_ids", "plan_ids"),
    [(range(40), range(1, 41)), (range(40), range(1, 11)), (range(40), [2, 40]), (range(1, 41), range(40))],
)
def test_no_problem_gets_its_neighbours_plan(problem_ids, plan_ids):
    with pytest.raises(InputError, match="neighbour's plan"):
        plans_for(problem_ids, plan_ids)


def test_plans_match_by_id_where_that_is_sure():
    assert plans_for(range(40), range(40)) == plans_for(range(40), [2, 17]) == "Plan 2."
    assert plans_for(range(1, 41), ["2.0", "3.0"]) == "Plan 3.0."
    with pytest.raises(InputError, match="several problems have the id 7"):
        plans_for([6, 7, 7], [6, 7])


def test_eval_reads_its_files_in_a_named_encoding_and_with_no_header():
    Path("mine.tsv").write_bytes("Masz 5 zł. Ile?\t5\n".encode("cp1250"))
    Path("plans.csv").write_bytes("id,plan\n0,Policz złote.\n".encode())
    flags = ("--data", "mine.tsv", "--no-header", "--encoding", "cp1250", "--planner", "file:plans.csv")
    result = thinkfirst("eval", *flags, "--executor", "mini")
    assert result.status == 0 and "Windows-1252" not in result.err, result.err
    (trace,) = thinkfirst("traces", "--json").json
    assert (trace["problem"], trace["gold"], trace["plan"]) == ("Masz 5 zł. Ile?", "5", "Policz złote.")


def test_the_encoding_holds_for_plan_template_instruction_and_experiment_files():
    files = {
        "mine.csv": "question,answer\nMasz 5 zł. Ile?,5\n",
        "plans.csv": "id,plan\n0,Policz złote.\n",
        "asking.txt": "Odpowiedź:",
        "layout.toml": 'plan_lines = "Wskazówkę: {plan} "\n',
        "mine.toml": '# Doświadczenie\n[grid]\nexecutor = "mini"\n',
    }
    for name, text in files.items():
        Path(name).write_bytes(text.encode("cp1250"))
    flags = ("--data", "mine.csv", "--planner", "file:plans.csv", "--instruction", "asking.txt")
    result = thinkfirst("eval", "mine.toml", *flags, "--template", "layout.toml", "--encoding", "cp1250")
    assert result.status == 0 and "Windows-1252" not in result.err, result.err
    thinkfirst("export", "--output", "run.jsonl")
    exported = json.dumps(list(map(json.loads, Path("run.jsonl").read_bytes().splitlines())), ensure_ascii=False)
    assert all(words in exported for words in ("5 zł", "Policz złote.", "Odpowiedź:", "Wskazówkę"))
    Path("saved.jsonl").write_bytes(Path("run.jsonl").read_text(encoding="utf-8").encode("cp1250"))
    repeated = thinkfirst("eval", "saved.jsonl", "--encoding", "cp1250", "--dry-run")
    assert repeated.status == 0, repeated.err


def test_a_plans_cost_is_read_under_any_spelling_and_a_budget_that_reads_two_ways_is_refused():
    table = "Problem;Planner;Format;Budget;Cost USD;Plan\n1+1?;sonnet;hybrid;{};0.5;Add.\n"
    Path("plans.csv").write_text(table.format("1000.0"))
    (plan,) = read_plans(Path("plans.csv"))
    assert (plan.slot.budget, plan.generation.cost_usd) == (1000, 0.5)
    Path("plans.csv").write_text(table.format("1.000"))
    with pytest.raises(InputError, match="line 2: the budget"):
        read_plans(Path("plans.csv"))


def test_plans_are_imported_in_a_named_encoding():
    Path("plans.csv").write_bytes(
        "problem,planner,format,budget,plan\n5 zł?,sonnet,hybrid,100,Policz złote.\n".encode("cp1250")
    )
    result = thinkfirst("plans", "import", "plans.csv", "--encoding", "cp1250")
    assert result.status == 0 and "Windows-1252" not in result.err, result.err
    thinkfirst("plans", "export", "--output", "plans.jsonl")
    assert json.loads(Path("plans.jsonl").read_bytes())["plan"] == "Policz złote."
