import random
import subprocess
import sys
from dataclasses import replace

import pytest
import sqlalchemy as sa

import stats
from stats.analyses.breakdown import breakdown
from stats.analyses.content import content_shares
from store import InputError, queries, tables, writing
from store.database import Database
from store.records import ENDED_EARLY, OUT_OF_CANVAS, Label, NewTrace
from tests.support.commands import ROOT, thinkfirst
from tests.support.stores import problems, store_run, verdict

DB = "thinkfirst.db"


@pytest.fixture(autouse=True)
def _eighty_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def run_stats(*arguments):
    """The JSON and the text (on one line) of one analysis."""
    shown = thinkfirst("stats", *arguments)
    assert shown.status == 0, shown.err
    assert max(map(len, shown.out.splitlines())) <= 80
    assert "…" not in shown.out
    return thinkfirst("stats", *arguments, "--json").json, " ".join(shown.out.split())


def first(right, n):
    return [int(i < right) for i in range(n)]


def change(statement):
    with Database.open(DB, write=True) as database, database.write() as connection:
        connection.execute(statement)


def test_pairs_by_problem_and_reports_the_missing():
    cells = [(1, 1)] * 58 + [(0, 1)] * 2 + [(1, 0)] * 12 + [(0, 0)] * 28
    rows = list(zip(problems(100), cells, strict=True))
    store_run(DB, [bare for _, (_, bare) in rows])
    random.Random(0).shuffle(rows)
    data, planned = [problem for problem, _ in rows], [plan for _, (plan, _) in rows]
    store_run(DB, planned, data=data, planner="sonnet")
    (row,), text = run_stats("--compare", "sonnet", "none")
    assert [row[key] for key in ("n", "both_right", "fixed", "broken", "both_wrong")] == [100, 58, 12, 2, 28]
    assert (row["difference"], round(row["p_exact"], 4), row["verdict"]) == (0.1, 0.0129, "better")
    assert "sonnet is better than none by 10.0 points" in text
    assert all(name in text for name in ("claude-sonnet-4-6", "GSAI-ML/LLaDA-8B-Instruct", "default (numeric 1)"))
    assert [comparison.to_json() for comparison in stats.compare("sonnet", "none", db=DB)] == [row]

    store_run(DB, planned[5:], data=data[5:], planner="haiku")
    (row,), text = run_stats("--compare", "haiku", "none")
    assert (row["n"], row["missing"]["treatment_missing"], row["missing"]["baseline_missing"]) == (95, 5, 0)
    assert row["missing"]["bounds"] == pytest.approx([(sum(planned[5:]) - 60 + extra) / 100 for extra in (0, 5)])
    assert "5 problems missing from the treatment" in text


@pytest.mark.parametrize(
    ("bare", "named"),
    [({"dtype": "float32"}, "dtype (bfloat16 against float32)"), ({"card": "H200"}, "card (A100 against H200)")],
)
def test_another_dtype_or_card_is_a_confound(bare, named):
    store_run(DB, [1, 1, 0], planner="sonnet")
    store_run(DB, [1, 0, 0], **bare)
    (row,), text = run_stats("--compare", "sonnet", "none")
    assert row["warnings"][0] == f"The lift is confounded: the sides differ in {named}."
    assert row["warnings"][0] in text


def test_early_ends_are_counted_and_shown_for_each_arm():
    ended, cut = (NewTrace(verdicts=(verdict(0, reason=reason),)) for reason in (ENDED_EARLY, OUT_OF_CANVAS))
    store_run(DB, [ended] * 3 + [0] + [1] * 6, planner="sonnet")
    store_run(DB, [cut] + [1] * 9)
    (row,), text = run_stats("--compare", "sonnet", "none")
    rates = [(row[side]["ended_early_rate"], row[side]["out_of_canvas_rate"]) for side in ("treatment", "baseline")]
    assert (row["n"], row["treatment_accuracy"], rates) == (10, 0.6, [(0.3, 0), (0, 0.1)])
    assert "ended early 30.0%, out of canvas 0.0%" in text
    assert "ended early 0.0%, out of canvas 10.0%" in text


def test_errors_are_never_scored_as_wrong():
    store_run(DB, [1, 1, "error", "error", None, NewTrace(ungraded_answer="3")], planner="sonnet")
    store_run(DB, [1, 0, 1, 1, 1, "error"])
    (row,), text = run_stats("--compare", "sonnet", "none")
    assert (row["n"], row["treatment_accuracy"], row["verdict"]) == (2, None, "inconclusive")
    assert row["treatment"]["missing"] == {"errored": 2, "not run": 1, "ungraded": 1}
    assert row["treatment"]["accuracy_bounds"] == pytest.approx([1 / 3, 1])
    assert "anywhere from -50.0 to +33.3 points" in text


