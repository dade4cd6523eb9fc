import pytest

from agents.graph.templates import load_template


@pytest.mark.parametrize("format", ["strategy", "outline", "constraints", "hybrid"])
def test_each_format_states_the_budget_and_forbids_answer_preamble_and_markdown(format):
    template = load_template()
    prompt = template.plan("How many?", format, 150)
    assert template.formats[format] in prompt.system
    assert all(
        rule in prompt.system for rule in ("150 tokens", "Never state the final answer", "no preamble", "no Markdown")
    )
    assert (prompt.text, prompt.prefill) == ("Problem:\nHow many?", "")


def test_placeholders_inside_a_problem_or_plan_stay_text():
    prompt = load_template().solve(r"Use \boxed{}.", "Is {plan} {0}?", "See {problem} {plan_lines}.")
    assert prompt.text == "Use \\boxed{}.\n\nIs {plan} {0}?\n\nPlan:\nSee {problem} {plan_lines}.\n\nSolution:"


def test_the_chat_template_adds_nothing_but_the_plan_and_a_given_instruction():
    chat = load_template("chat")
    assert (chat.solve("", " Hi", None).text, chat.solve("", "Hi", None).prefill) == (" Hi", "")
    assert chat.solve("Be brief.", "Hi", "Greet.").text == "Be brief.\n\nHi\n\nUse this plan for your reply:\nGreet."
