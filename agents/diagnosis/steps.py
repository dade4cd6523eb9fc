"""What a text does with numbers: which it states, which steps it names, and where those steps lead."""

import re
from collections.abc import Iterable, Sequence
from fractions import Fraction
from itertools import combinations, pairwise
from typing import NamedTuple

from agents.diagnosis.equations import Calculation, value_of
from agents.diagnosis.notation import Token
from agents.grading.numbers import find_numbers

MAX_STEPS = 40  # a model stuck in a loop repeats itself

_NUMBERING = re.compile(r"\bstep\s+\d+|^\W{0,4}\d{1,2}[.)](?=\W)|\(\d\)", re.IGNORECASE | re.MULTILINE)
_COUNTED = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
# The numbers that a problem gives by a word.
_IMPLIED: dict[str, tuple[float, ...]] = {
    **{rf"{word}\b": (value,) for value, word in enumerate([*_COUNTED.split(), "seventeen", "eighteen", "nineteen"])},
    **{word: (10 * value,) for value, word in enumerate(_TENS.split(), 2)},
    r"twice|doubl|hal[fv]|pair|couple|both|round.trip|and back": (2, 0.5),
    r"thrice|tripl|third": (3,),
    r"quadrupl|fourth|quarter": (4, 0.25, 25),
    r"fifth|nickel": (5,),
    r"tenth|dime|decade": (10,),
    r"dozen|inch|f[eo][eo]t": (12,),
    r"hundred|percent|cent|%": (100,),
    r"thousand|kilo|milli|k[gm]\b": (1000,),
    r"second|minute|hour": (60, 24),
    r"week|da(?:y|ily)": (7, 5, 2, 24),
    r"month": (12, 30, 4),
    r"year|annual": (12, 52, 365),
}
_VERBS = {
    "+": r"add(?:s|ing)?|plus|increas\w+",
    "-": r"subtract\w*|minus|deduct\w*|decreas\w+|take away",
    "*": r"multipl\w+|times",
    "/": r"divid\w+",
}
# "Add 7", "divide by 3" and "divide the total by 3", but not "divide 12 by 3", which names both of its numbers.
_WORDED = re.compile(
    rf"\b(?:{'|'.join(f'({verbs})' for verbs in _VERBS.values())}) (?:(?:[a-z]+ ){{0,4}}by |the )?\$?"
    r"(\d{1,15}(?:\.\d{1,9})?)(?![\d%/]|,\d|\.\d| by\b| and \d)",
    re.IGNORECASE,
)


class Step(NamedTuple):
    """One thing done to a running value."""

    operator: str
    operand: Fraction

    def __str__(self) -> str:
        return f"{self.operator} {float(self.operand):.10g}" if abs(self.operand) < 1e30 else self.operator


def stated(text: str) -> list[Fraction]:
    """A text's numbers in order, without signs or the numbering of its steps."""
    return [abs(number.value) for number in find_numbers(_NUMBERING.sub(" ", text))]


def given_by(problem: str) -> set[Fraction]:
    """The numbers that a solver may take from a problem: in digits, in words, as its units imply, and as shares."""
    found = {abs(number.value) for fractions in (False, True) for number in find_numbers(problem, fractions=fractions)}
    for words, values in _IMPLIED.items():
        if re.search(words if words.endswith("%") else rf"\b(?:{words})", problem, re.IGNORECASE):
            found |= set(map(Fraction, values))
    units = _COUNTED.split()[:10]
    for tens, unit in re.findall(rf"({'|'.join(_TENS.split())})[- ]({'|'.join(units)})\b", problem.lower()):
        found.add(Fraction(10 * (_TENS.split().index(tens) + 2) + units.index(unit)))
    if re.search("%|cent", problem):
        found |= {
            share for value in found for whole in (value, 100 - value, 100 + value) for share in (whole, whole / 100)
        }
    return found | {Fraction(0), Fraction(1)}


def unfounded(numbers: Sequence[Fraction], given: set[Fraction]) -> list[Fraction]:
    """The numbers of a text that are not given, and that do not follow in one step from the last few before them."""
    known: list[Fraction] = []
    foreign: list[Fraction] = []
    for value in numbers[: 10 * MAX_STEPS]:
        if value in given or value in known or value in _one_step(known[-4:]):
            known.append(value)
        elif value not in foreign:
            foreign.append(value)
    return foreign


def _one_step(values: Sequence[Fraction]) -> set[Fraction]:
    found = {total for size in (3, 4) for terms in combinations(values, size) for total in _totals(terms)}
    for a, b in combinations(values, 2):
        found |= {a + b, abs(a - b), a * b, *((a / b, b / a) if a and b else ())}
    return found


def _totals(terms: Sequence[Fraction]) -> tuple[Fraction, Fraction]:
    return sum(terms, Fraction()), 2 * max(terms) - sum(terms)


def planned_steps(plan: str, calculations: Iterable[Calculation]) -> list[Step]:
    """The steps of a plan's equations; if it has none, those that it gives in words."""
    if written := steps_of(calculations):
        return written
    worded = (match.groups() for match in _WORDED.finditer(plan))
    found = [
        Step(next(sign for sign, verb in zip(_VERBS, verbs, strict=True) if verb), Fraction(operand))
        for *verbs, operand in worded
    ]
    return found[:MAX_STEPS]


def steps_of(calculations: Iterable[Calculation]) -> list[Step]:
    """Each operator of some calculations that a number follows."""
    return [
        Step({"÷": "/", "of*": "*"}.get(sign.text, sign.text), number.value)
        for calculation in calculations
        for sign, number in pairwise(calculation.tokens)
        if sign.kind == "operator" and number.kind == "number"
    ]


def takes(step: Step, calculations: Iterable[Calculation]) -> bool:
    """Whether one of the calculations has this step. A sum or a product may have its terms in either order."""
    for each in calculations:
        own = steps_of([each])
        either_order = step.operator in "+*" and any(step.operator == other.operator for other in own)
        if step in own or (either_order and any(token.value == step.operand for token in each.tokens)):
            return True
    return False


def inputs_of(calculations: Iterable[Calculation]) -> set[Fraction]:
    """The numbers that calculations start from, and that no earlier one has produced."""
    inputs: set[Fraction] = set()
    produced: set[Fraction] = set()
    for calculation in calculations:
        inputs |= {token.value for token in calculation.tokens if token.kind == "number"} - produced
        produced.add(abs(calculation.result))
    return inputs


def without_slips(calculations: Iterable[Calculation]) -> Fraction | None:
    """What the last calculation comes to if each is done rightly, and its true result is carried forward."""
    mended: dict[Fraction, Fraction] = {}
    value = None
    for calculation in calculations:
        tokens = [
            Token("number", f"({mended[token.value]})", percent=token.percent)
            if token.kind == "number" and token.value in mended
            else token
            for token in calculation.tokens
        ]
        value = value_of(tokens)
        if value is not None and value != calculation.result:
            mended[calculation.result] = value
    return value


def walk(start: Fraction, steps: Iterable[Step]) -> Fraction | None:
    """Where steps lead from a start; None if one divides by zero."""
    value: Fraction | None = start
    for sign, operand in steps:
        terms = [Token("number", f"({value})"), Token("operator", sign), Token("number", f"({operand})")]
        value = None if value is None else value_of(terms)
    return value