def test_several_benchmarks_give_a_row_each_and_one_unfinished_is_a_notice():
    for benchmark, planned in [("gsm8k", [1, 1]), ("math500", [0, 1]), ("countdown", ["error", None])]:
        store_run(DB, planned, benchmark=benchmark, planner="sonnet")
        store_run(DB, [0, 1], benchmark=benchmark)
    rows, text = run_stats("--compare", "sonnet", "none")
    assert [(row["benchmark"], row["difference"]) for row in rows] == [("gsm8k", 0.5), ("math500", 0)]
    assert "p is not adjusted" in text
    assert "countdown-sonnet) has no finished problem" in thinkfirst("stats", "--compare", "sonnet", "none").err


@pytest.mark.parametrize(
    ("gold", "other", "same"),
    [("1250", "$1,250.00", True), ("0.5", r"\dfrac{1}{2}", True), ("1250", "1.250", False), ("(0,2)", "(0,2]", False)],
)
def test_golds_must_agree_in_value(gold, other, same):
    (problem,) = problems(1)
    store_run(DB, [1], data=[replace(problem, gold=gold)], planner="sonnet")
    store_run(DB, [1], data=[replace(problem, gold=other)])
    result = thinkfirst("stats", "--compare", "sonnet", "none")
    assert (result.status, "has the gold" in result.err) == ((0, False) if same else (2, True))


def test_a_run_without_text_pairs_on_ids_which_must_be_unique():
    data = [replace(problem, stored_key=f"id:{problem.id}", text="") for problem in reversed(problems(3))]
    store_run(DB, [0, 0, 1], data=data)
    store_run(DB, [1, 1, 0], planner="sonnet")
    (row,), text = run_stats("--compare", "sonnet", "none")
    assert (row["both_right"], row["fixed"], row["broken"]) == (1, 1, 0)
    assert "paired by id" in text
    store_run(DB, [1, 1], data=[replace(problem, id="0", gold="9") for problem in problems(2)], planner="haiku")
    with pytest.raises(InputError, match="several problems with the id '0'"):
        stats.compare("haiku", "none")


def test_identical_seeds_count_once_and_are_flagged():
    for seed in (1, 2, 3):
        store_run(DB, [1, 1, 1, 0], planner="sonnet", seed=seed, seeds=(seed,))
    store_run(DB, [1, 0, 0, 0], seeds=(1, 2, 3))
    (row,), text = run_stats("--compare", "sonnet", "none")
    assert (row["n"], row["fixed"], row["p_exact"]) == (4, 2, 0.5)
    assert "Treatment and baseline: The 3 seeds gave identical outputs, so seed variance is zero by" in text


def test_seeds_that_differ_are_averaged_by_problem():
    store_run(DB, [1, 1, 1, 0], planner="sonnet", seed=1)
    store_run(DB, [1, 0, 0], data=problems(4), planner="sonnet", seed=2)
    store_run(DB, [1, 0, 0, 0])
    (row,), text = run_stats("--compare", "sonnet", "none", "--power")
    assert (row["n"], row["difference"], row["fixed"], row["p_exact"], row["power"]) == (4, 0.25, None, None, None)
    assert row["treatment"]["seeds"]["accuracies"] == pytest.approx({"1": 1, "2": 1 / 3})
    assert "lack 1 score" in text
    assert "on the 3 problems that all of them scored" in text
    assert "by construction" not in text


def test_the_grader_and_partial_credit_choose_the_score():
    def puzzle(cells):
        return NewTrace(verdicts=(replace(verdict(0), partial=cells / 2), verdict(cells, "d1")))

    store_run(DB, [puzzle(0.75), puzzle(0.5)], planner="sonnet")
    store_run(DB, [puzzle(0.25), puzzle(0.5)])
    found = [
        run_stats("--compare", "sonnet", "none", *flags)[0][0] for flags in ([], ["--grader", "d1"], ["--partial"])
    ]
    assert [(row["difference"], row["fixed"]) for row in found] == [(0, 0), (0.25, None), (0.125, None)]
    assert found[1]["treatment"]["grader"] == "d1 (numeric 1)"


