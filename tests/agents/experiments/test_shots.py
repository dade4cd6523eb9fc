"""Few-shot prompts and plain text, for served and local executors."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import agents
from agents.models.catalog import Catalog
from agents.models.protocol import Prompt, Segment
from executor import Completion
from tests.support.commands import TINY, thinkfirst
from tests.support.lab import DIFFUSION, texts, traces

EXAMPLES = [{"question": f"Double {n}.", "answer": f"Twice {n} is {2 * n}.\n#### {2 * n}"} for n in range(1, 41)]
TWO = ("--shots", 2, "--shots-from", "worked.jsonl", "--limit", 2)


@pytest.fixture(autouse=True)
def examples():
    save(EXAMPLES)


def save(rows, name="worked.jsonl"):
    Path(name).write_text("\n".join(map(json.dumps, rows)))


def reply_to(number):
    working = EXAMPLES[number - 1]["answer"]
    return f"<reasoning>\n{working}\n</reasoning>\n<answer>\n\\boxed{{{2 * number}}}\n</answer>"


def test_shots_are_the_same_turns_for_every_problem_in_both_arms_and_the_planner_sees_none(lab):
    runs = lab.eval(*TWO, "--planner", "sonnet,none").json
    assert runs[0]["name"] == "sums/solver/sonnet/shots-2/shots-from-worked"
    shots = lab.solve_calls[0]["messages"][:-1]
    assert [turn["role"] for turn in shots] == ["user", "assistant"] * 2
    assert [turn["content"] for turn in shots[1::2]] == [reply_to(1), reply_to(2)]
    assert [call["messages"][:-1] for call in lab.solve_calls] == [shots] * 4
    assert "Double" not in json.dumps(lab.plan_calls)


def test_the_shots_texts_make_the_run_and_their_file_does_not(lab):
    assert lab.new_calls("--limit", 2) == (2, 2)
    assert lab.new_calls("--limit", 2, "--shots", 0) == (0, 0)
    assert lab.new_calls(*TWO) == (0, 2)
    save(EXAMPLES[:2], "copy.jsonl")
    assert lab.eval(*TWO, "--shots-from", "copy.jsonl").json[0]["id"] == 2
    save(EXAMPLES[1:])
    assert lab.new_calls(*TWO) == (0, 2)
    assert lab.new_calls(*TWO, "--shots-as", "text") == (0, 2)
    (message,) = lab.solve_calls[0]["messages"]
    assert f"Double 2.\n\nSolution:{reply_to(2)}\n\n" in message["content"]


@pytest.mark.parametrize("graph", ["single", "vote"])
def test_an_export_repeats_its_shots_without_their_file(lab, graph):
    (run,) = lab.eval(*TWO, "--shots-as", "text", "--graph", graph, "--temperature", 1).json
    thinkfirst("export", "--output", "runs.jsonl")
    Path("worked.jsonl").unlink()
    (again,) = thinkfirst("eval", "runs.jsonl", "--db", "other.db", "--json").json
    assert again["condition"] == run["condition"]
    assert texts(1, "other.db") == texts(1)


def test_a_shot_may_state_its_answer_in_words_and_must_have_one(lab):
    save([{"question": "Double 3.", "answer": "Three and three make six. The answer is 6."}])
    lab.eval(*TWO, "--shots", 1, "--planner", "none")
    assert lab.solve_calls[0]["messages"][1]["content"].endswith("is 6.\n</reasoning>\n<answer>\n\\boxed{6}\n</answer>")
    save([{"question": "Double 3.", "answer": "many"}])
    assert "worked.jsonl, line 1: the shot's answer" in lab.eval(*TWO, "--shots", 1, status=2).err


def test_no_test_problem_is_a_shot(lab):
    assert "--split test" in lab.eval("--shots", 2, status=2).err
    assert "has 0" in lab.eval("--shots", 2, "--shots-from", "sums.jsonl", status=2).err
    train = {problem.text for problem in agents.problems(data="sums.jsonl", split="train")}
    for source in ((), ("--shots-from", "sums.jsonl")):
        (run,) = lab.eval("--split", "test", "--shots", len(train), "--planner", "none", *source).json
        assert {shot["problem"] for shot in run["condition"]["shot_prompt"]["examples"]} == train


def test_a_train_problem_that_is_a_shot_is_not_asked(lab):
    (run,) = lab.eval("--split", "train", "--shots", 3, "--planner", "none").json
    shown = {shot["problem"] for shot in run["condition"]["shot_prompt"]["examples"]}
    train = {problem.text for problem in agents.problems(data="sums.jsonl", split="train")}
    assert {trace["problem"] for trace in traces(1).values()} == train - shown


def test_a_served_base_model_gets_plain_text_and_its_run_on_is_cut(lab):
    lab.server.respond = lambda body: " So.\n#### 1007\nQuestion: Double 9.\nAnswer: #### 18"
    save([{"question": "What is 7 + 1000?", "answer": 1007}], "sums.jsonl")
    lab.eval(*TWO, "--shots", 1, "--no-chat-template", "--template", "qa", "--planner", "none")
    (call,) = lab.solve_calls
    assert (
        call["prompt"] == "Question: Double 1.\nAnswer: Twice 1 is 2.\n#### 2\n\nQuestion: What is 7 + 1000?\nAnswer:"
    )
    assert "\nQuestion:" in call["stop"]
    assert [(trace["completion"], trace["correct"]) for trace in traces(1).values()] == [(" So.\n#### 1007", True)]


def test_a_chat_service_refuses_plain_text(lab):
    assert "takes only chats" in lab.eval("--executor", "haiku", "--no-chat-template", status=2).err


def test_a_local_base_model_gets_plain_text_under_a_key_of_its_own(lab):
    flags = (*DIFFUSION, "--template", "qa", "--planner", "none", "--limit", 1)
    lab.eval(*flags)
    lab.eval(*flags, "--no-chat-template")
    (chat,), (plain,) = traces(1).values(), traces(2).values()
    assert plain["prompt"] == f"Question: {plain['problem']}\nAnswer:" != chat["prompt"]


def test_a_local_run_on_is_cut_with_its_tokens():
    model = Catalog().model(str(TINY / "llada"))
    kept, run_on = model.encode("It is 4."), model.encode("\nQuestion: and 5?")
    ids = [*kept, *run_on]
    whole = Completion(model.decode(ids), ids, [0] * len(ids), 1, len(ids), False, 0, 0, 1, 0.0, [1.0] * len(ids))
    prompt = Prompt((Segment("", "?"),), plain=True, stop=("\nQuestion:",))
    cut = model._encoder.before_stop(whole, prompt)
    assert (cut.text, cut.token_ids, cut.output_tokens, cut.ended) == ("It is 4.", kept, len(kept), True)
    assert model._encoder.before_stop(whole, replace(prompt, stop=())) == whole


@pytest.mark.parametrize("executor", [DIFFUSION, ()], ids=["local", "served"])
def test_shots_that_overflow_the_context_are_refused_before_any_call(lab, executor):
    lab.server.served[0]["max_model_len"] = 2048
    save([{**row, "question": row["question"] + " Think." * 200} for row in EXAMPLES])
    assert "--shots 40 is too many" in lab.eval(*TWO, "--shots", 40, *executor, status=2).err
    assert not lab.server.requests


def test_gsm8k_takes_its_shots_from_the_train_file_beside_the_test_file(lab, shared):
    folder = shared / "data/gsm8k"
    lab.server.respond = lambda body: "\\boxed{1}"
    flags = ("--benchmark", "gsm8k", "--data", folder / "test.jsonl", "--shots", 4, "--planner", "none", "--limit", 1)
    lab.eval(*flags)
    assert "Natalia sold clips" in lab.solve_calls[0]["messages"][0]["content"]
    assert lab.new_calls(*flags, "--shots-from", folder / "train.jsonl") == (0, 0)
    assert "is a test file" in lab.eval(*flags, "--shots-from", folder / "test.jsonl", status=2).err
