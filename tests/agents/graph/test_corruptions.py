from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.grading.leaks import classify_leak
from agents.grading.numbers import find_numbers
from agents.graph.corruptions import Context, derangement, perturbed_numbers, random_tokens, redact_answer, shuffled
from agents.models.catalog import Catalog
from tests.support.commands import TINY

quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)
PLAN = "Step 1: Take $1,250 less 16 eggs at 2.50. Step 2: 16 again, then -3 and 0."


def context(seed=0, gold=None, tokenizer=None):
    return Context(Random(seed), gold, tokenizer)


def test_shuffling_keeps_the_words_and_follows_the_seed():
    once = shuffled(PLAN, context())
    assert sorted(once.split()) == sorted(PLAN.split())
    assert PLAN != once == shuffled(PLAN, context()) != shuffled(PLAN, context(1))
    assert shuffled("Add.", context()) == "Add."


@quick
@given(st.integers(0, 10**6))
def test_perturbing_changes_every_value_alike_and_no_step_number(seed):
    changed = perturbed_numbers(PLAN, context(seed))
    old, new = ([number.value for number in find_numbers(text)] for text in (PLAN, changed))
    assert [a == b for a, b in zip(old, new, strict=True)] == [True, False, False, False, True, False, False, False]
    assert new[2] == new[5]
    assert new[6] < 0


@quick
@given(st.text("0123456789.,-e$ x\n", max_size=30), st.integers(0, 99))
def test_no_text_breaks_a_corruption_and_none_keeps_a_redacted_gold(text, gold):
    assert bool(perturbed_numbers(text, context())) == bool(text)
    assert classify_leak(redact_answer(text, context(gold=str(gold))), "", str(gold)) == "none"


@pytest.mark.parametrize("family", ["llada", "dream"])
def test_random_tokens_are_as_many_as_the_plans(family):
    model = Catalog().model(str(TINY / family))
    for seed, plan in enumerate([PLAN, PLAN * 4, "a", "", "Café 12 × 3"]):
        text = random_tokens(plan, context(seed, tokenizer=model))
        assert len(model.encode(text)) == len(model.encode(plan))
        assert text.isprintable()


@quick
@given(st.sets(st.text(max_size=3), min_size=2, max_size=12), st.integers(0, 99))
def test_a_derangement_leaves_no_problem_its_own_plan_in_any_order(keys, seed):
    donors = derangement(sorted(keys), seed)
    assert set(donors) == set(donors.values()) == keys
    assert all(key != donor for key, donor in donors.items())
    assert donors == derangement(sorted(keys, reverse=True), seed)


@pytest.mark.parametrize(
    ("plan", "problem", "gold", "leak"),
    [
        ("It costs $1,250.00.", "How much?", "1250", "true"),
        ("Use the 20 chickens.", "There are 20 chickens.", "20", "false-positive"),
        ("Use 120 and 2.0 and 201.", "How many?", "20", "none"),
        ("That leaves 3/4.", "How much?", r"\frac{3}{4}", "true"),
        (r"So 2 \pi is left.", "How much?", r"2\pi", "true"),
        ("Evenly.", "Which?", "even", "none"),
    ],
)
def test_a_leak_is_a_value_and_not_a_substring(plan, problem, gold, leak):
    assert classify_leak(plan, problem, gold) == leak
