import json
import math
from pathlib import Path

import numpy as np
import pytest
from scipy import stats as scipy_stats

from stats.intervals import tango
from stats.lift import PairedTable, mcnemar, score_lift, table_lift
from stats.method import Method, holm
from stats.records import lift_record
from stats.resampling import sign_flip_p
from store import InputError

ORACLE = json.loads((Path(__file__).parent.parent / "data" / "paired-tables.json").read_text())
CELLS = ("both_right", "fixed", "broken", "both_wrong")


def near(key, value):
    if isinstance(value, list):
        return [near(key, limit) for limit in value]
    if value is None or value == "inf":
        return value
    tolerance = ORACLE["tolerance"]
    if key.startswith("p_"):
        return pytest.approx(value, rel=tolerance["p_values_relative"], abs=0)
    if key == "fix_break_ci":
        return pytest.approx(value, rel=tolerance["fix_break_ci_relative"], abs=0)
    return pytest.approx(value, abs=tolerance["tango_ci_absolute" if key == "tango_ci" else "others_absolute"])


@pytest.mark.parametrize("case", ORACLE["tables"], ids=lambda case: case["id"])
def test_every_statistic_equals_r(case):
    table = PairedTable(*(case[cell] for cell in CELLS))
    record = json.loads(json.dumps(lift_record(table_lift(table, Method(case["conf_level"]))), allow_nan=False))
    assert {key: record[key] for key in case["expected"]} == {k: near(k, v) for k, v in case["expected"].items()}
    assert [record[key] for key in ("n", *CELLS)] == [case[key] for key in ("n", *CELLS)]


@pytest.mark.parametrize("case", ORACLE["holm"], ids=lambda case: case["id"])
def test_holm_equals_r(case):
    assert holm(case["p"]) == pytest.approx(case["adjusted"])


@pytest.mark.parametrize(
    ("cells", "rescue", "retention", "ratio"),
    [((920, 230, 77, 92), 71.4, 92.3, 3.0), ((140, 69, 39, 252), 21.5, 78.2, 1.8), ((22, 58, 27, 149), 28, 44.9, 2.1)],
)
def test_the_papers_table_7_comes_out(cells, rescue, retention, ratio):
    flips = table_lift(PairedTable(*cells)).flips
    assert round(100 * flips.rescue.value, 1) == rescue
    assert round(100 * flips.retention.value, 1) == retention
    assert round(flips.table.fix_break_ratio, 1) == ratio


def test_the_papers_error_reduction_comes_out():
    lift = table_lift(PairedTable(920, 230, 77, 92))
    assert round(100 * lift.error_reduction, 1) == 47.5
    assert 0.38 < lift.error_reduction_ci[0] < 0.475 < lift.error_reduction_ci[1] < 0.56
    assert "better than the baseline by 11.6 points" in lift.sentence


def test_a_perfect_baseline_has_no_error_reduction():
    lift = table_lift(PairedTable(8, 0, 2, 0))
    assert lift.error_reduction is lift.error_reduction_ci is lift.flips.rescue.value is None


def test_one_baseline_error_leaves_the_error_reduction_unbounded_below():
    assert table_lift(PairedTable(200, 1, 30, 0)).error_reduction_ci[0] == -math.inf


def test_the_error_reduction_has_no_interval_where_few_problems_changed():
    lift = table_lift(PairedTable(20, 6, 0, 0))
    assert (lift.error_reduction, lift.error_reduction_ci) == (1, None)


def test_the_bootstrap_agrees_with_scipy_resampling_problem_by_problem():
    differences = np.repeat([0, 1, -1], [392, 69, 39])
    theirs = scipy_stats.bootstrap((differences,), np.mean, method="percentile", rng=0, batch=500).confidence_interval
    assert table_lift(PairedTable(140, 69, 39, 252)).bootstrap_ci == pytest.approx(tuple(theirs), abs=0.0021)


def test_the_verdict_follows_the_exact_test_where_the_interval_disagrees():
    cavo = PairedTable(59, 6, 16, 80)
    lift = table_lift(cavo)
    assert lift.ci[1] < 0
    assert lift.verdict == "inconclusive"
    assert lift.sentence.startswith("Inconclusive")
    assert any("the verdict follows the test" in warning for warning in lift.warnings)
    assert table_lift(cavo, Method(mcnemar="mid-p")).verdict == "worse"


