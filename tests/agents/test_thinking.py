import pytest

from agents.models.calls import EndlessThinking, read_plan
from agents.thinking import after_thinking


@pytest.mark.parametrize(
    "thinking",
    [
        "",
        "<think>So it is 14.</think>",
        "<think></think>\n\n",
        "So it is 14.\n</think>\n",
        "Sure. <THINKING>14</THINKING>",
        "<think>14</think>A draft.<think>15</think>",
        "[THINK]14[/THINK]",
        "◁think▷14◁/think▷",
        "<seed:think>14</seed:think>",
        "<|begin_of_thought|>14<|end_of_thought|>",
        "<|channel>thought\n14<channel|>",
        "<|channel|>analysis<|message|>14<|end|><|start|>assistant<|channel|>final<|message|>",
    ],
)
def test_only_what_follows_the_thinking_is_kept(thinking):
    assert after_thinking(f"{thinking}Add the counts.") == "Add the counts."


@pytest.mark.parametrize("text", ["<think>So it is 14", "Well.\n <thinking>14", "<think>1</think><think>2", "[THINK]"])
def test_thinking_that_never_ends_is_followed_by_nothing(text):
    assert after_thinking(text) is None


@pytest.mark.parametrize("text", ['return text.split("</think>")[-1]', "Find `</think>`.", "Drop each <think> tag."])
def test_a_tag_that_is_talked_about_is_not_thinking(text):
    assert after_thinking(text) == text


def test_thinking_that_never_ends_cuts_a_plan_short_but_makes_no_plan_of_a_preamble():
    assert read_plan("<think>14</think>Add the two counts.\n<think>So 14", "it") == "Add the two counts."
    with pytest.raises(EndlessThinking):
        read_plan("Well.\n<think>So it is 14", "it")
