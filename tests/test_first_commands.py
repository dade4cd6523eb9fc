"""The commands that a new user types first, with nothing set up."""

import re
import shlex

import pytest
import typer

import agents
import cli
from agents.data import mini_math
from agents.models import defaults
from tests.support.commands import ROOT, thinkfirst

APPLES = "Mia has 12 apples. She buys 7 more and gives away 4. How many apples does she have now?"
COOKIES = "Emma had 20 cookies. She gave away 7. How many cookies does she have left?"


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


def test_an_unknown_word_brings_a_caution_and_hides_neither_the_text_nor_its_verdict(only_mini, caplog):
    shown = thinkfirst("solve", COOKIES, "--answer", 13).out
    assert shown.startswith("Caution: the bundled mini has never seen 'gave'")
    assert "Solution: right" in shown
    assert "20 - 7 = 13" in shown
    record = thinkfirst("solve", COOKIES, "--answer", 13, "--json").json
    assert (record["answer"], record["correct"]) == ("13", True)
    assert "'gave'" in record["caveat"]
    assert thinkfirst("solve", COOKIES, "--executor", "mini").out.startswith("Caution")
    caplog.clear()
    assert agents.solve(COOKIES, answer=13).answer == "13"
    assert "'gave'" in caplog.text


def test_the_first_problem_of_the_readme_is_solved_offline_with_no_caution(only_mini):
    line = next(line for line in (ROOT / "README.md").read_text().splitlines() if line.startswith("thinkfirst solve"))
    words = shlex.split(line)
    record = thinkfirst("solve", words[2], "--answer", words[words.index("--answer") + 1], "--json").json
    assert record["correct"] is True
    assert "caveat" not in record


def test_mini_knows_its_own_family_and_little_else():
    own = [each.text for level in (mini_math.USUAL, mini_math.HARD) for each in mini_math.test_problems(150, level)]
    assert not any(defaults.beyond_mini(text) for text in own)
    others = ["What is 2 + 2?", "Solve x^2 = 9.", APPLES.replace("12", "120"), APPLES.replace("12", "1.5"), "三加四"]
    assert all(defaults.beyond_mini(text) for text in others)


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


@pytest.mark.parametrize(
    "name", ["eval", "solve", "plans generate", "optimize", "serve", "attention", "doctor", "graph"]
)
def test_help_has_every_flag_once_under_headings_with_the_common_ones_first(name):
    command = typer.main.get_command(cli.app)
    for word in name.split():
        command = command.commands[word]
    shown = thinkfirst(*name.split(), "--help").out
    listed = re.findall(r"^  (?:-\w, )?(--[\w-]+)", shown.partition("\nCommon options:\n")[2], re.MULTILINE)
    declared = [flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")]
    assert sorted(listed) == sorted([*declared, "--help"])
    common = shown.partition("\nCommon options:\n")[2].partition("\n\n")[0]
    assert {"--executor", "--planner", "--db"} <= set(common.split())
    assert "--top-k" in shown.partition("\nDecoding:\n")[2].partition("\n\n")[0]
    assert max(map(len, shown.splitlines())) <= 80