def test_few_changes_warn_about_the_bootstrap():
    assert table_lift(PairedTable(40, 0, 0, 10)).bootstrap_ci == (0, 0)
    assert "too narrow" in table_lift(PairedTable(40, 14, 10, 10)).warnings[0]
    assert not table_lift(PairedTable(40, 14, 11, 10)).warnings


def test_a_large_p_alone_is_not_equivalence():
    table = PairedTable(873, 115, 124, 207)
    narrow, wide = table_lift(table, Method(margin=0.02)), table_lift(table, Method(margin=0.03))
    assert narrow.equivalence.ci == pytest.approx((-0.02618605, 0.01250488), abs=1e-6)
    assert (table_lift(table).verdict, narrow.verdict, wide.verdict) == ("inconclusive", "inconclusive", "equivalent")


def test_three_unchanged_fractions_do_not_show_equivalence():
    assert score_lift([0.5, 0.25, 1], [0.5, 0.25, 1], Method(margin=0.02)).verdict == "inconclusive"


def test_tango_holds_the_estimate_for_every_small_table_and_a_huge_one():
    for n, fixed, broken in [(k, b, c) for k in range(1, 9) for b in range(k + 1) for c in range(k - b + 1)]:
        low, high = tango(fixed, broken, n)
        assert -1 <= low <= (fixed - broken) / n <= high <= 1
        assert (low, high) == pytest.approx([-limit for limit in reversed(tango(broken, fixed, n))])
        assert (low > 0 or high < 0) == (mcnemar(fixed, broken, "asymptotic") < 0.05)
    assert tango(0, 0, 10**9)[1] == pytest.approx(3.84e-9, rel=0.01)


def test_the_sign_flip_test_equals_scipys_and_mcnemars():
    differences = np.array([0.2, -0.4, 0.6, 0.2, 0, 1, 1 / 3, -0.2, 0.8, 0.125])
    theirs = scipy_stats.permutation_test((differences,), np.mean, permutation_type="samples")
    assert sign_flip_p(differences) == pytest.approx(theirs.pvalue)
    assert sign_flip_p(np.repeat([1, -1, 0], [230, 77, 1012])) == pytest.approx(mcnemar(230, 77), rel=1e-8, abs=0)


def test_the_sign_flip_test_samples_when_it_cannot_enumerate():
    differences = np.random.default_rng(1).normal(0.03, 0.2, 60)
    theirs = scipy_stats.permutation_test((differences,), np.mean, permutation_type="samples", rng=0)
    assert sign_flip_p(differences) == pytest.approx(theirs.pvalue, abs=0.025)


def test_fractions_are_never_rounded_into_a_table():
    with pytest.raises(InputError, match=r"0\.5"):
        PairedTable.of([1, 0.5], [0, 0])
    lift = score_lift([1, 0.5], [0, 0])
    assert (lift.flips, lift.difference, lift.test) == (None, 0.75, "score and sign-flip")


def test_puzzles_with_more_blanks_weigh_more():
    lift = score_lift([1, 0.25], [0.5, 0.25], weights=[2, 8])
    assert (lift.treatment.value, lift.baseline.value, lift.n) == (0.4, 0.3, 2)
    assert lift.bootstrap_ci == (0, 0.5)  # the same puzzle drawn twice, either way


@pytest.mark.parametrize(
    "bad",
    [
        lambda: PairedTable(1, -1, 0, 3),
        lambda: PairedTable(0, 0, 0, 0),
        lambda: PairedTable(1.5, 0, 0, 0),
        lambda: Method(confidence=95),
        lambda: Method(confidence=math.nan),
        lambda: Method(mcnemar="midp"),
        lambda: Method(margin=0),
        lambda: score_lift([1], [1, 0]),
        lambda: score_lift([], []),
        lambda: score_lift([math.nan], [1]),
        lambda: score_lift([2], [1]),
        lambda: score_lift([1], [1], weights=[0]),
    ],
)
def test_bad_input_is_refused(bad):
    with pytest.raises(InputError):
        bad()
