"""Coverage and false-positive rates, on seeded draws. Each bound leaves about three standard errors."""

import math
from functools import cache

import numpy as np
import pytest

from stats.analyses.breakdown import breakdown
from stats.analyses.contrast import contrast_lifts
from stats.analyses.power import detectable_lift, exact_power, plan_power, problems_for_equivalence, problems_needed
from stats.intervals import fix_break_interval, tango, wilson
from stats.lift import PairedTable, mcnemar, score_lift, table_lift
from stats.method import Method, holm
from stats.resampling import average_over_seeds
from stats.sequential import SequentialTest, log_evidence
from store import InputError

GSM8K = np.array([920, 230, 77, 92]) / 1319
NO_EFFECT = np.array([0.65, 0.1165, 0.1165, 0.117])


def tables(n, shares, draws):
    return np.random.default_rng(0).multinomial(n, shares, draws).tolist()


def covers(intervals, truth):
    return np.mean([low <= truth <= high for low, high in intervals])


def test_closed_form_intervals_cover():
    drawn = tables(200, GSM8K, 2000)
    assert 0.935 < covers([tango(b, c, 200) for _, b, c, _ in drawn], 153 / 1319) < 0.965
    assert 0.935 < covers([wilson(b, b + d).ci for _, b, _, d in drawn], 230 / 322) < 0.965
    assert 0.935 < covers([wilson(a, a + c).ci for a, _, c, _ in drawn], 920 / 997) < 0.965
    assert 0.95 < covers([fix_break_interval(b, c) for _, b, c, _ in drawn], 230 / 77) < 0.985


def test_bootstrap_intervals_cover_when_many_problems_change():
    lifts = [table_lift(PairedTable(*cells)) for cells in tables(500, GSM8K, 250)]
    assert 0.91 < covers([lift.bootstrap_ci for lift in lifts], 153 / 1319) < 0.99
    assert 0.91 < covers([lift.error_reduction_ci for lift in lifts], 153 / 322) < 0.99


def test_with_few_changes_the_bootstrap_fails_and_tango_does_not():
    lift = cache(lambda fixed, broken: table_lift(PairedTable(30 - fixed - broken, fixed, broken, 0)))
    lifts = [lift(b, c) for _, b, c in tables(30, [0.955, 0.04, 0.005], 3000)]
    assert covers([lift.bootstrap_ci for lift in lifts], 0.035) == pytest.approx(0.71, abs=0.03)
    assert covers([lift.ci for lift in lifts], 0.035) > 0.99


@pytest.mark.parametrize("n", [20, 164, 1319])
def test_the_exact_test_never_exceeds_alpha(n):
    assert exact_power(n, 0.233, 0) <= 0.05
    rate = np.mean([mcnemar(b, c) <= 0.05 for _, b, c, _ in tables(n, NO_EFFECT, 5000)])
    assert rate == pytest.approx(exact_power(n, 0.233, 0), abs=0.009)


def test_holm_holds_the_error_rate_of_a_sweep(monkeypatch):
    monkeypatch.setattr("gc.collect", lambda: 0)  # statsmodels collects garbage on every call
    sweeps = np.reshape([mcnemar(b, c) for _, b, c, _ in tables(500, NO_EFFECT, 8000)], (1000, 8))
    assert np.mean(sweeps.min(axis=1) <= 0.05) > 0.2
    assert np.mean([min(holm(sweep)) <= 0.05 for sweep in sweeps]) < 0.06


def test_a_lift_on_the_margin_is_seldom_called_equivalent():
    drawn = tables(2000, [0.65, 0.1315, 0.1015, 0.117], 1500)
    assert 0.03 < np.mean([max(map(abs, tango(b, c, 2000, 0.9))) < 0.03 for _, b, c, _ in drawn]) < 0.067


def test_clustering_identical_seeds_keeps_the_false_positive_rate():
    clustered, pooled = [], []
    for _, b, c, _ in tables(300, NO_EFFECT, 1000):
        run = {str(problem): float(problem < b) for problem in range(b + c)}
        fixed = int(sum(average_over_seeds([run] * 5).values()))
        clustered.append(mcnemar(fixed, b + c - fixed) <= 0.05)
        pooled.append(mcnemar(5 * b, 5 * c) <= 0.05)
    assert np.mean(clustered) < 0.06
    assert np.mean(pooled) == pytest.approx(0.38, abs=0.06)


