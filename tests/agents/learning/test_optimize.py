"""``optimize`` on loopback models whose best prompt is known."""

import random
import tomllib
from pathlib import Path

import pytest
from scipy.stats import binomtest

from agents.graph.templates import load_template
from agents.learning.optimizing_files import template_file
from tests.support.commands import thinkfirst
from tests.support.prompt_world import CAREFUL, TELLING, TEST, TRAIN, VALIDATION, World, numbers_in
from tests.support.servers import Answer, Fault, message_text


@pytest.fixture
def world(lab):
    return World(lab.server)


def test_a_planted_prompt_is_found_confirmed_and_replayed_for_free(world):
    planted = f'{CAREFUL} Keep {{budget}}, {{problem}}, {{x}}, \\boxed{{}} and """ as they are.\nSay no more.'
    world.proposals = ["Be brief.", planted]
    two_rounds = ("--max-calls", 44, "--validation-limit", 4)
    found = world.optimize(*two_rounds).json
    assert found["plan_system"] == planted
    assert found["improved"]
    confirmation = found["confirmation"]
    assert (confirmation["n"], confirmation["verdict"], confirmation["confounds"]) == (len(TEST), "better", [])
    assert thinkfirst("runs", "--json").json == []
    start, winner = thinkfirst("runs", "--run", "origin=optimize,benchmark=world:test", "--json").json
    assert thinkfirst("stats", "--compare", winner["id"], start["id"], "--json").json == [confirmation]

    assert planted in {body["system"] for body in world.asked("planner")}
    shown = {number for body in world.asked("reflector") for number in numbers_in(body)}
    assert shown
    assert shown <= set(TRAIN)

    world.server.requests.clear()
    again = world.optimize(*two_rounds).json
    (run,) = thinkfirst("eval", *world.FLAGS, "--split", "test", "--template", "best.toml", "--json").json
    assert world.server.requests == []
    assert again == found | {"spent_usd": 0}
    assert run["id"] == winner["id"]
    assert thinkfirst("runs", "--json").json == [run]


def test_a_search_leaves_the_users_comparison_as_it_was(world):
    world.proposals = [CAREFUL]
    thinkfirst("eval", *world.FLAGS, "--planner", "none", "--split", "test")
    before = thinkfirst("stats", "--compare", "haiku", "none", "--json").json
    assert world.optimize().json["improved"]
    assert thinkfirst("stats", "--compare", "haiku", "none", "--json").json == before


def test_a_prompt_that_leaks_the_answer_is_not_rewarded(world):
    world.proposals = [TELLING]
    found = world.optimize().json
    assert TELLING in {body["system"] for body in world.asked("planner")}
    assert (found["best"], found["confirmation"], found["improved"]) == (0, None, False)
    assert not {number for body in world.server.requests for number in numbers_in(body)} & set(TEST)
    assert tomllib.loads(Path("best.toml").read_text())["plan_system"] == found["plan_system"]


def test_a_gain_on_test_that_comes_from_leaks_is_not_called_an_improvement(world):
    world.proposals = [CAREFUL]
    honest = world.plan
    world.plan = lambda system, number: honest(TELLING if CAREFUL in system and number in TEST else system, number)
    found = world.optimize().json
    assert found["confirmation"]["verdict"] == "better"
    assert found["leaks_as_wrong"]["treatment_accuracy"] == 0
    assert not found["improved"]


def test_a_prompt_that_wins_by_luck_is_not_called_better(world):
    """At worst, luck makes a new prompt win every search. tools/prompt_search_null.py counts many more seeds."""
    solve = world.solve

    def lucky_until_the_test(plan, number):
        is_new = world.plan("Wording 1.", number) == f"<{plan}>"
        return solve(plan, number) if number in TEST else world.answer(number, right=is_new)

    world.solve = lucky_until_the_test
    results = [world.with_luck(seed).optimize("--seed", seed, "--db", f"{seed}.db").json for seed in range(4)]
    assert all(each["confirmation"] for each in results)
    claims = sum(each["improved"] for each in results)
    assert binomtest(claims, len(results), 0.05, alternative="greater").pvalue > 0.05


def test_the_searchs_runs_are_left_out_unless_asked_for(world):
    (own,) = thinkfirst("eval", *world.FLAGS, "--split", "train", "--limit", 3, "--json").json
    world.proposals = [TELLING]
    world.optimize()
    assert thinkfirst("runs", "--json").json == [own]
    assert thinkfirst("runs", "--run", "haiku", "--json").json == [own]
    assert thinkfirst("runs", "--run", "executor=solver", "--json").json == [own]
    assert len(thinkfirst("plans", "export").out.splitlines()) == 3
    searched = thinkfirst("runs", "--run", "origin=optimize", "--json").json
    assert len(searched) == 3
    assert thinkfirst("runs", "--all", "--json").json == [own, *searched]
    assert thinkfirst("runs", "--run", searched[0]["id"], "--json").json == searched[:1]
    thinkfirst("delete", own["id"], "--yes")
    assert thinkfirst("runs", "--json").json == []
    assert "no runs to report on" in thinkfirst("report").err


