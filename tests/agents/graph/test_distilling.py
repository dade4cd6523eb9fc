import pytest

from tests.support.commands import thinkfirst
from tests.support.lab import answer, is_plan, number_in
from tests.support.servers import message_text


def pairs(*flags):
    result = thinkfirst("plans", "export", "--to", "chat", "--json", *flags)
    assert result.status == 0, result.err
    return {int(each["messages"][1]["content"].split()[-3]): each["messages"] for each in result.json}, result.err


@pytest.fixture
def taught(lab):
    """The plan for problem 1 states its answer, and the plan for problem 3 does not help."""

    def respond(body):
        earnest = is_plan(body) and "control plans" not in message_text(body)
        odd = {1: "Start from 1 and reach 1001.", 3: "Guess."}
        return odd[number_in(body)] if earnest and number_in(body) in odd else answer(body)

    lab.server.respond = respond
    lab.eval("--planner", "sonnet,none", "--corrupt", "none,wrong-strategy", "--limit", 30)
    return lab


def test_pairs_hold_what_the_planner_was_asked_and_no_leak_or_wrong_strategy(taught):
    found, notices = pairs()
    assert sorted(found) == [0, *range(2, 30)] and "state the answer: 1" in notices and "test set" not in notices
    asked = next(b for b in taught.plan_calls if number_in(b) == 5 and "control plans" not in message_text(b))
    system, user, assistant = found[5]
    assert (system["role"], user["role"], assistant["role"]) == ("system", "user", "assistant")
    assert system["content"] == asked["system"] and user["content"] in message_text(asked)
    assert assistant["content"].startswith("Start from 5 ")


def test_only_right_or_only_fixing_plans_can_be_asked_for(taught):
    assert sorted(pairs("--only", "right")[0]) == [0, 2, *range(4, 30)]
    assert sorted(pairs("--only", "fixed")[0]) == list(range(5, 30, 2))
    assert "goes with --to chat" in thinkfirst("plans", "export", "--only", "right").err


def test_plans_that_were_never_executed_are_exported_with_a_warning_about_a_test_set(lab):
    lab.server.respond = lambda body: "Work forward."
    assert thinkfirst("plans", "generate", "--benchmark", "mini-math", "--planner", "sonnet", "--limit", 2).status == 0
    result = thinkfirst("plans", "export", "--to", "chat", "--json")
    assert [[turn["role"] for turn in each["messages"]] for each in result.json] == [
        ["system", "user", "assistant"]
    ] * 2
    assert "are a test set" in " ".join(result.err.split())
