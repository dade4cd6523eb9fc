"""`cascade` and `vote`, from flags and from files."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from agents.experiments.solving import solve_problem
from agents.experiments.spec import flag_grid
from agents.models.catalog import Machine
from tests.support.commands import TINY, thinkfirst
from tests.support.lab import DIFFUSION, answer, number_in, sql, texts, traces
from tests.support.servers import error, message_text

GRID = '[benchmarks.sums]\ndata = "sums.jsonl"\n[grid]\nbenchmark = "sums"\nexecutor = "solver"\n'


def unsure_of_odd_numbers(body):
    """With no plan, each draw gives another wrong answer to an odd problem."""
    text = answer(body)
    return text.replace("{7}", "{8}") if body.get("temperature") else text


def run_file(text, *more, status=0):
    Path("study.toml").write_text(text)
    result = thinkfirst("eval", "study.toml", "--json", *more)
    assert result.status == status, result.err
    return result


def forget_confidence():
    with closing(sqlite3.connect("thinkfirst.db")) as connection, connection:
        connection.execute("UPDATE generation SET details = json_remove(details, '$.confidence', '$.confidences')")
        connection.execute("UPDATE trace SET confidence = NULL")


def test_a_live_cascade_is_the_replay_of_the_bare_and_the_planned_run(lab):
    lab.eval(*DIFFUSION, "--planner", "none,sonnet", "--limit", 6)
    bare, planned = traces(1), traces(2)
    accept = sorted(trace["confidence"] for trace in bare.values())[3]
    made = sql("SELECT count(*) FROM generation")
    (run,) = lab.eval(*DIFFUSION, "--graph", "cascade", "--accept", accept, "--limit", 6).json
    assert sql("SELECT count(*) FROM generation") == made
    assert run["plans"] == 3
    for label, trace in traces(3).items():
        used = [bare[label]] if bare[label]["confidence"] >= accept else [bare[label], planned[label]]
        assert (trace["plan"], trace["completion"]) == (used[-1]["plan"], used[-1]["completion"])
        assert [call["role"] for call in trace["calls"]] == ["completion", "plan", "completion"][: 2 * len(used) - 1]
        for measure in ("cost_usd", "latency_s", "flops"):
            assert trace[measure] == pytest.approx(sum(each[measure] for each in used))
    escalated = next(trace["id"] for trace in traces(3).values() if trace["plan"])
    assert "*3  completion" in thinkfirst("show", escalated).out


def test_a_completion_with_no_confidence_is_run_again_only_for_a_graph_that_needs_it(lab):
    bare = (*DIFFUSION, "--planner", "none", "--limit", 2)
    lab.eval(*DIFFUSION, "--planner", "none,sonnet", "--limit", 2)
    before = sql("SELECT confidence FROM trace WHERE run_id = 1")
    forget_confidence()
    assert "run again" not in lab.eval(*bare).err
    cascade = (*DIFFUSION, "--graph", "cascade", "--accept", 1, "--limit", 2)
    assert lab.eval(*cascade, "--dry-run").json["new_calls"] == 4
    assert "run again" in lab.eval(*cascade).err
    assert sql("SELECT confidence FROM trace WHERE run_id = 1") == [pytest.approx(row) for row in before]
    assert sql("SELECT count(*), count(confidence) FROM trace") == [(6, 6)]
    assert sql("SELECT count(*) FROM generation") == [(6,)]


def test_agreement_serves_an_executor_with_no_confidence_and_is_forecast_as_a_range(lab):
    lab.server.respond = unsure_of_odd_numbers
    assert "--signal agreement" in lab.eval("--graph", "cascade", "--accept", 0.9, status=2).err
    forecast = lab.eval("--graph", "cascade", "--dry-run").json
    assert (forecast["least_new_calls"], forecast["new_calls"], forecast["least_cost_usd"]) == (60, 120, 0)
    (run,) = lab.eval("--graph", "cascade", "--signal", "agreement").json
    assert (run["accuracy"], run["plans"], len(lab.plan_calls), len(lab.solve_calls)) == (1, 15, 15, 75)
    assert len(traces("cascade")) == 30


def test_agreement_decodes_a_diffusion_model_at_half_the_block_length(lab):
    lab.eval(*DIFFUSION, "--graph", "cascade", "--signal", "agreement", "--limit", 1)
    (trace,) = traces(1).values()  # the tiny model gives no answer, and two missing answers do not agree
    assert [call["settings"].get("block_length") for call in trace["calls"]] == [8, 4, None, 8]


def test_the_batch_api_buys_only_the_plans_that_a_cascade_turns_out_to_need(lab):
    lab.server.respond = unsure_of_odd_numbers
    (run,) = lab.eval("--graph", "cascade", "--batch-api").json
    assert (run["n"], run["accuracy"], len(lab.server.batches), len(lab.plan_calls)) == (30, 1, 1, 15)


def test_rungs_cost_what_they_all_cost_and_survive_export_and_repeat(lab):
    lab.server.respond = lambda body: "Guess." if body["model"].count("haiku") else unsure_of_odd_numbers(body)
    rungs = '[{ planner = "none" }, { planner = "haiku" }, { planner = "sonnet", budget = 150 }]'
    (run,) = run_file(
        f'{GRID}graph = "thrifty"\n[graphs.thrifty]\nkind = "cascade"\nrungs = {rungs}\n', "--limit", 4
    ).json
    assert (run["planner"], run["accuracy"], run["condition"]["graph"]) == ("sonnet", 1, "thrifty")
    assert run["cost_usd"] == pytest.approx(sql("SELECT sum(cost_usd) FROM generation")[0][0])
    assert {body["max_tokens"] for body in lab.plan_calls} == {100, 150}

    assert thinkfirst("export", "--output", "runs.jsonl").status == 0
    assert thinkfirst("import", "runs.jsonl", "--from", "thinkfirst", "--db", "copy.db").status == 0
    assert thinkfirst("export", "--db", "copy.db").out == Path("runs.jsonl").read_text()
    lab.server.requests.clear()
    (again,) = thinkfirst("eval", "runs.jsonl", "--db", "again.db", "--json").json
    assert (again["condition"], lab.plan_calls, texts(1, "again.db")) == (run["condition"], [], texts(1))


def test_plans_generate_writes_every_plan_that_a_vote_will_ask_for(lab):
    vote = ("--graph", "vote", "--samples", 3, "--limit", 2)
    assert thinkfirst("plans", "generate", "--data", "sums.jsonl", "--planner", "sonnet", *vote).status == 0
    assert (len(lab.plan_calls), len(lab.solve_calls)) == (6, 0)
    assert lab.new_calls(*vote)[0] == 0
    assert lab.new_calls("--limit", 2) == (0, 0)  # the first member is the single graph's solution


@pytest.mark.parametrize(
    ("said", "winner", "grader"),
    [
        (["7", "1,000", "1000.0"], 1, "numeric"),  # by the grader's equality
        ([None, None, "7"], 2, "numeric"),  # a missing answer has no vote
        (["7", "1000", None], 0, "numeric"),
        ([None, None, None], 0, "numeric"),
        (["7", "1 1/2", "11/2"], 0, "math"),
    ],
)
def test_the_commonest_answer_wins(lab, said, winner, grader):
    replies = [f"Member {at}." + (f" \\boxed{{{each}}}" if each else "") for at, each in enumerate(said)]
    lab.server.respond = lambda body: replies[body["max_tokens"] - 10]
    members = ", ".join(f"{{ gen_length = {10 + at} }}" for at in range(3))
    table = f'[graphs.poll]\nkind = "vote"\nmembers = [{members}]\n'
    run_file(f'{GRID}graph = "poll"\n{table}', "--limit", 1, "--grader", grader)
    (trace,) = traces(1).values()
    assert ([call["text"] for call in trace["calls"]], trace["completion"]) == (replies, replies[winner])


def test_the_most_confident_solution_settles_a_tied_vote_and_seeds_are_runs_of_their_own(lab):
    vote = ("--planner", "none", "--graph", "vote", "--samples", 3, "--temperature", 1, "--limit", 1)
    assert len(lab.eval(*DIFFUSION, *vote, "--seed", "1,2").json) == 2
    assert sql("SELECT count(*) FROM generation") == [(6,)]
    (trace,) = traces(1).values()
    assert trace["confidence"] == max(call["confidence"] for call in trace["calls"])


def test_a_vote_stops_at_the_cap_and_resumes(lab):
    vote = ("--graph", "vote", "--samples", 3, "--limit", 6)
    assert "cost cap" in lab.eval(*vote, "--max-cost", 0.02, status=1).err
    assert sql("SELECT sum(cost_usd) FROM generation")[0][0] <= 0.02
    assert lab.eval(*vote).json[0]["n"] == 6
    assert len(lab.plan_calls) == 18


def test_a_graph_whose_solutions_would_all_be_the_same_is_the_single_graph(lab):
    result = lab.eval("--planner", "none", "--graph", "single,vote,cascade", "--limit", 1)
    assert ([run["condition"].get("graph") for run in result.json], len(lab.solve_calls)) == ([None], 1)
    assert "runs as the single graph" in result.err


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('kind = "cascad"', "cascade"),
        ('kind = "vote"\naccept = 0.5', "accept"),
        ('kind = "cascade"\naccept = 2', "accept cannot be 2"),
        ('kind = "cascade"\nrungs = [{ planner = "none" }]', "at least 2"),
        ('kind = "cascade"\nrungs = [{}, { budgett = 5 }]', "budget"),
        ('kind = "vote"\nmembers = [{}, { graph = "vote" }]', "cannot change graph"),
        ('kind = "vote"\nmembers = [{}, { planner = "sonet" }]', "sonnet"),
    ],
)
def test_a_faulty_graph_table_gets_one_line_before_any_call(lab, table, cause):
    result = run_file(f'{GRID}graph = "mine"\n[graphs.mine]\n{table}\n', status=2)
    assert (cause in result.err, len(result.err.splitlines()), lab.server.requests) == (True, 1, [])


def test_the_drawing_is_of_the_graph_that_would_run():
    bare = thinkfirst("graph", "--planner", "none").out
    assert "__start__ --> execute" in bare and "plan" not in bare
    cascade, vote = json.loads(thinkfirst("graph", "--graph", "cascade,vote", "--json").out)["graphs"]
    assert "next rung" in cascade["mermaid"] and "tally --> grade" in vote["mermaid"]


def repeated(*flags):
    """The run that repeating the stored one's export gives."""
    assert thinkfirst("export", "--output", "runs.jsonl").status == 0
    result = thinkfirst("eval", "runs.jsonl", "--db", "again.db", "--json", *flags)
    assert result.status == 0, result.err
    return result.json[0]


