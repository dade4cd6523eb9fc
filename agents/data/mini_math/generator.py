"""Draws mini-math problems. A hash of its text puts each in one split, so training never sees a test problem."""

import hashlib
import operator
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

from agents.data.mini_math import wording
from store.splits import Split

LARGEST = 100
"""No number in a problem or in its working is larger."""
MAX_STEPS = 4
OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
}


@dataclass(frozen=True, slots=True)
class Fact:
    """One clause of a problem, and what it means."""

    text: str  # with its closing full stop or "and"
    who: str
    operation: str  # one of OPERATIONS, "=" for a stated amount, or "age"
    operand: int
    value: int  # what `who` has once the fact applies
    items: str
    source: str | None = None  # the person that a relation compares with
    step: int | None = None  # 0 for the starting amount, None for a distractor


@dataclass(frozen=True, slots=True)
class WordProblem:
    """A story or a chain of relations, with its facts in the order of the text."""

    kind: Literal["story", "relation"]
    facts: tuple[Fact, ...]
    question: str

    @property
    def text(self) -> str:
        """The problem as a model reads it."""
        return " ".join([*(fact.text for fact in self.facts), self.question])

    @property
    def id(self) -> str:
        """A label that depends on the text alone."""
        return hashlib.sha256(self.text.encode()).hexdigest()[:10]

    @property
    def split(self) -> Split:
        """One text in twenty is for testing, and one in twenty for validation."""
        bucket = int(self.id, 16) % 20
        if bucket == 0:
            return "test"
        return "validation" if bucket == 1 else "train"

    @property
    def chain(self) -> list[Fact]:
        """The facts that the answer needs, from the starting amount on."""
        return sorted((fact for fact in self.facts if fact.step is not None), key=lambda fact: fact.step or 0)

    @property
    def answer(self) -> int:
        """The gold answer."""
        return self.chain[-1].value

    @property
    def fields(self) -> dict[str, str | int]:
        """What results can be broken down by."""
        needed = len(self.chain)
        return {"kind": self.kind, "steps": needed - 1, "distractors": len(self.facts) - needed}


@dataclass(frozen=True, slots=True)
class Level:
    """The fewest and the most steps and distractors that a problem has."""

    name: str
    steps: tuple[int, int]
    distractors: tuple[int, int]


USUAL = Level("mini-math", steps=(1, MAX_STEPS), distractors=(0, 2))  # the only one that the models are trained on
HARD = Level("mini-math-hard", steps=(3, MAX_STEPS), distractors=(5, 8))


def problems(split: Split, seed: int | str = 0, level: Level = USUAL) -> Iterator[WordProblem]:
    """An endless, seeded stream of one split's problems."""
    rng = random.Random(f"{level.name} {split} {seed}")
    while True:
        draw = rng.choice((_story, _relations))
        steps, distractors = rng.randint(*level.steps), rng.randint(*level.distractors)
        while True:
            problem = draw(rng, steps, distractors)
            # An answer that is also a given could be copied, and a plan would state it.
            if problem.split == split and all(fact.operand != problem.answer for fact in problem.facts):
                break
        yield problem


def first_problems(split: Split, count: int, level: Level) -> list[WordProblem]:
    """The first `count` problems of a split: always the same ones, and no text twice."""
    return list(islice(_distinct(problems(split, level=level)), count))


def test_problems(count: int = 500, level: Level = USUAL) -> list[WordProblem]:
    return first_problems("test", count, level)


def draw_step(rng: random.Random, value: int, largest_divisor: int = 5) -> tuple[str, int, int]:
    """An operation, an operand and the result, which is whole and within 1 to LARGEST."""
    while True:
        operation = rng.choice("+++---*//")
        if operation in "+-":
            operand = rng.randint(1, rng.choice((10, 20, 40, LARGEST - 1)))
        else:
            operand = rng.randint(2, largest_divisor if operation == "/" else rng.choice((3, 5, 10)))
        result = OPERATIONS[operation](value, operand)
        if 1 <= result <= LARGEST and (operation != "/" or value % operand == 0):
            return operation, operand, result


def _distinct(stream: Iterator[WordProblem]) -> Iterator[WordProblem]:
    seen = set()
    for problem in stream:
        if problem.text not in seen:
            seen.add(problem.text)
            yield problem


def _phrasing(rng: random.Random, table: Mapping[str, tuple[str, ...]], operation: str, operand: int) -> str:
    """Draw a phrasing. One that implies the operand, such as "doubles", is twice as likely as another."""
    implied = table.get(f"{operation}{operand}", ())
    return rng.choice(table.get(operation, ()) + implied + implied)


def _fill(phrasing: str, n: int, items: str, **words: str) -> str:
    """Fill a phrasing. Empty `items` leaves the objects unsaid."""
    said = wording.SINGULAR[items] if items and n == 1 else items
    return " ".join(phrasing.format(n=n, items=said, **words).split())


def _amount(rng: random.Random, who: str, items: str, phrasings: tuple[str, ...], step: int | None = None) -> Fact:
    value = rng.randint(2, rng.choice((20, 50, LARGEST)))
    return Fact(_fill(rng.choice(phrasings), value, items, who=who) + ".", who, "=", value, value, items, step=step)


