"""Calibration, routing and sampling, against other implementations, enumeration and seeded simulations."""

from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from scipy.stats import mannwhitneyu, norm

from stats.analyses.calibration import agreement, auroc, calibration
from stats.analyses.routing import SolutionCosts, routing, threshold_for
from stats.analyses.sampling import Draw, sampled
from store import InputError


def test_the_auroc_is_mann_whitneys_share_with_ties_as_half():
    rng = np.random.default_rng(0)
    right = rng.random(200) < 0.7
    signal = (0.5 * rng.random(200) + 0.2 * right).round(1)
    result = calibration(signal, right)
    pairs = right.sum() * (~right).sum()
    assert result.auroc == pytest.approx(mannwhitneyu(signal[right], signal[~right]).statistic / pairs)
    assert sum(band.accuracy.n for band in result.bands) == 200
    assert all(low.highest < high.lowest for low, high in zip(result.bands, result.bands[1:], strict=False))
    assert "ranks right answers above wrong ones" in result.sentence


def test_the_aurocs_interval_covers_the_true_area_and_is_little_wider_than_it_must_be():
    rng, truth, found = np.random.default_rng(1), norm.cdf(1.5 / np.sqrt(2)), []
    for _ in range(300):
        right = (rng.random(150) < 0.75).astype(float)
        area, interval = auroc(rng.normal(1.5 * right), right)
        found.append((area, *interval))
    areas, lows, highs = np.transpose(found)
    assert np.mean((lows <= truth) & (truth <= highs)) >= 0.93
    assert np.mean(highs - lows) < 1.25 * 2 * 1.96 * areas.std()


def test_a_run_with_nothing_wrong_or_a_perfect_split_claims_no_more_than_it_shows():
    assert calibration([0.9, 0.8], [True, True]).auroc is None
    assert "nothing to rank" in calibration([0.9, 0.8], [True, True]).sentence
    split = calibration([0.9, 0.8, 0.7, 0.2, 0.1], [True, True, True, False, False])
    assert (split.auroc, split.sentence.startswith("Inconclusive")) == (1.0, True)


def test_two_missing_answers_do_not_agree():
    result = agreement([1, 2, None, 4], [1, 3, None, 4], [True, True, False, False])
    assert (result.agreed, result.agreed_right, result.differed, result.differed_right) == (2, 1, 2, 1)


def test_a_given_threshold_is_replayed_and_every_problem_pays_for_its_first_decode():
    planned, bare, confidence = [1, 1, 0, 1, 1], [0, 0, 1, 1, 0], [0.1, 0.3, 0.4, 0.5, 0.9]
    spent = SolutionCosts(np.full(5, 0.25), np.full(5, 30.0)), SolutionCosts(np.zeros(5), np.full(5, 10.0))
    point = routing(planned, bare, confidence, accept=0.5, spent=spent).point
    assert (point.planned, point.accuracy, point.cost_usd, point.flops) == (3, 3 / 5, 0.75, 140)
    assert (point.random, point.perfect) == pytest.approx((2 / 5 + 3 / 5 * 2 / 5, 1.0))
    assert point.lift_kept is None  # five problems show no lift to take a share of


def test_the_curve_runs_from_the_bare_run_to_the_planned_one():
    rng = np.random.default_rng(2)
    confidence = rng.random(300)
    bare, planned = rng.random(300) < confidence**0.5, rng.random(300) < 0.97
    result = routing(planned, bare, confidence, share=0.4)
    first, *_, last = result.curve
    assert (first.accuracy, last.accuracy, last.lift_kept) == pytest.approx((bare.mean(), planned.mean(), 1))
    assert all(point.accuracy <= point.perfect + 1e-12 for point in result.curve)
    assert (result.verdict, (confidence < result.accept).sum()) == ("better", 120)


def test_a_problems_own_confidence_has_no_part_in_its_threshold():
    # Half of two problems is one, but each threshold sees only the other problem, and half of one is none.
    assert routing([1, 1], [0, 0], [0.2, 0.8], share=0.5).point.planned == 0


@pytest.mark.parametrize(
    ("confidences", "share", "expected"),
    [([0.91, 0.9312, 0.9587, 0.99], 0.5, 0.94), ([0.2, 0.7, 0.7, 0.9], 0.5, 0.4), ([0.7, 0.7], 0.5, 0), ([0.3], 1, 1)],
)
def test_a_threshold_is_short_and_plans_no_more_than_the_share(confidences, share, expected):
    assert threshold_for(np.array(confidences), share) == pytest.approx(expected, abs=0.1)
    assert (np.array(confidences) < threshold_for(np.array(confidences), share)).mean() <= share
    assert len(str(threshold_for(np.array(confidences), share))) <= 4


def test_a_useless_signal_does_not_come_out_ahead_of_random(monkeypatch):
    monkeypatch.setattr("stats.analyses.routing.CURVE_SHARES", ())
    rng, results = np.random.default_rng(3), []
    for _ in range(200):
        results.append(routing(rng.random(120) < 0.9, rng.random(120) < 0.7, rng.random(120), share=0.4))
    gaps = np.array([result.point.accuracy - result.point.random for result in results])
    assert abs(gaps.mean()) < 3 * gaps.std() / np.sqrt(len(gaps))
    assert Counter(result.verdict for result in results)["better"] <= 0.05 * len(results)


@pytest.mark.parametrize("given", [{"share": 40}, {"accept": -1}, {"share": 0.4, "accept": 0.9}])
def test_a_share_or_threshold_that_cannot_be_is_refused(given):
    with pytest.raises(InputError, match=r"between 0 and 1|not both"):
        routing([1, 1], [0, 1], [0.2, 0.8], **given)


def test_pass_and_majority_at_k_equal_an_enumeration():
    rng = np.random.default_rng(4)
    answers = [[[None, 1, 2, 3][each] for each in rng.integers(4, size=5)] for _ in range(30)]
    problems = [[Draw(answer, answer == 1, rng.random()) for answer in row] for row in answers]

    def winner(draws):
        votes = Counter(draw.answer for draw in draws if draw.answer is not None)
        return max(draws, key=lambda draw: (votes[draw.answer], draw.confidence))

    for row in sampled(problems).by_k:
        subsets = [subset for draws in problems for subset in combinations(draws, row.k)]
        assert row.pass_at_k == pytest.approx(np.mean([any(draw.correct for draw in each) for each in subsets]))
        assert row.majority_at_k == pytest.approx(np.mean([winner(each).correct for each in subsets]))


def test_a_tie_with_no_confidence_is_shared():
    assert sampled([[Draw(1, True), Draw(2, False)]]).by_k[-1].majority_at_k == 0.5
