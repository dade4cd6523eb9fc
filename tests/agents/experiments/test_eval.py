import asyncio
import json
import random
import shutil
import time
from pathlib import Path

import pytest

import agents
from tests.support.checkpoints import ROBERTA, SMOL
from tests.support.commands import TINY, thinkfirst
from tests.support.lab import DIFFUSION, answer, is_plan, number_in, sql, texts, traces, write_problems
from tests.support.servers import Answer, Fault, Server, message_text


def test_plan_diffuse_store_compare(lab):
    runs = lab.eval(*DIFFUSION, "--planner", "sonnet,self,none", "--budget", 12, "--limit", 6).json
    assert [(run["planner"], run["n"], run["errors"]) for run in runs] == [
        ("sonnet", 6, 0),
        ("self", 6, 0),
        ("none", 6, 0),
    ]
    assert thinkfirst("runs", "--json").json == runs
    for trace in traces("self").values():
        assert trace["plan_tokens"] <= 12
        assert trace["prompt"].endswith("<reasoning>")
    assert sql("SELECT DISTINCT settings ->> 'gen_length' FROM generation WHERE role = 'plan'") == [(None,), (16,)]
    label, planned = next(iter(traces("sonnet").items()))
    assert planned["prompt"].replace(f"Plan:\n{planned['plan']}\n\n", "") == traces("none")[label]["prompt"]
    assert planned["plan"][:20] in thinkfirst("show", planned["id"]).out
    (comparison,) = thinkfirst("stats", "--compare", "sonnet", "self", "--json").json
    assert comparison["n"] == 6


def test_the_gold_never_reaches_a_model_and_the_key_never_the_store(lab):
    Path("sums.jsonl").write_text(json.dumps({"question": "What is 3 + 1000?", "answer": 987654, "hint": "secret"}))
    lab.eval()
    assert not any("987654" in json.dumps(body) or "secret" in json.dumps(body) for body in lab.server.requests)
    assert b"sk-test-key" not in Path("thinkfirst.db").read_bytes()


def test_batch_size_changes_no_text_even_when_sampling(lab):
    for size in (1, 4):
        lab.eval(
            *DIFFUSION,
            "--planner",
            "self",
            "--budget",
            8,
            "--temperature",
            0.7,
            "--limit",
            6,
            "--batch-size",
            size,
            "--db",
            size,
        )
    assert texts("self", "1") == texts("self", "4")


