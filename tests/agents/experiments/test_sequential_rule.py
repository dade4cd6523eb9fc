"""A pair that has had the sequential test gets no second chance from the ordinary one."""

import pytest

from stats.sequential import SequentialTest
from store.database import Database
from store.writing import update_run
from tests.support.commands import thinkfirst
from tests.support.lab import write_problems
from tests.support.stores import store_run


def compared(*arguments):
    (result,) = thinkfirst("stats", "--compare", *arguments, "--json").json
    return result


def test_a_run_that_ends_undecided_stays_undecided_in_stats_after_a_repeat_and_an_export(lab):
    write_problems(16)  # plans fix eight: enough for McNemar's test, but not for the sequential one
    assert "Inconclusive" in lab.eval("--planner", "sonnet,none", "--sequential").err
    result = compared("sonnet", "none")
    assert result["p_exact"] < 0.05 < result["p"]
    assert (result["verdict"], result["test"], result["stopped_early"]) == ("inconclusive", "anytime-valid", False)
    assert compared("none", "sonnet")["verdict"] == "inconclusive"

    lab.eval("--planner", "sonnet,haiku,none")
    assert compared("sonnet", "none")["verdict"] == "inconclusive"
    assert compared("haiku", "none")["verdict"] == "better"  # this pair never had the sequential test

    thinkfirst("export", "--output", "runs.jsonl")
    thinkfirst("import", "runs.jsonl", "--from", "thinkfirst", "--db", "other.db")
    assert compared("sonnet", "none", "--db", "other.db")["verdict"] == "inconclusive"

    store_run("repeated.db", [1], planner="opus")  # so that the runs get other ids than in the export
    assert thinkfirst("eval", "runs.jsonl", "--db", "repeated.db").status == 0
    assert compared("sonnet", "none", "--db", "repeated.db")["verdict"] == "inconclusive"
    assert compared("haiku", "none", "--db", "repeated.db")["verdict"] == "better"


def store_tested_pair(treatment, baseline, alpha=0.05, **settings):
    run = store_run("thinkfirst.db", treatment, planner="sonnet", **settings)
    base = store_run("thinkfirst.db", baseline, **settings)
    rule = {"alpha": alpha, "n": len(treatment), "of": len(treatment), "comparisons": [{"run": run, "baseline": base}]}
    with Database.open("thinkfirst.db", write=True) as database, database.write() as connection:
        update_run(connection, run, stop_rule=rule)


@pytest.mark.parametrize(("alpha", "verdict"), [(0.05, "better"), (0.025, "inconclusive")])
def test_the_verdict_keeps_to_the_share_of_alpha_that_the_pair_was_given(alpha, verdict):
    store_tested_pair([1] * 11, [0] * 11, alpha)
    test = SequentialTest()
    test.extend([(True, False)] * 11)
    result = compared("sonnet", "none")
    assert (result["p"], result["verdict"]) == (test.anytime_p, verdict)


def test_an_early_decision_that_later_problems_undo_is_no_verdict():
    store_tested_pair([1] * 11 + [0] * 12, [0] * 11 + [1] * 12)
    assert compared("sonnet", "none")["verdict"] == "inconclusive"


def test_averaging_over_seeds_is_no_second_chance_either():
    for seed in (1, 2):
        store_tested_pair([1] * 9 + [seed - 1], [0] * 10, 0.025, temperature=0.7, seed=seed, seeds=(seed,))
    result = compared("sonnet", "none")
    assert (result["test"], result["verdict"]) == ("anytime-valid", "inconclusive")


def test_a_missing_score_that_could_have_left_the_test_undecided_forbids_a_verdict():
    store_tested_pair(["error"] + [1] * 11, [1] + [0] * 11)
    assert compared("sonnet", "none")["verdict"] == "inconclusive"
