"""One rule says when missing scores forbid an accuracy or a verdict, wherever a figure is shown."""

import itertools
from dataclasses import replace
from pathlib import Path

import pytest

import stats
import store
from store.database import Database
from store.records import NewTrace
from store.writing import update_run
from tests.support.commands import thinkfirst
from tests.support.stores import problems, store_run, verdict

DB = "thinkfirst.db"


def words(*arguments):
    result = thinkfirst(*arguments)
    assert result.status == 0, result.err
    return " ".join(result.out.split())


def compared(*flags):
    (row,) = thinkfirst("stats", "--compare", "sonnet", "none", "--json", *flags).json
    return row


def failing_planner():
    """It fails on 12 of 48 problems. That arm gets 36 right, and the baseline 41."""
    store_run(DB, [0] * 7 + [1] * 41)
    store_run(DB, [1] * 36 + ["error"] * 12, planner="sonnet")


def test_an_arm_with_fewer_right_is_not_called_better():
    failing_planner()
    row = compared()
    assert (row["verdict"], row["p"], row["difference"], row["tango_ci"]) == ("inconclusive", 1, None, None)
    assert (row["treatment_accuracy"], row["treatment"]["accuracy_bounds"]) == (None, [0.75, 1])
    assert row["baseline_accuracy"] == pytest.approx(41 / 48)
    assert row["difference_bounds"] == pytest.approx([-5 / 48, 7 / 48])
    (comparison,) = stats.compare("sonnet", "none")
    assert comparison.to_json() == row
    for text in (words("stats", "--compare", "sonnet", "none"), repr(comparison), comparison._repr_html_()):
        assert "-10.4 to +14.6" in text
        assert "19.4" not in text and "better" not in text


@pytest.mark.parametrize(
    "analysis",
    [
        ("--sweep", "sonnet", "none"),
        ("--compare", "sonnet", "none", "--by", "level"),
        ("--leakage", "sonnet"),
        ("--lifts", "sonnet", "none", "haiku", "none"),
    ],
)
def test_no_analysis_gives_the_lift_of_the_problems_that_happened_to_be_scored(analysis):
    failing_planner()
    store_run(DB, [0] * 48, planner="haiku")
    text, record = words("stats", *analysis), words("stats", *analysis, "--json")
    assert "inconclusive" in text.lower() and "19.4" not in text
    assert "0.194" not in record and "better" not in record and "larger" not in record


def test_the_report_gives_bounds_in_its_summary_tables_and_files():
    failing_planner()
    store_run(DB, [1] * 48, planner="sonnet", budget=50)
    store_run(DB, [1] * 48, planner="sonnet", format="outline")
    result = thinkfirst("report", "--json", "--x", "budget", "--to", "html,csv,latex", "--output", "out")
    (main,) = (table for table in result.json["tables"] if table["id"] == "main")
    row = main["rows"][1]
    assert (row["Accuracy"]["value"], row["Accuracy"]["note"]) == (None, "75.0% to 100.0%")
    assert (row["Lift"]["value"], row["Verdict"]["text"]) == (None, "inconclusive")
    assert "75.0–100.0% against 85.4%" in result.json["summary"][0]
    for text in (result.out, *(path.read_text() for path in Path("out").iterdir() if path.suffix != ".pdf")):
        assert "+19.4" not in text and "0.1944" not in text and "nan%" not in text


@pytest.mark.parametrize(("lacking", "accuracy"), [(["error"], 1), ([None], 1), (["error", None], None)])
def test_an_accuracy_is_withheld_once_it_is_open_by_more_than_a_point(lacking, accuracy):
    store_run(DB, [1] * (100 - len(lacking)) + lacking, planner="sonnet")
    store_run(DB, [0] * 100)
    listed, row = thinkfirst("runs", "--json").json[0], compared()
    assert listed["accuracy"] == row["treatment_accuracy"] == accuracy
    assert listed["accuracy_bounds"] == row["treatment"]["accuracy_bounds"] == [1 - len(lacking) / 100, 1]
    assert store.runs().accuracy.isna()[0] == ("98.0–100.0%" in words("runs")) == (accuracy is None)
    assert row["verdict"] == "better"  # no filling of two scores could change that


def test_problems_that_have_no_gold_or_were_not_selected_withhold_nothing():
    no_gold = [NewTrace(ungraded_answer="3")] * 5
    data = [replace(each, gold=None) if 15 <= at < 20 else each for at, each in enumerate(problems(100))]
    store_run(DB, [1] * 15 + no_gold, data=data, planner="sonnet")
    store_run(DB, [0] * 15 + no_gold + [1] * 80, data=data)
    assert thinkfirst("runs", "--json").json[0]["accuracy"] == 1
    assert (compared()["difference"], compared()["verdict"]) == (1, "better")


def test_blank_scores_in_an_imported_file_are_missing():
    Path("theirs.csv").write_text("id,completion,correct\n1,a,1\n2,b,\n3,c,1\n4,d,\n")
    (run,) = thinkfirst("import", "theirs.csv", "--from", "table", "--json").json
    assert (run["accuracy"], run["accuracy_bounds"]) == (None, [0.5, 1])
    assert "50.0–100.0%" in thinkfirst("report", "--json").json["summary"][0]