def test_an_answer_is_never_taken_from_the_plan(lab):
    rows = [
        {"question": "What is 3 + 4?", "answer": 99, "plan": "Add."},
        {"question": "Count. " * 40, "answer": 99, "plan": r"\boxed{99}"},
    ]
    Path("two.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    lab.eval(*DIFFUSION, "--data", "two.jsonl", "--planner", "file:two.jsonl")
    found = traces("1").values()
    assert len(found) == 2
    for trace in found:
        assert trace["answer"] != "99"
        assert trace["correct"] is False
        assert not any(part in trace["completion"] for part in ("boxed", "Count.", "What is", "<|"))


def test_replies_out_of_order_reach_their_own_problems(lab):
    def late(body):
        time.sleep(random.Random(number_in(body)).random() / 50)
        return answer(body)

    lab.server.respond = late
    for workers in (1, 8):
        lab.configure(f"concurrency = {workers}")
        lab.eval(*DIFFUSION, "--limit", 20, "--db", workers)
        assert lab.server.peak_in_flight <= workers
    assert lab.server.peak_in_flight > 1
    assert len(texts("sonnet", "1")) == 20
    assert texts("sonnet", "1") == texts("sonnet", "8")


def test_ending_early_and_running_out_are_told_from_wrong(lab):
    write_problems(10)
    replies = {1: "First we", 3: "First we", 5: "First we", 7: Answer("First we add and", cut=True)}
    lab.server.respond = lambda body: replies.get(number_in(body)) or answer(body)
    (run,) = lab.eval("--planner", "none").json
    assert (run["n"], run["ended_early"], run["out_of_canvas"], run["accuracy"]) == (10, 3, 1, 0.5)
    assert traces("none")["p9"]["reason"] == "wrong-answer"


def test_a_plan_adds_compute_and_no_output(lab):
    lab.eval(*DIFFUSION, "--planner", "sonnet,none", "--limit", 1, "--ban-eos", "--steps", 2)
    (planned,), (bare,) = traces("sonnet").values(), traces("none").values()
    assert max(planned["output_tokens"], bare["output_tokens"]) <= 16 < bare["input_tokens"] < planned["input_tokens"]
    assert planned["flops"] / planned["forward_passes"] > bare["flops"] / bare["forward_passes"]


def test_solve_and_eval_give_the_same_prompt_and_text(lab):
    lab.eval(*DIFFUSION, "--limit", 5)
    batched = next(iter(traces("sonnet").values()))
    alone = thinkfirst(
        "solve", batched["problem"], *DIFFUSION, "--planner", "sonnet", "--db", "alone.db", "--json"
    ).json
    assert (alone["prompt"], alone["completion"]) == (batched["prompt"], batched["completion"])


def test_a_change_recomputes_only_what_depends_on_it(lab):
    rows = write_problems(4)
    assert lab.new_calls() == (4, 4)
    assert lab.new_calls() == (0, 0)
    assert lab.new_calls("--seed", 7, "--name", "again") == (0, 0)
    assert lab.new_calls("--planner", "haiku") == (4, 4)
    assert lab.new_calls("--budget", 50) == (4, 4)
    assert lab.new_calls("--plan-seed", 1) == (4, 0)  # the mock wrote the same plans again
    assert lab.new_calls("--gen-length", 99) == (0, 4)
    Path("wording.toml").write_text('plan_lines = "Hint: {plan}\\n"')
    assert lab.new_calls("--template", "wording.toml") == (0, 4)
    rows[0]["question"] = "What is 77 + 1000?"
    Path("sums.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert lab.new_calls() == (1, 1)
    rows[0]["answer"] = 1077
    Path("sums.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert lab.new_calls() == (0, 0)
    assert [run["accuracy"] for run in thinkfirst("runs", "--json").json[-2:]] == [0.75, 1.0]


def test_other_steps_or_other_weights_at_the_same_path_are_computed_anew(lab):
    from safetensors.torch import load_file, save_file

    def completions(*more):
        lab.eval(*DIFFUSION, "--executor", "./model", "--limit", 2, *more)
        return sql("SELECT count(*) FROM generation WHERE role = 'completion'")[0][0]

    shutil.copytree(TINY / "llada", "model")
    assert [completions(), completions("--batch-size", 1), completions("--steps", 4)] == [2, 2, 4]
    shard = next(Path("model").glob("*00002*.safetensors"))
    changed = {name: tensor * 1.5 for name, tensor in load_file(shard).items()}
    shard.unlink()
    save_file(changed, shard)
    assert completions() == 6
    assert len(lab.plan_calls) == 2


def test_raising_the_limit_extends_the_same_run(lab):
    lab.eval("--limit", 5)
    first = texts("1")
    assert lab.new_calls("--limit", 12) == (7, 7)
    (run,) = thinkfirst("runs", "--json").json
    assert run["n"] == 12
    assert first.items() <= texts("1").items()


def test_a_shared_plan_is_paid_once_and_counted_in_each_arm(lab):
    result = lab.eval("--limit", 10, "--corrupt", "none,shuffled")
    assert "Spent now: $0.0210" in result.err
    assert [run["cost_usd"] for run in result.json] == pytest.approx([0.021, 0.021])
    assert [trace["cost_usd"] for trace in traces("2").values()] == pytest.approx([0.0021] * 10)
    (unpriced,) = lab.eval("--limit", 2, "--planner", "anthropic:claude-unlisted").json
    assert unpriced["cost_usd"] is None
    assert "unknown" in thinkfirst("runs").out


def test_greedy_seeds_are_one_run_and_sampled_seeds_are_several(lab):
    result = lab.eval("--limit", 3, "--seed", "1,2,3")
    assert [run["seeds"] for run in result.json] == [[1, 2, 3]]
    assert "zero by construction" in result.err
    assert lab.new_calls("--limit", 3, "--seed", "1,2", "--temperature", 0.5) == (0, 6)


def test_an_overlong_prompt_is_that_problems_error(lab):
    rows = [
        {"id": "long", "question": "Count. " * 900, "answer": 1},
        {"id": "short", "question": "Count.", "answer": 1},
    ]
    Path("two.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (run,) = lab.eval(*DIFFUSION, "--data", "two.jsonl", "--planner", "none", status=1).json
    assert (run["n"], run["errors"]) == (1, 1)
    assert traces("none")["long"]["correct"] is None
    assert "context" in traces("none")["long"]["error"]


@pytest.mark.parametrize("fault", [Fault.EMPTY, Fault.REFUSAL])
def test_an_empty_or_refused_hosted_plan_is_an_error_and_is_not_cached(lab, fault):
    lab.server.respond = lambda body: fault if is_plan(body) and number_in(body) == 4 else answer(body)
    (run,) = lab.eval(status=1).json
    assert (run["n"], run["errors"], run["accuracy"]) == (29, 1, None)
    lab.server.respond = answer
    assert lab.new_calls() == (1, 1)


def test_an_empty_balance_stops_the_run_at_once(lab):
    lab.server.respond = lambda body: Fault.NO_CREDIT
    result = lab.eval(status=1)
    assert len(lab.server.requests) <= 8
    assert result.json[0]["n"] == 0
    assert result.err.splitlines()[-1].startswith("Error: ")


def test_a_missing_key_stops_before_any_weights_load_and_stored_plans_need_none(lab, monkeypatch):
    lab.eval("--limit", 3, "--template", "mini")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    with monkeypatch.context() as patch:
        patch.setattr("agents.models.local.weights.Weights.load", lambda *_: pytest.fail("weights were loaded"))
        refused = lab.eval(*DIFFUSION, "--limit", 4, status=2)
    assert "ANTHROPIC_API_KEY" in refused.err
    assert len(refused.err.splitlines()) == 1
    assert lab.eval(*DIFFUSION, "--limit", 3).json[0]["n"] == 3


def test_skip_unavailable_runs_the_rest_and_lists_what_it_left(lab, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    result = lab.eval("--planner", "sonnet,none", "--limit", 2, "--skip-unavailable")
    assert [run["planner"] for run in result.json] == ["none"]
    assert "Skipping sums/solver/sonnet" in result.err


def test_each_model_loads_once(lab, monkeypatch):
    from agents.models.local.weights import Weights

    loads, load = [], Weights.load
    monkeypatch.setattr(Weights, "load", lambda self, *rest: loads.append(self.label) or load(self, *rest))
    executors = f"{TINY / 'llada'},{TINY / 'dream'}"
    runs = lab.eval(
        *DIFFUSION, "--executor", executors, "--planner", "self,none", "--budget", 8, "--steps", "2,4", "--limit", 2
    ).json
    assert len(runs) == 8
    assert len(loads) == 2


def test_a_users_instruction_and_grader_are_used(lab):
    Path("say.txt").write_text("Think in French.\r\n", encoding="utf-16")
    Path("mine.py").write_text("def lenient(completion, gold):\n    return 'boxed' in completion\n")
    (run,) = lab.eval("--planner", "none", "--limit", 6, "--instruction", "say.txt", "--grader", "mine.py:lenient").json
    assert run["accuracy"] == 1
    assert all(message_text(body).startswith("Think in French.\n\nWhat is") for body in lab.solve_calls)


def test_another_grader_grades_the_same_run_again_with_no_call(lab):
    lab.eval("--limit", 3)
    assert lab.new_calls("--limit", 3, "--grader", "exact") == (0, 0)
    assert sql("SELECT DISTINCT run_id, kind FROM trace JOIN verdict ON trace_id = id") == [(1, "exact")]


def test_the_python_api_works_inside_a_running_loop(lab):
    async def notebook():
        runs = agents.evaluate(data=Path("sums.jsonl"), executor="solver", planner=["sonnet", "none"], limit=30)
        return runs, agents.solve("What is 3 + 1000?", executor="solver", planner="sonnet", answer=1003)

    runs, trace = asyncio.run(notebook())
    assert [run.accuracy for run in runs] == [1.0, 0.5]
    assert (trace.answer, trace.correct) == ("1003", True)


def test_nothing_is_uploaded_when_the_shell_has_tracing_on(lab, monkeypatch):
    from langchain_core.tracers.langchain import wait_for_all_tracers
    from langsmith.utils import get_env_var

    with Server() as collector:
        for name, value in {"TRACING": "true", "ENDPOINT": collector.url, "API_KEY": "any"}.items():
            monkeypatch.setenv(f"LANGSMITH_{name}", value)
        get_env_var.cache_clear()
        lab.eval("--limit", 2)
        wait_for_all_tracers()
        get_env_var.cache_clear()
        assert collector.exchanges == []


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--planner", "sonet"), "sonnet"),
        (("--format", "hybird"), "hybrid"),
        (("--corrupt", "shufled"), "shuffled"),
        (("--corrupt", "random-tokens"), "tokenizer"),
        (("--budget", "many"), "--budget"),
        (("--budget", "0.001x"), "no tokens"),
        (("--temperature", "nan"), "--temperature"),
        (("--limit", 0), "--limit"),
        (("--max-cost", -1), "--max-cost"),
        (("--name", "12"), "--name"),
        (("--benchmark", "gsm8"), "gsm8k"),
        (("--data", "absent.csv"), "absent.csv"),
        (("--template", "absent.toml"), "absent.toml"),
        (("--sequential",), "nothing to compare"),
        (("--executor", "llada", "--gen-length", 100), "block_length"),
        (("--no-such-flag",), "--no-such-flag"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(lab, flags, cause):
    result = lab.eval(*flags, status=2)
    assert len(result.err.splitlines()) == 1
    assert cause in result.err
    assert not lab.server.requests
    assert not Path("thinkfirst.db").exists()


@pytest.mark.slow
def test_real_pretrained_weights_run_end_to_end():
    models = ("--planner", f"hf:{SMOL}", "--executor", ROBERTA)
    sizes = ("--limit", 2, "--gen-length", 32, "--steps", 4, "--budget", 12)
    result = thinkfirst("eval", "--benchmark", "mini-math", *models, *sizes, "--json")
    assert result.status == 0, result.err
    assert result.json[0]["n"] == 2
    assert all(trace["plan"] and "<mask>" not in trace["completion"] for trace in traces("1").values())


def test_none_turns_off_what_a_preset_turns_on(lab):
    lab.configure(f'[models.fast]\nmodel = "{DIFFUSION[1]}"\ndecoding = {{ threshold = 0.9 }}')
    fast = (*DIFFUSION, "--executor", "fast", "--limit", 1)
    lab.eval(*fast, "--threshold", "none,0.9")
    assert sql("SELECT condition ->> 'threshold' FROM run ORDER BY id") == [(None,), (0.9,)]
    assert "decides the steps" in lab.eval(*fast, "--steps", "8,16").err


@pytest.mark.parametrize("planner", ["mini-ar", "self"])
def test_a_budget_past_the_planners_context_is_bad_input(planner):
    result = thinkfirst(
        "eval", "--benchmark", "mini-math", "--executor", "mini", "--planner", planner, "--budget", 8000, "--limit", 2
    )
    assert (result.status, len(result.err.splitlines())) == (2, 1), result.err
    assert "--budget" in result.err
    assert not Path("thinkfirst.db").exists()
