"""The commands that a new user types first, with nothing set up."""

import shlex

import pytest

import agents
from agents.data import mini_math
from agents.models import defaults
from agents.models.catalog import Catalog
from tests.support.commands import thinkfirst

APPLES = "Mia has 12 apples. She buys 7 more and gives away 4. How many apples does she have now?"
TRAIN = "A train covers 150 km in 2.5 hours. What is its speed?"


@pytest.fixture
def only_mini(monkeypatch):
    choice = defaults.DefaultModel("mini", "small could not be downloaded")
    monkeypatch.setattr("agents.experiments.solving.choose_executor", lambda *_: choice)


def test_a_comparison_with_nothing_stored_gives_the_eval_that_would_fill_it(only_mini):
    wanted = "run: thinkfirst eval --benchmark gsm8k --planner sonnet,self --limit 200\n"
    missing = thinkfirst("stats", "--compare", "sonnet", "self")
    assert thinkfirst("solve", APPLES).status == 0
    for ran in (missing, thinkfirst("stats", "--compare", "sonnet", "self")):
        assert ran.status == 2 and ran.err.endswith(wanted) and ran.err.count("\n") == 1


def test_the_eval_that_is_given_does_fill_it():
    compare = ("stats", "--compare", "mini-ar", "none", "--db", "my runs.db")
    _, *command = shlex.split(thinkfirst(*compare).err.partition("run: ")[2].replace("gsm8k", "mini-math"))
    assert thinkfirst(*command, "--executor", "mini", "--limit", 2).status == 0
    assert thinkfirst(*compare).status == 0


def test_a_missing_key_names_a_planner_that_needs_none():
    ran = thinkfirst("solve", APPLES, "--executor", "mini", "--planner", "sonnet")
    assert ran.status == 2 and "ANTHROPIC_API_KEY" in ran.err and "--planner self" in ran.err
    assert thinkfirst("solve", APPLES, "--executor", "mini", "--planner", "self").status == 0


def test_text_that_mini_wrote_as_a_last_resort_is_no_answer_outside_what_it_knows(only_mini):
    shown = " ".join(thinkfirst("solve", TRAIN).out.split())
    assert shown.startswith("No answer.") and "'train'" in shown and "Solution" not in shown
    record = thinkfirst("solve", TRAIN, "--answer", 60, "--json").json
    assert (record["answer"], record["correct"], "never seen" in record["caveat"]) == (None, None, True)
    assert agents.solve(TRAIN).answer is None
    known = thinkfirst("solve", APPLES, "--json").json
    assert known["answer"] == "15" and "caveat" not in known


def test_mini_knows_its_own_family_and_little_else():
    catalog = Catalog()
    own = [each.text for level in (mini_math.USUAL, mini_math.HARD) for each in mini_math.test_problems(150, level)]
    assert not any(defaults.beyond_mini(catalog, text) for text in own)
    others = ["What is 2 + 2?", "Solve x^2 = 9.", APPLES.replace("12", "120"), APPLES.replace("12", "1.5"), "三加四"]
    assert all(defaults.beyond_mini(catalog, text) for text in others)


@pytest.mark.parametrize("arms", [("cascade", "none"), ("vote", "mini-ar"), ("cascade", "vote"), ("vote", "single")])
def test_the_eval_that_is_offered_for_a_graph_makes_its_comparison_possible(arms):
    offered = thinkfirst("stats", "--compare", *arms).err.partition("run: thinkfirst ")[2].replace("sonnet", "mini-ar")
    ours = ("--executor", "mini", "--samples", 2) if "vote" in arms else ("--executor", "mini")
    assert thinkfirst(*offered.replace("gsm8k", "mini-math").replace("200", "2").split(), *ours).status == 0
    compared = thinkfirst("stats", "--compare", *arms, "--json")
    assert compared.status == 0, compared.err


def test_a_prompt_past_the_context_names_the_model_as_the_user_did():
    ran = thinkfirst("solve", APPLES * 200, "--executor", "mini", "--planner", "none")
    assert "do not fit the context of mini, which" in " ".join(ran.err.split())