@pytest.mark.parametrize(("fixes", "outcome"), [(11, "better"), (8, "inconclusive")])
def test_a_run_stopped_early_is_judged_by_its_anytime_p(fixes, outcome):
    stopped = store_run(DB, first(fixes, 16), data=problems(30), planner="sonnet")
    store_run(DB, [0] * 30)
    change(sa.update(tables.run).where(tables.run.c.id == stopped).values(stop_rule={"alpha": 0.05}))
    (row,), text = run_stats("--compare", "sonnet", "none")
    test = stats.SequentialTest()
    test.extend([(True, False)] * fixes)
    assert (row["stopped_early"], row["p"], row["verdict"]) == (True, test.anytime_p, outcome)
    assert row["p_exact"] < 0.01
    assert row["missing"]["treatment_missing"] == 0
    assert "stopped early" in text
    assert "anytime p" in text
    (study,), text = run_stats("--leakage", "sonnet")
    assert study["sentence"].startswith("Inconclusive: a run was stopped early")
    assert text.endswith(study["sentence"])


def test_a_sweep_is_adjusted_and_its_best_is_marked_as_selected():
    store_run(DB, [0] * 12)
    for name, right in [("hybrid", 10), ("outline", 6), ("strategy", 5)]:
        store_run(DB, first(right, 12), planner="sonnet", format=name)
    result, text = run_stats("--sweep", "benchmark=gsm8k", "none")
    rows = result["comparisons"]
    assert [row["p_holm"] for row in rows] == pytest.approx([6 / 1024, 4 / 64, 4 / 64])
    assert [(row["verdict"], row["verdict_holm"]) for row in rows[:2]] == [
        ("better", "better"),
        ("better", "inconclusive"),
    ]
    assert len(result["leaders"][0]["not_beaten"]) == 2
    assert "selected" in text
    assert "over 3 exploratory comparisons" in text
    assert "Baseline accuracy: 0.0%." in text


def test_two_lifts_are_compared_on_the_same_problems():
    for executor, planned, bare in [("llada", 30, 10), ("llama", 22, 20)]:
        store_run(DB, first(planned, 40), planner="sonnet", executor=executor)
        store_run(DB, first(bare, 40), executor=executor)
    (row,), text = run_stats("--lifts", "sonnet", "none", "sonnet,executor=llama", "none")
    assert (row["difference"], row["ratio"], row["ratio_ci"], row["verdict"]) == (0.45, 10, None, "larger")
    assert "unbounded" in text
    assert thinkfirst("stats", "--lifts", "sonnet", "none", "sonnet", "none").status == 2


def test_content_finds_the_corrupted_twins():
    store_run(DB, first(4, 24))
    store_run(DB, first(24, 24), planner="sonnet")
    assert "--corrupt shuffled,random-tokens" in thinkfirst("stats", "--content", "sonnet", "none").err
    store_run(DB, first(0, 24), planner="sonnet", corruption="shuffled", budget=50, seed=42)
    store_run(DB, first(9, 24), planner="sonnet", corruption="random-tokens", seed=42)
    store_run(DB, first(12, 24), planner="sonnet", corruption="shuffled", seed=42)
    (row,), _ = run_stats("--content", "sonnet", "none")
    assert [part["share"] for part in row["parts"]] == pytest.approx([0.25, 0.15, 0.6])


def test_content_parts_that_cancel_are_told_in_points():
    result = content_shares(first(20, 40), first(0, 40), first(4, 40), first(40, 40))
    assert [part.share for part in result.parts] == pytest.approx([-1, 0.2, 1.8])
    assert "-50.0 with any extra tokens" in result.sentence


def test_a_group_in_which_nothing_changed_counts_in_a_breakdown():
    levels = ["easy"] * 40 + ["hard"] * 40
    result = breakdown(first(60, 80), first(40, 80), levels, "level")
    assert (result.groups_tested, result.p_differ < 0.001) == (2, True)
    assert breakdown(first(40, 80), first(40, 80), levels, "level").p_differ == 1


def test_failures_of_d1_alone_are_told_apart():
    store_run(DB, [NewTrace(verdicts=(verdict(1), verdict(0, "d1"))), 0])
    (row,), text = run_stats("--errors", "none", "--grader", "d1")
    assert row["failures"] == 2
    assert "right under the default grader, which rules and judges follow: 1." in text