def test_each_member_is_repeated_with_its_own_prompts_corruption_and_code(lab):
    Path("mine.py").write_text("def plan(problem):\n    return 'Add.'\n")
    Path("brief.txt").write_text("Be brief.")
    members = (
        '{ planner = "haiku", template = "terse", format = "mine" }, { planner = "mine.py:plan" }, '
        '{ planner = "none", instruction = "brief.txt" }, { planner = "sonnet", corrupt = "shuffled" }'
    )
    (run,) = run_file(
        f'{GRID}graph = "poll"\nplanner = "llama"\n[graphs.poll]\nkind = "vote"\nmembers = [{members}]\n'
        '[templates.terse]\nplan_message = "Hint, {format}: {problem}"\n[formats]\nmine = "in a line"\n',
        *("--limit", 1),
    ).json
    asked = sorted(map(message_text, lab.solve_calls))
    Path("brief.txt").unlink()
    lab.server.requests.clear()
    assert repeated("--planner", "mine.py:plan")["condition"] == run["condition"]
    assert (sorted(map(message_text, lab.solve_calls)), lab.plan_calls) == (asked, [])


def test_a_member_on_another_model_is_repeated_without_the_settings_that_it_would_refuse(lab):
    lab.configure(
        f'[models.served]\nmodel = "openai:mock@{lab.server.url}/v1"\ndiffusion = "vllm"\nmax_tokens = 77\n'
        f'[models.dense]\nmodel = "{TINY}/llada"\ndecoding = {{ gen_length = 8, block_length = 8, steps = 2 }}\n'
        f'[models.blocks]\nmodel = "{TINY}/sdar"\ndecoding = {{ gen_length = 4, block_length = 4 }}\n'
    )
    members = '{}, { executor = "blocks" }, { executor = "served", planner = "served" }'
    (run,) = run_file(
        f'{GRID}graph = "poll"\n[graphs.poll]\nkind = "vote"\nmembers = [{members}]\n',
        *("--executor", "dense", "--planner", "haiku", "--budget", 8, "--template", "mini", "--limit", 1),
    ).json
    lab.server.requests.clear()
    assert repeated()["condition"] == run["condition"]
    assert [body["max_tokens"] for body in lab.server.requests] == [77]


