"""``stats --calibration``, ``--routing`` and ``--samples`` on stored runs."""

import sqlite3
from contextlib import closing

import pytest

from stats.answers import same_value
from tests.support.commands import thinkfirst
from tests.support.stores import store_run

DB = "thinkfirst.db"


def record(run_id, *, confidences=(), answers=(), cost=None):
    with closing(sqlite3.connect(DB)) as connection, connection:
        ids = [row[0] for row in connection.execute("SELECT id FROM trace WHERE run_id = ? ORDER BY id", [run_id])]
        connection.executemany("UPDATE trace SET confidence = ? WHERE id = ?", zip(confidences, ids, strict=False))
        connection.executemany("UPDATE verdict SET answer = ? WHERE trace_id = ?", zip(answers, ids, strict=False))
        if cost is not None:
            connection.execute("UPDATE trace SET cost_usd = ? WHERE run_id = ?", [cost, run_id])


@pytest.fixture
def pair():
    """Without a plan the 30 least confident of 100 problems are wrong; with one, none is."""
    record(store_run(DB, [1] * 100, planner="sonnet"), cost=0.01)
    record(store_run(DB, [0] * 30 + [1] * 70), confidences=[(at + 0.5) / 100 for at in range(100)])


def test_calibration_gives_the_auroc_and_accuracy_by_confidence(pair):
    (result,) = thinkfirst("stats", "--calibration", "none", "--json").json
    assert result["auroc"] == 1
    assert [band["accuracy"]["value"] for band in result["bands"]] == [0, 0.5, 1, 1, 1]
    assert "ranks right answers above wrong ones" in " ".join(thinkfirst("stats", "--calibration", "none").out.split())


def test_routing_names_the_threshold_and_prices_only_the_plans_that_it_uses(pair):
    (result,) = thinkfirst("stats", "--routing", "sonnet", "none", "--share", 0.4, "--json").json
    assert (result["accept"], result["point"]["lift_kept"], result["verdict"]) == (0.4, 1, "better")
    assert [point["cost_usd"] for point in result["curve"]] == pytest.approx([p["share"] for p in result["curve"]])
    assert "--accept 0.4" in " ".join(thinkfirst("stats", "--routing", "sonnet", "none", "--share", 0.4).out.split())
    (replay,) = thinkfirst("stats", "--routing", "sonnet", "none", "--accept", 0.2, "--json").json
    assert (replay["point"]["planned"], replay["point"]["accuracy"]) == (20, 0.9)


def test_a_run_that_lacks_confidence_is_refused_with_the_way_to_get_it(pair):
    result = thinkfirst("stats", "--calibration", "sonnet")
    assert result.status == 2 and "no confidence for 100 problems" in result.err and "new --db" in result.err


def test_answers_agree_by_value_and_missing_ones_never():
    record(store_run(DB, [1, 1, 0, 0], name="first"), answers=["1,250", "2", None, "7"])
    record(store_run(DB, [1, 0, 0, 0], name="second", block_length=8), answers=["1250.0", "3", None, "7"])
    (result,) = thinkfirst("stats", "--calibration", "first", "--agree-with", "second", "--json").json
    assert [result[key] for key in ("agreed", "agreed_right", "differed", "differed_right")] == [2, 1, 2, 1]


def test_samples_gives_a_record_for_each_k():
    for seed, answers in enumerate((["1", "5"], ["1", "5"], ["9", "2"])):
        scores = [int(answer == gold) for answer, gold in zip(answers, "12", strict=True)]
        record(store_run(DB, scores, temperature=0.7, seed=seed, seeds=(seed,)), answers=answers)
    rows = thinkfirst("stats", "--samples", "none", "--json").json
    assert [row["k"] for row in rows] == [1, 2, 3]
    assert [row["pass_at_k"] for row in rows] == pytest.approx([1 / 2, 5 / 6, 1])
    assert [row["majority_at_k"] for row in rows] == pytest.approx([1 / 2, 1 / 2, 1 / 2])
    assert "a vote of 3" in " ".join(thinkfirst("stats", "--samples", "none").out.split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--samples", "none"), "several seeds"),
        (("--compare", "sonnet", "none", "--share", 0.4), "goes with --routing"),
        (("--routing", "sonnet", "none", "--share", 40), "between 0 and 1"),
    ],
)
def test_what_cannot_be_answered_gets_one_line(pair, arguments, message):
    result = thinkfirst("stats", *arguments)
    assert (result.status, result.err.count("\n")) == (2, 1) and message in result.err


def test_the_agreement_of_d1s_two_gsm8k_decodes_predicts_being_right(shared):
    files = sorted((shared / "data" / "llada-generations").glob("gsm8k_*.json"))
    assert thinkfirst("import", *files, "--from", "d1", "--name", "d1").status == 0
    (result,) = thinkfirst(
        "stats", "--calibration", "d1-256", "--agree-with", "d1-128", "--grader", "d1", "--json"
    ).json
    assert [result[key] for key in ("agreed", "agreed_right", "differed", "differed_right")] == [728, 684, 402, 179]