def test_leakage_uses_the_bare_run_where_there_is_one():
    cells = [("true", 1), ("true", 1), ("none", 1), ("none", 0), (None, 1)]
    store_run(DB, [NewTrace(leak=leak, verdicts=(verdict(score),)) for leak, score in cells], planner="sonnet")
    (row,), _ = run_stats("--leakage", "sonnet")
    assert (row["n"], row["paper_contribution"], row["total"]) == (4, 0.25, None)
    store_run(DB, [1, 0, 0, 0, 0])
    (row,), text = run_stats("--leakage", "sonnet")
    assert [group["contribution"] for group in row["groups"]] == [0.25, 0, 0.25]
    assert "1 problem left out" in text
    assert "no plan checked for leaks" in thinkfirst("stats", "--leakage", "none").err


def test_error_classes_sum_to_the_failures_and_the_users_label_counts():
    ruled = NewTrace(verdicts=(verdict(0),), label=Label("rule", "no-answer"))
    run_id = store_run(DB, [ruled, ruled, 0, 1, "error"], planner="sonnet")
    with Database.open(DB, write=True) as database, database.write() as connection:
        writing.add_label(connection, queries.outcomes(connection, run_id)[0].trace_id, Label("user", "plan-wrong"))
    (row,), text = run_stats("--errors", "sonnet")
    found = {each["name"]: (each["count"], each["sources"]) for each in row["classes"] if each["count"]}
    assert found == {"plan-wrong": (1, {"user": 1}), "no-answer": (1, {"rule": 1}), "unclassified": (1, {})}
    assert (row["n"], row["failures"]) == (4, 3)
    assert "1 errored" in text


def test_a_breakdown_reads_the_problems_fields_and_keeps_them_as_text():
    odd = "[red]x[/red]\x1b[2J"
    data = [replace(problem, fields={**problem.fields, "topic": odd}) for problem in problems(6)]
    store_run(DB, [1, 0, 0, 1, 0, 0], data=data, planner="sonnet", name=odd)
    store_run(DB, [0] * 6, data=data)
    (row,), _ = run_stats("--compare", "sonnet", "none", "--by", "difficulty")
    assert [(group["name"], group["lift"]["fixed"]) for group in row["groups"]] == [("0", 2), ("1", 0), ("2", 0)]
    assert run_stats("--compare", "sonnet", "none", "--by", "topic")[1].count(r"[red]x[/red]\x1b[2J") == 2
    assert "length, level, topic" in thinkfirst("stats", "--compare", "sonnet", "none", "--by", "x").err


def test_a_table_and_a_power_plan_need_no_store():
    (row,), text = run_stats("--table", "873,115,124,207", "--margin", "3", "--mcnemar", "mid-p", "--power")
    assert (row["verdict"], row["p"], row["equivalence"]["margin"]) == ("equivalent", row["p_mid"], 0.03)
    assert "equivalent within ±3 points" in text
    plan, text = run_stats("--problems", "164", "--target-lift", "11.6", "--disagreement", "23.275")
    assert (round(plan["detectable_lift"], 3), plan["problems_needed"]) == (0.109, 145)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "Nothing to analyse"),
        ("--table 1,2,3", "four counts"),
        ("--table 1,2,3,-4", "four counts"),
        ("--table 0,0,0,0", "needs from 1"),
        ("--table 1,2,3,4 --confidence 95", "such as 0.95"),
        ("--table 1,2,3,4 --errors x", "do not go together"),
        ("--table 1,2,3,4 --by level", "goes with --compare"),
        ("--table 1,2,3,4 --mcnemar midp", "mid-p"),
        ("--errors x --margin 2", "--margin does nothing"),
        ("--table 1,2,3,4 --grader d1", "--grader does nothing"),
        ("--problems 10 --disagreement 120", "between 0 and 100"),
        ("--problems 10 --target-lift nan", "cannot occur"),
        ("--compare sonnet none", "no database"),
    ],
)
def test_bad_input_gets_one_line(arguments, cause):
    result = thinkfirst("stats", *arguments.split())
    assert (result.status, result.out, len(result.err.splitlines())) == (2, "", 1)
    assert cause in result.err


def test_a_comparison_loads_no_library_that_it_does_not_need(tmp_path):
    store_run(DB, [1], planner="sonnet")
    store_run(DB, [0])
    script = f"""
import sys, stats.commands
assert not {{"numpy", "sqlalchemy"}} & set(sys.modules)
import stats
stats.compare("sonnet", "none", db={str(tmp_path / DB)!r})
assert not {{"scipy.stats", "statsmodels", "pandas", "torch"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
