import json
from pathlib import Path

import pytest

from tests.support.commands import thinkfirst
from tests.support.lab import DIFFUSION, answer, is_plan, number_in, texts, traces

ARMS = ("--corrupt", "none,wrong-strategy,mismatched", "--limit", 5)


def generate(*more):
    planner = () if "--planner" in more else ("--planner", "sonnet")
    result = thinkfirst("plans", "generate", "--data", "sums.jsonl", *planner, "--json", *more)
    assert result.status == 0, result.err
    return result.json


def test_plans_travel_to_a_machine_with_no_key(lab, monkeypatch):
    lab.eval(*ARMS, "--db", "direct.db")
    lab.server.requests.clear()
    assert [each["kind"] for each in generate(*ARMS, "--db", "laptop.db")] == ["plan", "wrong-strategy"]
    assert not lab.solve_calls
    assert thinkfirst("plans", "export", "--output", "plans.jsonl", "--db", "laptop.db").status == 0
    bought = len(lab.plan_calls)
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    assert thinkfirst("plans", "import", "plans.jsonl", "--json").json["added"] == bought
    assert thinkfirst("plans", "import", "plans.jsonl", "--json").json == {
        "added": 0,
        "already_stored": bought,
        "differing": 0,
    }
    runs = lab.eval(*ARMS).json
    assert [texts(run) for run in "123"] == [texts(run, "direct.db") for run in "123"]
    assert runs[0]["planner_model"] == "claude-sonnet-4-6"
    assert "ANTHROPIC_API_KEY" in lab.eval(*ARMS, "--budget", 50, status=2).err


def test_generated_plans_are_the_ones_eval_asks_for(lab):
    generate(*ARMS)
    assert lab.new_calls(*ARMS) == (0, 15)


def test_a_plan_file_is_a_planner(lab):
    Path("mine.csv").write_text("ID;Plan\n" + "".join(f"p{n};Start from {n} and add.\n" for n in range(30)))
    (run,) = lab.eval("--planner", "file:mine.csv").json
    assert (run["accuracy"], len(lab.plan_calls)) == (1, 0)
    Path("mine.csv").write_text("id,plan\np1,Add.\n")
    assert "no plan for 29 of the 30" in lab.eval("--planner", "file:mine.csv", status=2).err


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 2}, "Upgrade"),
        ({"budget": "lots"}, "budget"),
        ({"planner": None}, "planner"),
        ({"cost_usd": "free"}, "cost_usd"),
    ],
)
def test_a_bad_plan_file_imports_nothing(change, cause):
    good = {"problem": "One?", "planner": "sonnet", "format": "hybrid", "budget": 100, "plan": "Count."}
    Path("plans.jsonl").write_text(f"{json.dumps(good)}\n{json.dumps(good | change)}\n")
    result = thinkfirst("plans", "import", "plans.jsonl")
    assert result.status == 2
    assert cause in result.err
    assert "line 2" in result.err
    assert not Path("thinkfirst.db").exists()


def test_a_mismatched_plan_is_anothers_whatever_the_limit(lab):
    for limit in (3, 30):
        lab.eval("--corrupt", "mismatched", "--limit", limit, "--db", limit)
    few, whole = traces("1", "3"), traces("1", "30")
    assert all(whole[label]["plan_shown"] == trace["plan_shown"] for label, trace in few.items())
    assert all(trace["plan_shown"] != trace["plan"] for trace in whole.values())
    assert sorted(trace["plan_shown"] for trace in whole.values()) == sorted(trace["plan"] for trace in whole.values())


def test_random_tokens_take_the_room_of_the_real_plan(lab):
    lab.eval(*DIFFUSION, "--corrupt", "none,random-tokens", "--limit", 4)
    real = traces("1")
    for label, trace in traces("2").items():
        assert trace["plan"] == real[label]["plan"] != trace["plan_shown"]
        assert trace["input_tokens"] == real[label]["input_tokens"]


