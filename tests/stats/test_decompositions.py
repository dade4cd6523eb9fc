import numpy as np
import pytest

from stats.analyses.breakdown import breakdown
from stats.analyses.content import FALSE_POSITIVE, NO_LEAK, TRUE_LEAK, content_shares, leakage
from stats.analyses.contrast import contrast_lifts
from stats.resampling import average_over_seeds, seed_spread
from stats.runs.gaps import missing_bounds
from store import InputError


def first(right, n):
    return np.arange(n) < right


def test_the_papers_23_16_61_comes_out():
    result = content_shares(*(first(right, 1000) for right in (756, 782, 800, 869)))
    assert [round(100 * part.share) for part in result.parts] == [23, 16, 61]
    assert all(part.share_ci[0] < part.share < part.share_ci[1] for part in result.parts)


def test_content_shares_are_not_clipped():
    shares = [part.share for part in content_shares(*(first(right, 400) for right in (200, 160, 220, 280))).parts]
    assert shares == pytest.approx([-0.5, 0.75, 0.75])


def test_content_shares_are_withheld_when_the_whole_may_be_zero():
    result = content_shares(*(first(right, 100) for right in (50, 40, 45, 52)))
    assert [part.share for part in result.parts] == [None] * 3
    assert result.sentence.startswith("Inconclusive")


def test_the_papers_leakage_figure_comes_out_and_paired_contributions_sum_to_the_lift():
    kinds = [NO_LEAK] * 1022 + [FALSE_POSITIVE] * 85 + [TRUE_LEAK] * 212
    treatment = np.r_[first(819, 1022), first(71, 85), first(188, 212)]
    assert round(100 * leakage(kinds, treatment).paper_contribution, 1) == 1.4
    result = leakage(kinds, treatment, np.r_[first(700, 1022), first(60, 85), first(150, 212)])
    assert [group.contribution * 1319 for group in result.groups] == pytest.approx([119, 11, 38])
    assert sum(group.contribution for group in result.groups) == pytest.approx(result.total.difference)
    assert result.groups[0].lift.difference == pytest.approx(119 / 1022)
    assert "plans still help" in result.sentence


def test_leakage_with_an_empty_group_invents_nothing():
    assert leakage([NO_LEAK] * 2, [1, 0], [0, 0]).sentence == "None of 2 plans leaks the answer."
    assert leakage([TRUE_LEAK] * 2, [1, 0], [0, 0]).paper_contribution is None


def test_a_ratio_to_a_lift_that_may_be_zero_is_unbounded():
    ar = first(75, 164)
    planned = ar.copy()
    planned[:8], planned[100:110] = False, True
    contrast = contrast_lifts(first(82, 164), first(61, 164), planned, ar)
    assert contrast.ratio == pytest.approx(10.5)
    assert contrast.ratio_ci is None
    assert "unbounded" in contrast.sentence


def test_one_significant_lift_beside_one_that_is_not_is_no_difference():
    contrast = contrast_lifts(first(57, 100), first(50, 100), first(25, 100), first(20, 100))
    assert (contrast.first.verdict, contrast.second.verdict) == ("better", "inconclusive")
    assert contrast.verdict == "inconclusive"


def test_a_contrast_that_depends_on_the_scale_says_so():
    contrast = contrast_lifts(first(300, 1000), first(200, 1000), first(950, 1000), first(900, 1000))
    assert contrast.verdict == "larger"
    assert contrast.error_reduction_difference == pytest.approx(0.125 - 0.5)
    assert "depends on the scale" in contrast.warnings[0]


def test_missing_scores_are_filled_both_ways():
    result = missing_bounds({"a": 1, "b": 1, "c": 0}, {"a": 0, "b": 1, "d": 1}, ["e"])
    assert (result.problems, result.paired, result.treatment_missing, result.baseline_missing) == (5, 2, 2, 2)
    assert result.bounds == (-0.4, 0.4)
    assert "could change its sign" in result.sentence


def test_seeds_are_averaged_by_problem_and_their_spread_is_shown_apart():
    runs = {"1": {"a": 1, "b": 0, "c": 1}, "2": {"a": 1, "b": 1}}
    assert average_over_seeds(runs.values()) == {"a": 1, "b": 0.5, "c": 1}
    spread = seed_spread(runs)
    assert (spread.n, spread.sd) == (2, pytest.approx(np.std([0.5, 1], ddof=1)))
    assert "zero by construction" in seed_spread({"1": {"a": 1}, "2": {"a": 1}}, identical=True).sentence
    assert seed_spread({"1": {"a": 1}}) is None


def test_a_breakdown_finds_the_group_that_gains():
    treatment, baseline = np.r_[first(90, 100), first(51, 100)], np.r_[first(50, 100), first(50, 100)]
    result = breakdown(treatment, baseline, ["10"] * 100 + [2] * 99 + [None], "level")
    assert [(group.name, group.verdict) for group in result.groups] == [
        ("2", "inconclusive"),
        ("10", "better"),
        ("(no value)", "inconclusive"),
    ]
    assert result.sentence.startswith("The lift depends on level")


def test_many_numbers_are_cut_at_their_quartiles_and_many_names_are_refused():
    scores = first(100, 200)
    groups = breakdown(scores, scores, list(range(200)), "length").groups
    assert [group.name for group in groups] == ["0 to 49", "50 to 99", "100 to 149", "150 to 199"]
    with pytest.raises(InputError, match="200 different values"):
        breakdown(scores, scores, [f"id-{i}" for i in range(200)], "id")