def test_one_problem_that_every_member_is_refused_does_not_stop_a_vote(lab):
    lab.server.respond = lambda body: error(403, "Your input was flagged")
    result = lab.eval("--graph", "vote", "--samples", 12, "--limit", 1, status=1)
    assert (result.json[0]["errors"], "Stopped" in result.err) == (1, False)
    assert "Stopped after" in lab.eval("--graph", "vote", "--samples", 2, status=1).err


def test_only_the_first_member_of_a_vote_is_watched():
    shown = []
    flags = {"executor": str(TINY / "llada"), "planner": "none", "graph": "vote", "samples": 3, "temperature": 1.0}
    flags |= {"gen_length": 8, "block_length": 8, "steps": 2}
    solve_problem("What is 1 + 1000?", flag_grid(flags), Machine(), None, on_step=shown.append)
    assert (len(shown), sql("SELECT count(*) FROM generation")) == (2, [(3,)])


def test_fine_tuning_pairs_of_a_cascade_hold_what_each_rungs_planner_was_asked(lab):
    lab.server.respond = lambda body: (
        "Guess." if "haiku" in body["model"] and number_in(body) % 2 else unsure_of_odd_numbers(body)
    )
    rungs = '[{ planner = "haiku", budget = 50 }, { planner = "sonnet", budget = 150 }]'
    run_file(f'{GRID}graph = "thrifty"\n[graphs.thrifty]\nkind = "cascade"\nrungs = {rungs}\n', "--limit", 6)
    for planner in ("haiku", "sonnet"):
        pairs = thinkfirst("plans", "export", "--to", "chat", "--only", "right", "--planner", planner, "--json").json
        asked = " ".join(message_text(body) for body in lab.plan_calls if planner in body["model"])
        for *prompt, plan in (pair["messages"] for pair in pairs):
            assert planner in plan["content"] and all(turn["content"] in asked for turn in prompt)


def test_the_flops_of_a_replayed_cascade_count_a_local_planners(lab):
    lab.eval(*DIFFUSION, "--planner", "self,none", "--budget", 8, "--limit", 2)
    (result,) = thinkfirst("stats", "--routing", "self", "none", "--json").json
    calls = [call for run in (1, 2) for trace in traces(run).values() for call in trace["calls"]]
    assert (len(calls), result["curve"][-1]["flops"]) == (6, pytest.approx(sum(call["flops"] for call in calls)))
    runs = thinkfirst("runs", "--json").json
    assert sum(run["flops"] + (run["plan_flops"] or 0) for run in runs) == pytest.approx(result["curve"][-1]["flops"])
