"""The score test for bounded scores, and the figures that rest on it. Simulations are seeded."""

import numpy as np
import pytest
from statsmodels.stats.proportion import confint_proportions_2indep

from stats.analyses.breakdown import breakdown
from stats.analyses.calibration import agreement, calibration
from stats.analyses.content import content_shares
from stats.analyses.contrast import contrast_lifts
from stats.analyses.routing import routing
from stats.intervals import Ratio, tango, wilson
from stats.lift import accuracy, paired_p, score_lift
from stats.method import Method
from stats.resampling import sign_flip_p


@pytest.mark.parametrize(("fixed", "broken", "n"), [(230, 77, 1319), (6, 0, 30), (0, 0, 50), (0, 4, 4), (1, 2, 3)])
def test_on_right_or_wrong_scores_the_score_interval_is_tangos_and_wilsons(fixed, broken, n):
    differences = np.repeat([1.0, -1.0, 0.0], [fixed, broken, n - fixed - broken])
    assert Ratio.mean(differences, -1, 1).interval(0.95) == pytest.approx(tango(fixed, broken, n), abs=1e-7)
    assert Ratio.mean(differences.clip(min=0), 0, 1).interval(0.95) == pytest.approx(wilson(fixed, n).ci, abs=1e-7)


def rates_of_verdicts(differences):
    """With the sign-flip test alone, and as the lift is tested."""
    found = [(sign_flip_p(each), paired_p(Ratio.mean(each, -1, 1), each, Method())) for each in differences]
    return np.mean(np.array(found) <= 0.05, axis=0)


def test_eight_seeds_against_one_run_keep_the_false_positive_rate():
    rng = np.random.default_rng(0)
    symmetric, tested = rates_of_verdicts(rng.binomial(8, 0.97, (400, 50)) / 8 - rng.binomial(1, 0.97, (400, 50)))
    assert symmetric > 0.15
    assert tested <= 0.05


def test_a_real_lift_over_seeds_is_found_about_as_often_as_by_the_sign_flip_test():
    rng = np.random.default_rng(0)
    symmetric, tested = rates_of_verdicts(rng.binomial(4, 0.8, (150, 100)) / 4 - rng.binomial(1, 0.66, (150, 100)))
    assert tested > max(0.7, symmetric - 0.03)


def test_many_small_losses_and_no_large_gain_are_no_verdict():
    seeds, single = [7 / 8] * 12 + [1] * 38, [1] * 50
    lift = score_lift(seeds, single, Method(margin=0.05))
    assert lift.verdict == "inconclusive"
    assert lift.ci[0] < 0 < lift.ci[1]
    assert accuracy(seeds).ci[0] < 0.92  # one problem in twenty may be wrong under every seed
    assert contrast_lifts(seeds, single, single, single).verdict == "inconclusive"


def test_a_small_group_that_lacks_the_rare_large_gain_is_not_said_to_differ():
    seeds = [7 / 8] * 10 + [1] * 20 + [7 / 8] * 72 + [1] * 228
    single = [1] * 318 + [0] * 12
    assert breakdown(seeds, single, ["small"] * 30 + ["large"] * 300, "group").p_differ > 0.05


def test_the_interval_of_agreement_covers_chance_when_every_wrong_answer_agrees():
    others = np.repeat([1, 2, 1], [79, 9, 12])
    result = agreement([1] * 100, others, [True] * 88 + [False] * 12)
    newcombe = confint_proportions_2indep(79, 88, 12, 12, method="newcomb")
    assert result.auroc_ci == pytest.approx([0.5 + limit / 2 for limit in newcombe])
    assert result.auroc_ci[0] < 0.5 < result.auroc_ci[1]
    assert "Inconclusive" in result.sentence


def test_agreement_that_predicts_nothing_is_seldom_said_to():
    rng = np.random.default_rng(0)
    found = [agreement([True] * 100, rng.random(100) < 0.9, rng.random(100) < 0.88) for _ in range(120)]
    assert np.mean([each.auroc_ci[0] <= 0.5 <= each.auroc_ci[1] for each in found]) > 0.9


def test_identical_seeds_narrow_no_interval(monkeypatch):
    monkeypatch.setattr("stats.analyses.routing.CURVE_SHARES", ())
    rng = np.random.default_rng(0)
    confidence = rng.random(100)
    bare, planned, names = rng.random(100) < confidence, rng.random(100) < 0.95, [f"{at:03}" for at in range(100)]
    five = calibration(np.tile(confidence, 5), np.tile(bare, 5), problems=names * 5)
    one = calibration(confidence, bare)
    assert (five.n, five.solutions) == (100, 500)
    assert five.auroc_ci == pytest.approx(one.auroc_ci)
    assert five.bands[0].accuracy.ci == pytest.approx(one.bands[0].accuracy.ci)
    five = routing(*np.tile([planned, bare, confidence], 5), accept=0.5, problems=names * 5).point
    one = routing(planned, bare, confidence, accept=0.5).point
    for field in ("planned", "accuracy_ci", "perfect", "over_random_ci", "lift_kept_ci", "p"):
        assert getattr(five, field) == pytest.approx(getattr(one, field)), field


@pytest.mark.parametrize("changed", [24, 25])
def test_the_share_of_the_lift_kept_needs_25_changed_problems_and_is_then_not_certain(changed):
    result = routing([1] * 100, np.arange(100) >= changed, np.arange(100) / 100, accept=0.5)
    assert result.lift.verdict == "better"
    if changed < 25:
        assert [point.lift_kept for point in (result.point, *result.curve)] == [None] * 12
    else:
        low, high = result.point.lift_kept_ci
        assert low < 0.9 < result.point.lift_kept < high


def test_the_interval_of_the_lift_kept_covers_where_nearly_all_is_kept(monkeypatch):
    monkeypatch.setattr("stats.analyses.routing.CURVE_SHARES", ())
    rng, confidence = np.random.default_rng(0), np.arange(100) / 100
    fails = np.where(confidence < 0.5, 0.776, 0.024)  # 97% of the lift lies with the less confident half
    found = [routing([1] * 100, rng.random(100) > fails, confidence, accept=0.5).point for _ in range(60)]
    assert np.mean([each.lift_kept_ci[0] <= 0.97 <= each.lift_kept_ci[1] for each in found]) > 0.9


def test_a_few_problems_that_all_change_alike_give_no_certain_share_or_ratio():
    none, real = np.arange(50) >= 8, np.ones(50)
    low, high = content_shares(none, none, none, real).parts[-1].share_ci
    assert low < 0.7 < 1 < high
    low, high = contrast_lifts(real, none, real, none).ratio_ci
    assert low < 0.7 < 1 < high