def test_averages_over_noisy_seeds_keep_their_error_rates():
    rng = np.random.default_rng(0)
    lifts = [score_lift(*rng.binomial(2, rng.random(120), (2, 120)) / 2) for _ in range(150)]
    assert np.mean([lift.p <= 0.05 for lift in lifts]) < 0.1
    assert covers([lift.ci for lift in lifts], 0) > 0.9


def test_the_contrast_of_two_lifts_covers():
    rng = np.random.default_rng(0)
    contrasts = [contrast_lifts(*(rng.random((4, 600)) < [[0.8], [0.4], [0.7], [0.5]])) for _ in range(80)]
    assert covers([contrast.ci for contrast in contrasts], 0.2) > 0.87
    assert covers([contrast.ratio_ci for contrast in contrasts], 2) > 0.87


def test_groups_with_one_lift_are_seldom_said_to_differ(monkeypatch):
    monkeypatch.setattr("gc.collect", lambda: 0)
    rng, groups = np.random.default_rng(0), np.repeat([1, 2], [60, 140])
    base = np.where(groups == 1, 0.4, 0.8)
    found = [breakdown(*(rng.random((2, 200)) < [base + 0.1, base]), groups.tolist(), "level") for _ in range(100)]
    assert np.mean([result.p_differ <= 0.05 for result in found]) < 0.115


@pytest.mark.parametrize(("n", "points"), [(50, 19.1), (100, 13.9), (164, 10.9), (500, 6.2), (1319, 3.8)])
def test_the_smallest_detectable_lift(n, points):
    assert 100 * detectable_lift(n, 0.233) == pytest.approx(points, abs=0.06)


def test_planned_sizes_deliver_their_power():
    assert problems_needed(153 / 1319, 307 / 1319) == 145
    assert np.mean([mcnemar(b, c) <= 0.05 for _, b, c, _ in tables(145, GSM8K, 4000)]) == pytest.approx(0.8, abs=0.02)
    n = problems_for_equivalence(0.02, 0.233)
    shown = [max(map(abs, tango(b, c, n, 0.9))) < 0.02 for _, b, c, _ in tables(n, NO_EFFECT, 1000)]
    assert n == pytest.approx(5000, abs=20)
    assert np.mean(shown) == pytest.approx(0.8, abs=0.04)


def test_power_says_when_nothing_can_be_detected():
    assert "can detect no lift" in plan_power(10, 0.2).sentence
    assert plan_power(50, 0, method=Method(margin=0.02)).problems_for_equivalence == 133
    with pytest.raises(InputError, match="cannot occur"):
        plan_power(100, 0.1, lift=0.2)


@pytest.mark.parametrize(
    ("fixed", "broken", "evidence"),
    [(0, 0, 1), (10, 0, 15.0588), (11, 0, 23.4248), (30, 10, 32.183), (69, 39, 13.3629)],
)
def test_sequential_evidence(fixed, broken, evidence):
    assert math.exp(log_evidence(fixed, broken)) == pytest.approx(evidence, abs=1e-4)


def stopping_times(shares, runs, n):
    pairs = [(True, True), (True, False), (False, True), (False, False)]
    for cells in np.random.default_rng(0).choice(4, (runs, n), p=shares).tolist():
        test = SequentialTest(0.05)
        any(test.update(*pairs[cell]) for cell in cells)
        yield test.decided_at


def test_looking_after_every_problem_keeps_the_false_positive_rate():
    stopped = [at is not None for at in stopping_times([0, 0.5, 0.5, 0], 800, 307)]
    assert np.mean(stopped) == pytest.approx(0.03, abs=0.018)


def test_the_papers_effect_is_decided_in_about_136_problems():
    assert np.median(list(stopping_times(GSM8K, 600, 1319))) == pytest.approx(136, abs=12)


def test_a_sequential_decision_is_final():
    test = SequentialTest()
    assert test.sentence.startswith("Inconclusive")
    test.extend([(False, True)] * 11 + [(True, False)] * 12)
    assert (test.direction, test.decided_at, test.n) == (-1, 11, 23)
    assert 1 / test.anytime_p == pytest.approx(23.4248, abs=1e-4)
    with pytest.raises(InputError, match="right or wrong"):
        test.update(0.5, True)
