"""What a faster path does to both arms and to the lift."""

import numpy as np
import pytest

from stats.analyses.contrast import lift_shift, standing
from stats.lift import score_lift
from stats.method import Method

TWO_POINTS = Method(margin=0.02)


def right(count, n=1000):
    return [1.0] * count + [0.0] * (n - count)


def judged(planned, bare, was_planned, was_bare):
    arms = [score_lift(planned, was_planned, TWO_POINTS), score_lift(bare, was_bare, TWO_POINTS)]
    return standing(arms, lift_shift(planned, bare, was_planned, was_bare, TWO_POINTS), 0.02)


def test_a_path_that_hurts_only_the_bare_arm_shows_as_a_larger_lift_and_is_not_equivalent():
    runs = right(990), right(510), right(990), right(700)
    shift = lift_shift(*runs)
    assert (shift.lift, shift.difference) == pytest.approx((0.48, 0.19))
    assert 0.16 < shift.ci[0] < 0.19 < shift.ci[1] < 0.22
    assert judged(*runs) == "outside"


def test_a_path_that_hurts_both_arms_alike_is_not_equivalent_though_the_lift_holds():
    assert judged(right(890), right(600), right(990), right(700)) == "outside"


def test_arms_that_each_hold_but_move_apart_are_not_equivalent():
    was = right(9000, 10_000), right(7000, 10_000)
    assert judged(right(9150, 10_000), right(6850, 10_000), *was) == "outside"


@pytest.mark.parametrize(("n", "verdict"), [(20, "undecided"), (1000, "equivalent")])
def test_no_change_shows_equivalence_only_on_enough_problems(n, verdict):
    runs = [right(n, n), right(n // 2, n)] * 2
    assert lift_shift(*runs).ci[1] > 0
    assert judged(*runs) == verdict


def test_with_many_changes_the_interval_is_the_normal_one_of_correlated_arms():
    rng = np.random.default_rng(0)
    was_planned, planned = rng.random((2, 4000)) < 0.6
    was_bare, bare = (arm & (rng.random(4000) < 0.8) for arm in (was_planned, planned))
    runs = np.array([planned, bare, was_planned, was_bare], dtype=float)
    each = runs[0] - runs[1] - runs[2] + runs[3]
    reach = 1.96 * each.std() / len(each) ** 0.5
    assert lift_shift(*runs).ci == pytest.approx((each.mean() - reach, each.mean() + reach), abs=2e-4)