@pytest.mark.parametrize("fixed", [6, 7, 10])
def test_a_verdict_stands_only_if_every_filling_of_the_missing_scores_gives_it(fixed):
    planned, bare = [1] * 298, [0] * fixed + [1] * (298 - fixed)
    store_run(DB, [*planned, "error", 0], planner="sonnet")
    store_run(DB, [*bare, 1, None])
    lifts = [stats.score_lift([*planned, a, 0], [*bare, 1, b]) for a, b in itertools.product((0, 1), repeat=2)]
    row = compared()
    assert row["verdict"] == ("better" if all(lift.verdict == "better" for lift in lifts) else "inconclusive")
    assert row["p"] == max(lift.p for lift in lifts) > row["p_exact"]
    assert row["sentence"].startswith("Inconclusive") == (fixed < 10)


def test_equivalence_is_not_claimed_over_missing_scores():
    store_run(DB, [1] * 200)
    store_run(DB, [1] * 170 + ["error"] * 30, planner="sonnet")
    assert compared("--margin", 5)["verdict"] == "inconclusive"


def test_scores_that_one_seed_lacks_are_missing_too():
    store_run(DB, [0, 1] * 10)
    store_run(DB, [1, 0] * 10, planner="sonnet", seed=1)
    store_run(DB, [1, "error"] * 10, planner="sonnet", seed=2)
    assert (compared()["treatment_accuracy"], compared()["treatment"]["accuracy_bounds"]) == (None, [0.5, 0.75])


def test_a_sequential_stop_is_judged_with_its_errors_and_without_what_it_never_reached():
    runs = [store_run(DB, [0, 1] * 16 + [None] * 9), store_run(DB, [1, "error"] * 16 + [None] * 9, planner="sonnet")]
    with Database.open(DB, write=True) as database, database.write() as connection:
        for run_id in runs:
            update_run(connection, run_id, stop_rule={"rule": "sequential", "alpha": 0.05, "n": 32, "of": 41})
    row = compared()
    assert (row["verdict"], row["difference_bounds"], row["baseline_accuracy"]) == ("inconclusive", [0, 0.5], 0.5)


def graded_by(version, scores, kind="numeric"):
    return [NewTrace(verdicts=(replace(verdict(score), kind=kind, version=version),)) for score in scores]


def test_runs_graded_by_two_versions_are_not_compared():
    store_run(DB, graded_by("numeric-1", [0] * 12))
    store_run(DB, graded_by("numeric-2", [1] * 12), planner="sonnet")
    for command in (("stats", "--compare", "sonnet", "none"), ("traces", "--run", "sonnet", "--fixed")):
        result = thinkfirst(*command)
        assert result.status == 2
        assert "numeric-1 in run 1" in result.err and "regrade --run 2 --run 1" in result.err
    document = thinkfirst("report", "--json").json
    assert document["comparisons"] == [] and "regrade" in document["warnings"][0]


def test_a_run_graded_by_two_versions_has_no_accuracy():
    store_run(DB, graded_by("numeric-1", [0] * 6) + graded_by("numeric-2", [1] * 6))
    (run,) = thinkfirst("runs", "--json").json
    assert (run["accuracy"], run["accuracy_bounds"]) == (None, None)
    assert "regrade" in words("runs") and "50.0" not in words("runs")
    assert "regrade --run 1" in thinkfirst("stats", "--errors", "none").err


def test_imported_scores_are_compared_with_ours_and_named_as_a_confound():
    store_run(DB, graded_by("", [0] * 12, kind="given"))
    store_run(DB, [1] * 12, planner="sonnet")
    assert ([each["field"] for each in compared()["confounds"]], compared()["unreadable"]) == (["grader"], None)


def test_a_lift_is_split_by_whether_both_sides_gave_a_readable_answer():
    unread = [
        NewTrace(verdicts=(verdict(0, reason=why),)) for why in ("format-failure", "ended-early", "out-of-canvas")
    ]
    store_run(DB, [*unread, *unread[:2], 1, 0, 0, 1, 1])
    store_run(DB, [1, 1, 1, 1, 0, unread[0], 1, 0, 1, 1], planner="sonnet")
    row = compared()
    assert row["difference"] == 0.4
    assert row["unreadable"].items() >= {"treatment": 0.1, "baseline": 0.5, "from_unreadable": 0.3}.items()
    assert row["unreadable"]["from_readable"] == 0.1
    assert "Those problems give +30.0 points of the lift" in words("stats", "--compare", "sonnet", "none")


@pytest.mark.parametrize(
    ("analysis", "fixed"),  # the fewest fixed problems that give each a verdict
    [(("--leakage", "sonnet"), 6), (("--lifts", "sonnet", "none", "haiku", "none"), 8)],
)
def test_one_missing_score_can_overturn_another_analysis(analysis, fixed):
    store_run(DB, [0] * fixed + [1] * (120 - fixed))
    store_run(DB, [0] * fixed + [1] * (120 - fixed), planner="haiku")
    store_run(DB, [1] * 119 + ["error"], planner="sonnet")
    assert "the missing scores could change the verdict" in words("stats", *analysis)
    assert '"better"' not in words("stats", *analysis, "--json")


@pytest.mark.parametrize(("fixed", "depends"), [(7, False), (20, True)])
def test_a_lift_depends_on_a_field_only_if_the_missing_scores_cannot_level_it(fixed, depends):
    data = [replace(each, fields={"level": at // 100}) for at, each in enumerate(problems(200))]
    store_run(DB, [0] * fixed + [1] * (198 - fixed) + [0, 0], data=data)
    store_run(DB, [1] * 198 + ["error", "error"], data=data, planner="sonnet")
    (study,) = thinkfirst("stats", "--compare", "sonnet", "none", "--by", "level", "--json").json
    assert study["p_differ"] < 0.05
    assert study["sentence"].startswith("The lift depends") == depends