def test_the_search_never_passes_its_cap_on_calls(world):
    found = world.optimize("--max-calls", 27).json
    searched = [body for body in world.asked("planner") if numbers_in(body)[0] not in TEST]
    assert found["reflections"] > 0
    assert len(searched) <= found["calls"] <= 27


def test_the_cost_cap_counts_the_reflector_and_a_repeat_goes_on(world):
    world.proposals = [CAREFUL]
    stopped = world.optimize("--max-cost", 0.02, status=1)
    assert "Stopped at the cost cap" in stopped.err
    assert world.asked("planner")
    assert not world.asked("reflector")
    assert not Path("best.toml").exists()
    assert world.optimize().json["improved"]
    asked = [message_text(body) for body in world.asked("planner")]
    assert len(asked) == len(set(asked))


@pytest.mark.parametrize(
    ("reply", "cause"),
    [(Fault.SERVER_ERROR, "failed"), (Answer("```\nBe", cut=True), "was cut off"), ("```\n```", "wrote no prompt")],
)
def test_a_failing_reflector_stops_the_search(world, reply, cause):
    world.reflect = lambda: reply
    Path("best.toml").write_text("earlier")
    stopped = world.optimize(status=1)
    assert f"the reflector sonnet {cause}" in stopped.err
    assert world.asked("reflector") == world.server.requests[-1:]
    assert Path("best.toml").read_text() == "earlier"


def test_an_error_is_not_scored_as_a_wrong_answer(world):
    """The new prompt is as good as the start on validation, where the start's calls fail on half the problems."""
    world.proposals = [CAREFUL]
    solve = world.solve

    def failing_at_the_start(plan, number):
        if number not in VALIDATION:
            return solve(plan, number)
        if number % 2 and CAREFUL not in plan:
            return Fault.SERVER_ERROR
        return world.answer(number, right=number % 4 != 0)

    world.solve = failing_at_the_start
    result = world.optimize("--max-calls", 40, "--validation-limit", 10, status=1)
    start, new = result.json["candidates"][:2]
    assert (start["errors"], start["validation_score"], new["validation_score"]) == (5, 0.4, 0.4)
    assert result.json["confirmation"] is None
    assert "5 problem(s) ended in an error" in result.err


def test_the_output_keeps_the_starting_template_and_shots_are_as_in_eval(world):
    Path("mine.toml").write_text('plan_lines = "Hint:\\n{plan}\\n\\n"\n[formats]\nhybrid = "Be short."')
    world.proposals = [CAREFUL]
    assert world.optimize("--template", "mine.toml", "--shots", 2).json["confirmation"]["confounds"] == []
    world.server.requests.clear()
    assert thinkfirst("eval", *world.FLAGS, "--split", "test", "--template", "best.toml", "--shots", 2).status == 0
    assert world.server.requests == []


def test_any_text_comes_back_from_its_template_file():
    pieces = [
        *"{}\"'\\\n\r\t\x00\x1b\x7f\u2028 é😀",
        "words",
        "brace",
        "{words}",
        "{brace}",
        "{format}",
        "{budget}",
        '"""',
    ]
    draw = random.Random(0)
    for _ in range(300):
        text = "".join(draw.choices(pieces, k=draw.randrange(12)))
        template = load_template().overridden(tomllib.loads(template_file({}, text).decode()), "best")
        assert template.plan("problem", "hybrid", 100).system == text


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--planner", "none"), "is no model"),
        (("--budget", "50,100"), "one value"),
        (("--graph", "vote"), "Leave out --graph"),
        (("--split", "train"), "all three splits"),
        (("--output", "best.txt"), "must end in .toml"),
        (("--output", "thinkfirst.toml"), "would replace"),
        (("--output", "nowhere/best.toml"), "folder does not exist"),
        (("--test-data", "world.jsonl"), "also a test problem"),
        (("--validation-limit", 50), "needs --max-calls of 200"),
    ],
)
def test_bad_input_is_refused_before_any_call(world, flags, cause):
    assert cause in world.optimize(*flags, status=2).err
    assert world.server.requests == []


def test_without_gepa_the_install_command_is_given(world, monkeypatch):
    monkeypatch.setattr("agents.commands.optimizing.find_spec", lambda name: None)
    assert "pip install gepa" in world.optimize(status=2).err