def test_routing_between_two_planners_is_not_passed_off_as_the_default_cascade(pair):
    record(store_run(DB, [0, 1] * 50, planner="haiku"), confidences=[at / 100 for at in range(100)])
    result = thinkfirst("stats", "--routing", "sonnet", "haiku")
    said = " ".join((result.out + result.err).split())
    assert "no cascade from no plan" in said and "--graph cascade" not in said


def test_calibration_and_routing_use_every_seed_in_any_order(tmp_path, monkeypatch):
    confidences = [(at + 0.5) / 100 for at in range(100)]
    scores = {1: [0] * 30 + [1] * 70, 2: [0, 1] * 50}
    found = []
    for order in ((1, 2), (2, 1)):
        (tmp_path / str(order)).mkdir()
        monkeypatch.chdir(tmp_path / str(order))
        for seed in order:
            settings = {"temperature": 0.7, "seed": seed, "seeds": (seed,)}
            record(store_run(DB, [1] * 100, planner="sonnet", **settings), cost=0.01 * seed)
            record(store_run(DB, scores[seed], **settings), confidences=confidences)
        (calibration,) = thinkfirst("stats", "--calibration", "none", "--json").json
        (routing,) = thinkfirst("stats", "--routing", "sonnet", "none", "--accept", 0.4, "--json").json
        (agreement,) = thinkfirst("stats", "--calibration", "none", "--agree-with", "sonnet", "--json").json
        found.append((calibration["auroc"], calibration["auroc_ci"], routing["point"], agreement["auroc_ci"]))
    assert found[0] == found[1]
    assert (calibration["n"], calibration["solutions"], calibration["right"]) == (100, 200, 120)
    assert (agreement["n"], agreement["agreed"] + agreement["differed"]) == (100, 400)
    point = routing["point"]
    assert (point["planned"], point["accuracy"], point["cost_usd"]) == pytest.approx((40, 0.85, 0.6))


@pytest.mark.parametrize(
    ("kind", "right", "wrong", "majority"),
    [
        ("math", [r"\sqrt{8}", r"2\sqrt{2}", "2^{3/2}"], ["3", "3"], 1),
        ("math", ["7", "7"], ["1 1/2", r"\frac32", "1.5"], 0),
        ("math", ["7", "7"], [r"\sqrt{8}", r"2\sqrt2", "x = 2^{3/2}"], 0),
        ("math", ["7", "7"], [r"\frac{8}{8^2 - 1}", "8/63", r"\frac{16\pi}{126 \cdot \pi}"], 0),
        ("math", ["x + 1", "1 + x"], [r"\sqrt{-1}", "1/0", "(" * 190, "1e308*10", "()"], 1),
        ("math", ["7", "7"], ["x+1", "1+x", r"\frac{2x+2}{2}"], 0),
        ("math", ["7", "7"], ["x+1", "x-1", "1-x"], 1),
        ("numeric", ["7", "7"], ["1/2", "0.5", "2/4"], 0),
        ("math", ["1 1/2", "1.5"], ["11/2"], 1),
        ("code", ["x = 1", "x = 1  # one", "x=1"], ["x = 2", "x = 2"], 1),
        ("code", ["x = 1", "x = 2 - 1", "x = 3 - 2"], ["x = 2", "x = 2"], 0),  # a vote does not see the tests
        ("countdown", ["1+2+3", "3+2+1", "1*2*3"], ["1+2", "1 + 2"], 0),
    ],
)
def test_samples_counts_equal_answers_together_as_a_vote_does(kind, right, wrong, majority):
    for seed, answer in enumerate(right + wrong):
        record(store_run(DB, [int(answer in right)], temperature=0.7, seed=seed, seeds=(seed,)), answers=[answer])
    with closing(sqlite3.connect(DB)) as connection, connection:
        connection.execute("UPDATE verdict SET kind = ?", [kind])
    assert thinkfirst("stats", "--samples", "none", "--json").json[-1]["majority_at_k"] == majority


@pytest.mark.parametrize(
    ("text", "other", "same"),
    [
        ("1 1/2", "11/2", False),
        ("1 1/2", "1.5", True),
        (r"-1\frac{1}{2}", "-3/2", True),
        (r"1 \dfrac12", "1 1/2", True),
        ("1 2", "12", False),
        (r"1\,250", "1 250", True),
        ("1 250", "1250", True),
        ("1 1/0", "1", False),
    ],
)
def test_a_space_between_digits_is_part_of_the_value(text, other, same):
    assert same_value(text, other) is same
