import hashlib
import re
from fractions import Fraction
from itertools import islice

import pytest

from agents.data import mini_math
from agents.data.mini_math import wording

NAME = "|".join(wording.NAMES)
FACTORS = {"twice": 2, "doubles": 2, "triples": 3, "half": Fraction(1, 2), "third": Fraction(1, 3), "quarter": 0.25}
LOSSES = r"\b(fewer|less|gives|loses|throws|sells|drops|uses|donates|eats)\b"


@pytest.fixture(scope="module")
def held_out():
    return mini_math.test_problems()


@pytest.fixture(scope="module")
def hard():
    return mini_math.test_problems(level=mini_math.HARD)


def apply(clause, amount):
    for word, factor in FACTORS.items():
        if word in clause:
            return amount * Fraction(factor)
    number = Fraction(re.search(r"\d+", clause)[0])
    if "times" in clause:
        return amount * number
    if "equal shares" in clause:
        return amount / number
    return amount - number if re.search(LOSSES, clause) else amount + number


def read_relations(clauses, who):
    for clause in clauses:
        if re.search(rf"\b{who} (has|owns|keeps)", clause):
            others = [name for name in re.findall(rf"\b({NAME})\b", clause) if name != who]
            return apply(clause, read_relations(clauses, others[0])) if others else int(re.search(r"\d+", clause)[0])
    raise AssertionError(f"Nothing is said about {who}.")


def read_story(clauses, question):
    who, amounts, events = None, {}, []
    for clause in clauses:
        if named := re.match(rf"(?:Then |Later |Next )?({NAME}) ", clause):
            who = named[1]
        if stated := re.search(r"(?:has|had|owns|keeps|starts with) (\d+) (\w+)", clause):
            amounts[who, stated[2]] = int(stated[1])
        elif "years old" not in clause:
            events.append(clause)
    if named := re.search(rf"\b({NAME})\b", question):
        who = named[1]
    owned = {items: amount for (owner, items), amount in amounts.items() if owner == who}
    [amount] = [amount for items, amount in owned.items() if len(owned) == 1 or items in question.split()]
    for event in events:
        amount = apply(event, amount)
    return amount


def test_golds_follow_from_the_text_alone(held_out, hard):
    for problem in held_out + hard:
        *clauses, question = re.split(r"\. | and ", problem.text)
        if problem.kind == "story":
            assert read_story(clauses, question) == problem.answer, problem.text
        else:
            assert read_relations(clauses, re.search(rf"\b({NAME})\b", question)[1]) == problem.answer, problem.text


def test_the_test_problems_are_distinct_and_cover_the_family(held_out):
    assert len({problem.text for problem in held_out}) == len({problem.id for problem in held_out}) == 500
    assert {tuple(problem.fields.values()) for problem in held_out} == {
        (kind, steps, distractors)
        for kind in ("story", "relation")
        for steps in (1, 2, 3, 4)
        for distractors in (0, 1, 2)
    }


def test_the_hard_problems_are_test_problems_with_more_distractors_than_any_in_training(hard):
    assert len({problem.text for problem in hard}) == 500 and {problem.split for problem in hard} == {"test"}
    assert {tuple(problem.fields.values()) for problem in hard} == {
        (kind, steps, distractors) for kind in ("story", "relation") for steps in (3, 4) for distractors in range(5, 9)
    }


def test_a_smaller_set_is_the_start_of_a_larger_one(held_out):
    assert mini_math.test_problems(20) == held_out[:20]


def test_the_test_problems_are_the_ones_that_the_documented_figures_used(held_out, hard):
    texts = ["\n".join(problem.text for problem in problems) for problems in (held_out, hard)]
    assert [hashlib.sha256(each.encode()).hexdigest()[:12] for each in texts] == ["8f37e83faa86", "818a52f28769"]


@pytest.mark.parametrize(("split", "buckets"), [("test", {0}), ("validation", {1}), ("train", set(range(2, 20)))])
def test_the_text_alone_decides_the_split_so_no_seed_trains_on_a_test_problem(split, buckets):
    drawn = islice(mini_math.problems(split, seed=7), 300 if split == "train" else 30)
    assert {int(hashlib.sha256(problem.text.encode()).hexdigest()[:10], 16) % 20 for problem in drawn} == buckets