def test_redaction_removes_a_leak_and_says_where_there_was_none(lab):
    lab.server.respond = lambda body: "It comes to 1,003." if is_plan(body) and number_in(body) == 3 else answer(body)
    _, redacted = lab.eval("--corrupt", "none,redact-answer").json
    before, after = traces("1")["p3"], traces("2")["p3"]
    assert (before["leak"], after["leak"], after["plan_shown"]) == ("true", "none", "It comes to ?.")
    assert redacted["unchanged_plans"] == 29
    assert len(lab.solve_calls) == 31  # an unchanged plan is the same generation


def test_an_imported_plan_serves_the_request_that_it_was_written_for(lab, monkeypatch):
    Path("hint.toml").write_text('plan_lines = "Hint: {plan}"')
    Path("brief.toml").write_text('plan_system = "Be brief."')
    lab.server.respond = lambda body: f"Plan {body['temperature']} {body['system'][:2]}" if is_plan(body) else "1"
    for flags in (("--planner-temperature", 1), ("--template", "brief.toml"), ()):
        generate("--limit", 2, "--executor", "solver", *flags, "--db", "laptop.db")
    assert thinkfirst("plans", "export", "plans.jsonl", "--db", "laptop.db").status == 0
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert thinkfirst("plans", "import", "plans.jsonl", "--json").json["added"] == 6
    for flags, plan in [
        ((), "Plan 0.3 Yo"),
        (("--template", "hint.toml"), "Plan 0.3 Yo"),
        (("--template", "brief.toml"), "Plan 0.3 Be"),
        (("--planner-temperature", 1), "Plan 1.0 Yo"),
    ]:
        (run,) = lab.eval("--limit", 2, *flags).json
        assert {trace["plan"] for trace in traces(run["id"]).values()} == {plan}
    Path("reworded.toml").write_text('[grid]\nplanner = "sonnet"\n[formats]\nhybrid = "One word."')
    assert "ANTHROPIC_API_KEY" in lab.eval("reworded.toml", "--limit", 2, status=2).err
    Path("warm.jsonl").write_text("".join(Path("plans.jsonl").read_text().splitlines(keepends=True)[:2]))
    assert thinkfirst("plans", "import", "warm.jsonl", "--db", "warm.db").status == 0
    assert "another prompt, temperature" in lab.eval("--limit", 2, "--db", "warm.db", status=2).err


def test_a_hosted_writers_plans_are_generated_for_a_self_planner(lab):
    made = generate("--planner", "self", "--corrupt", "wrong-strategy", "--writer", "haiku", "--limit", 2)
    assert [(each["planner"], each["kind"], each["n"]) for each in made] == [("haiku", "wrong-strategy", 2)]


def test_a_plan_file_survives_a_data_frame(lab):
    rows = "".join(f"What is {n} + 1000?,sonnet,hybrid,100.0,Count.,7.0,0.5\n" for n in range(30))
    Path("plans.csv").write_text(f"problem,planner,format,budget,plan,output_tokens,cost_usd\n{rows}")
    assert thinkfirst("plans", "import", "plans.csv", "--json").json["added"] == 30
    assert lab.eval("--limit", 2).json[0]["plan_tokens"] == 7
    assert lab.eval("--limit", 2, "--planner", "file:plans.csv", "--budget", 100).json[0]["n"] == 2


@pytest.mark.parametrize(
    ("planner", "known"), [("sonnet", True), ("self", True), ("hf:some/model", True), ("sonnet.", False)]
)
def test_plans_that_no_planner_here_would_find_are_stored_with_a_notice(planner, known):
    plan = {"problem": "One?", "planner": planner, "format": "hybrid", "budget": 100, "plan": "Count."}
    Path("plans.jsonl").write_text(json.dumps(plan))
    result = thinkfirst("plans", "import", "plans.jsonl", "--json")
    assert result.json["added"] == 1
    assert (f"No model here is called {planner!r}" in result.err) != known