def _age(rng: random.Random, who: str) -> Fact:
    years = rng.randint(5, 40)
    return Fact(wording.AGE.format(who=who, n=years) + ".", who, "age", years, years, "years")


def _relations(rng: random.Random, steps: int, distractors: int) -> WordProblem:
    """Draw a problem in which each person's amount is given by comparison with another's."""
    names = rng.sample(wording.NAMES, 1 + steps + distractors)
    items = rng.choice(wording.ITEMS)
    omit_items_rate = rng.choice((0.0, 0.7, 1.0))

    def relate(who: str, known: Fact, step: int | None) -> Fact:
        operation, operand, value = draw_step(rng, known.value, largest_divisor=4)
        phrasing = _phrasing(rng, wording.RELATIONS, operation, operand)
        text = _fill(phrasing, operand, "" if rng.random() < omit_items_rate else items, who=who, other=known.who)
        return Fact(text + ".", who, operation, operand, value, items, known.who, step)

    facts = [_amount(rng, names[0], items, wording.HOLDINGS, step=0)]
    if rng.random() < omit_items_rate / 4:
        facts[0] = replace(facts[0], text=facts[0].text.replace(f" {items}", ""))
    for step in range(1, steps + 1):
        facts.append(relate(names[step], facts[-1], step))
    for who in names[steps + 1 :]:
        stated = rng.random() < 0.3
        facts.append(_amount(rng, who, items, wording.HOLDINGS) if stated else relate(who, rng.choice(facts), None))
    if rng.random() < 0.85:
        rng.shuffle(facts)
    question = rng.choice(wording.RELATION_QUESTIONS).format(items=items, who=names[steps])
    return WordProblem("relation", tuple(facts), question)


def _story(rng: random.Random, steps: int, distractors: int) -> WordProblem:
    """Draw a problem in which one person's amount changes several times."""
    who, friend, *others = rng.sample(wording.NAMES, 2 + distractors)
    items, *other_items = rng.sample(wording.ITEMS, 1 + distractors)
    asides = []
    for other, things in zip(others, other_items, strict=True):
        owner, owned = rng.choice(((other, items), (other, things), (who, things)))
        asides.append(_age(rng, owner) if rng.random() < 0.2 else _amount(rng, owner, owned, wording.HOLDINGS))

    told_late = rng.random() < 0.15
    phrasings = wording.OPENINGS[1:] if told_late else wording.HOLDINGS + wording.OPENINGS
    facts = [_amount(rng, who, items, phrasings, step=0)]
    may_omit_items = not told_late and all(fact.items in (items, "years") for fact in asides)
    their = "her" if who in wording.WOMEN else "his"
    for step in range(1, steps + 1):
        operation, operand, value = draw_step(rng, facts[-1].value)
        phrasing = _phrasing(rng, wording.EVENTS, operation, operand)
        if operation == "-" and items in wording.EDIBLE and rng.random() < 0.3:
            phrasing = wording.EATING
        said = "" if may_omit_items and rng.random() < 0.7 else items
        text = _fill(phrasing, operand, said, other=friend, their=their, objects=items)
        facts.append(Fact(text, who, operation, operand, value, items, step=step))
    if told_late:
        facts.insert(rng.randint(1, steps), facts.pop(0))
    for aside in asides:
        facts.insert(rng.randint(0, len(facts)), aside)

    questions = wording.STORY_QUESTIONS * 2 + (wording.BRIEF_QUESTIONS if may_omit_items else ())
    if not asides and facts[-1].operation == "-" and all(friend not in fact.text for fact in facts):
        questions += (wording.IMPERSONAL_QUESTION,) * 2
    question = rng.choice(questions).format(items=items, who=_subject(rng, who, facts[-1]))
    return WordProblem("story", _narrate(rng, facts), question)


def _subject(rng: random.Random, who: str, before: Fact | None) -> str:
    """A pronoun may stand only for the subject of the clause before."""
    if before and before.who == who and rng.random() < 0.7:
        return "she" if who in wording.WOMEN else "he"
    return who


def _narrate(rng: random.Random, facts: list[Fact]) -> tuple[Fact, ...]:
    """Make sentences of the events, which so far are bare verb phrases, joining some pairs with "and"."""
    told: list[Fact] = []
    for fact, after in zip(facts, [*facts[1:], None], strict=True):
        if fact.step == 0 and after and after.step == 1 and rng.random() < 0.2:
            told.append(replace(fact, text=fact.text.removesuffix(".") + " and"))
        elif not fact.step:
            told.append(fact)
        elif told and told[-1].text.endswith(" and"):
            told.append(replace(fact, text=fact.text + "."))
        else:
            link = rng.choice(wording.LINKS) if fact.step > 1 else ""
            opening = link + _subject(rng, fact.who, told[-1] if told else None)
            closing = " and" if after and after.step and rng.random() < 0.5 else "."
            told.append(replace(fact, text=f"{opening[0].upper()}{opening[1:]} {fact.text}{closing}"))
    return tuple(told)
