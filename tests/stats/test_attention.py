import numpy as np
import pytest
from scipy import stats as scipy_stats

from stats.analyses.attention import attention_profile
from stats.method import Method
from store import InputError
from store.records import Attention


def attention(plan, steps=(0, 8), layers=(0, 1), plan_tokens=20):
    """`plan[step][layer]` goes to the plan, a tenth to the problem, and the rest to the completion."""
    plan = np.array(plan, dtype=float)
    tokens = {"plan": plan_tokens, "problem": 10, "completion": 70 - plan_tokens, "other": 0}
    shares = {"plan": plan, "problem": 0 * plan + 0.1, "completion": 0.9 - plan, "other": 0 * plan}
    return Attention(list(steps), list(layers), tokens, {name: each.tolist() for name, each in shares.items()})


def test_the_interval_is_students_over_problems_after_averaging_layers():
    early = [(0.40, 0.50), (0.30, 0.50), (0.55, 0.45), (0.42, 0.44)]
    profile = attention_profile([attention([row, (0.25, 0.25)]) for row in early], Method(0.9))
    means = np.mean(early, axis=1)
    first = profile.steps[0]
    assert first.share["plan"].ci == pytest.approx(scipy_stats.ttest_1samp(means, 0).confidence_interval(0.9))
    assert first.excess["plan"].value == pytest.approx(means.mean() / 0.25)
    assert [mean.value for mean in first.plan_by_layer] == pytest.approx(np.mean(early, axis=0))
    assert sum(mean.value for mean in first.share.values()) == pytest.approx(1)
    assert "more than uniform" in profile.sentence
    assert "falls" in profile.sentence


def test_each_problem_is_set_against_its_own_plans_length():
    maps = [attention([[tokens / 80] * 2] * 2, plan_tokens=tokens) for tokens in (4, 20, 60)]
    profile = attention_profile(maps)
    assert profile.steps[0].excess["plan"].ci == pytest.approx((1, 1))
    assert "not shown to differ from uniform" in profile.sentence


def test_an_empty_plan_has_no_share_and_no_excess():
    first = attention_profile([attention([[0.5] * 2] * 2), attention([[0] * 2] * 2, plan_tokens=0)]).steps[0]
    assert (first.share["plan"].value, first.share["plan"].n) == (0.25, 2)
    assert (first.excess["plan"].value, first.excess["plan"].n) == (2.0, 1)


def test_a_step_counts_only_the_problems_that_reached_it():
    profile = attention_profile([attention([[0.5, 0.5], [0.3, 0.3]]), attention([[0.4, 0.4]], steps=[0])])
    assert [(step.step, step.n) for step in profile.steps] == [(0, 2), (8, 1)]
    assert profile.steps[1].share["plan"].ci is None


def test_one_problem_is_inconclusive_and_none_is_an_error():
    one = [attention([[0.6, 0.6], [0.3, 0.3]])]
    assert attention_profile(one).sentence.startswith("Inconclusive")
    with pytest.raises(InputError, match="No problem has attention"):
        attention_profile(one, steps=[3])
