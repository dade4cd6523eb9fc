"""Whose fault a wrong calculation is, the plan's or the executor's, as far as their texts show.

Nothing here knows whether or how a plan was corrupted.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import combinations, islice, pairwise
from typing import NamedTuple

from agents.diagnosis.equations import (
    Calculation,
    FalseEquation,
    Token,
    calculations,
    decimal,
    false_equations,
    value_of,
)
from agents.grading.numbers import find_numbers, parse_number
from store.findings import FINDINGS
from store.records import Label

MAX_STEPS = 40  # a model stuck in a loop repeats itself

# "Step 2", "2." at the start of a line, and "(2)".
_NUMBERING = re.compile(r"\bstep\s+\d+|^\W{0,4}\d{1,2}[.)](?=\W)|\(\d\)", re.IGNORECASE | re.MULTILINE)
# A problem in another base or modulo a number, where ordinary equations do not hold.
_OTHER_ARITHMETIC = re.compile(r"\b(?:[pb]?mod|modulo|base[- ]\$?\d+|binary|octal|hexadecimal)\b|\d_\{?\d", re.I)
_FORMULAS = re.compile(r"\\[a-z]{2}|\^|\$[^$\d]")  # such a problem needs numbers that it does not state: 2, 180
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
_WORDED_STEP = re.compile(
    rf"\b(?:{'|'.join(f'({verbs})' for verbs in _VERBS.values())}) (?:(?:[a-z]+ ){{0,4}}by |the )?\$?"
    r"(\d{1,15}(?:\.\d{1,9})?)(?![\d%/]|,\d|\.\d| by\b| and \d)",
    re.IGNORECASE,
)


class Operation(NamedTuple):
    """An operator and its operand, applied to a running value: "+ 7"."""

    operator: str
    operand: Fraction

    def __str__(self) -> str:
        return f"{self.operator} {float(self.operand):.10g}" if abs(self.operand) < 1e30 else self.operator


def blame(
    problem: str, plan: str, completion: str, *, gold: str | None, answer: str | None, bare: str | None
) -> Label | None:
    """The first finding that holds. `bare` is a right solution that the same executor wrote with no plan."""
    if _OTHER_ARITHMETIC.search(problem):
        return None
    failure = _Failure(problem, parse_number(gold or ""), plan, completion, bare)
    return next(failure.findings(parse_number(answer or "")), None)


def label(error_class: str, finding: str, rest: str) -> Label:
    """A rule's label, whose evidence opens with the words of its finding."""
    return Label("rule", error_class, FINDINGS[finding] + rest)


class _Failure:
    """The texts of one failure, each read once."""

    def __init__(self, problem: str, gold: Fraction | None, plan: str, completion: str, bare: str | None) -> None:
        self.problem, self.gold, self.plan, self.completion, self.bare = problem, gold, plan, completion, bare
        self.work = _calculations_in(completion)
        self.taken = steps_of(self.work)
        self.planned = planned_steps(plan, _calculations_in(plan))
        self.followed = [step for step in self.planned if takes(step, self.work)]
        self.written = {abs(n.value) for way in (False, True) for n in find_numbers(completion, fractions=way)}

    @cached_property
    def given(self) -> set[Fraction]:
        return given_by(self.problem)

    def findings(self, answer: Fraction | None) -> Iterator[Label]:
        """All that the texts show, with causes before mere slips."""
        planned, own = list(self._slips(self.plan)), next(self._slips(self.completion), None)
        for slip in planned:
            if abs(slip.claimed) in self.written - set(numbers_in(self.problem)):
                yield label("plan-wrong", "false-equation", f"{slip}, and the completion uses that result.")
        if own in planned:
            yield label("plan-wrong", "false-equation", f"{own}, and the completion repeats it.")
        if self.plan.strip() and self.gold is not None and without_slips(self.work) != self.gold:
            yield from self._foreign_number()
            yield from self._wrong_steps()
        if own:
            yield label("execution-error", "arithmetic-slip", f"{own}.")
        yield from self._departure()
        for slip in planned:
            if abs(slip.actual) not in self.written:
                yield label("plan-wrong", "false-equation", f"{slip}, and the completion does not correct it.")
        if not self.plan.strip() and self.gold is not None and any(each.result == answer for each in self.work):
            yield self._own_method()

    def _slips(self, text: str) -> Iterator[FalseEquation]:
        """The false equations of a text, but for those that it quotes from the problem."""
        quoted = {(found.left, found.right) for found in false_equations(self.problem)}
        return islice((each for each in false_equations(text) if (each.left, each.right) not in quoted), MAX_STEPS)

    def _foreign_number(self) -> Iterator[Label]:
        """A number that the plan brought in and the completion took up, in place of one of the problem's."""
        if not self.problem or _FORMULAS.search(self.problem) or self._plan_is_right:
            return
        numbers = numbers_in(self.plan)
        known = self.given | set(numbers_in(self.bare or "")) | {each.result for each in _calculations_in(self.plan)}
        foreign = unexplained_numbers(numbers, known)
        used = inputs_of(self.work) if self.work else self.written
        displaces = set(numbers_in(self.problem)) - set(numbers)
        for value in foreign:
            if value in used and (displaces or 2 * len(foreign) >= len(set(numbers))):
                yield label(
                    "plan-wrong",
                    "foreign-number",
                    f", {decimal(value)}, that is not the problem's and does not follow from it, and the completion "
                    "uses it.",
                )

    @cached_property
    def _plan_is_right(self) -> bool:
        """Whether the plan works out the gold, or its steps lead there from the first number that it names."""
        numbers = numbers_in(self.plan)
        if self.gold in {each.result for each in _calculations_in(self.plan)[-1:]} | (set(numbers[-1:]) - self.given):
            return True
        return bool(self.planned and numbers) and apply_steps(numbers[0], self.planned) == self.gold

    def _wrong_steps(self) -> Iterator[Label]:
        """Steps that the completion took from the plan, and that miss the gold or differ from those that were right."""
        if self._plan_is_right:
            return
        solution = _calculations_in(self.bare or "")
        right = steps_of(solution)
        for step in self.followed:
            other = next((each for each in right if each.operand == step.operand), None)
            if other and not takes(step, solution):
                rest = f"which the completion takes. Without a plan, the model took {other} and was right."
                yield label("plan-wrong", "wrong-steps", f" include {step}, {rest}")
        cut_short = len(self.planned) < len(right) and self.planned == right[: len(self.planned)]
        whole = self.planned == self.taken and inputs_of(self.work) <= set(numbers_in(self.plan))
        if self.planned and whole and not cut_short:
            spelt = ", ".join(map(str, self.planned[:8]))
            yield label("plan-wrong", "wrong-steps", f" ({spelt}) are the completion's, and miss the right answer.")

    def _departure(self) -> Iterator[Label]:
        """The steps of a right plan that the completion did not take."""
        missed = [step for step in self.planned if step not in self.followed]
        if missed and self.work and self.gold is not None and self._plan_is_right:
            if not self.followed and len(missed) > 1 and len(self.taken) > 1:
                yield label("plan-ignored", "left-the-plan", ", and the completion takes none of its steps.")
            yield label("execution-error", "left-the-plan", f", and the completion leaves out its step {missed[0]}.")

    def _own_method(self) -> Label:
        """With no plan to blame and no slip, the fault is in what the model chose to calculate."""
        if self.gold is not None and self.gold in {each.result for each in self.work} - self.given:
            return label("execution-error", "passed-the-answer", f", {decimal(self.gold)}, and calculates on.")
        needed = [] if _FORMULAS.search(self.problem) else numbers_in(self.problem)
        for value in needed:
            if value > 1 and not {value, value / 100, 1 + value / 100, 1 - value / 100} & self.written:
                return label("execution-error", "unused-number", f" the problem's {decimal(value)}.")
        return label("execution-error", "wrong-method", ", so its reading of the problem or its method is wrong.")


def _calculations_in(text: str) -> list[Calculation]:
    return list(islice(calculations(text), MAX_STEPS))


def numbers_in(text: str) -> list[Fraction]:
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


def unexplained_numbers(numbers: Sequence[Fraction], given: set[Fraction]) -> list[Fraction]:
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
    """Every result of one calculation on some of these values."""
    found: set[Fraction] = set()
    for a, b in combinations(values, 2):
        found |= {a + b, abs(a - b), a * b}
        if a and b:
            found |= {a / b, b / a}
    for terms in (*combinations(values, 3), *combinations(values, 4)):
        total = sum(terms, Fraction())
        found |= {total, 2 * max(terms) - total}  # the sum, and the largest less all the others
    return found


def planned_steps(plan: str, calculations: Iterable[Calculation]) -> list[Operation]:
    """The steps of a plan's equations; if it has none, those that it gives in words."""
    if written := steps_of(calculations):
        return written
    steps = []
    for match in islice(_WORDED_STEP.finditer(plan), MAX_STEPS):
        *verbs, operand = match.groups()  # one group for each operator, of which one has matched
        operator = next(sign for sign, verb in zip(_VERBS, verbs, strict=True) if verb)
        steps.append(Operation(operator, Fraction(operand)))
    return steps


def steps_of(calculations: Iterable[Calculation]) -> list[Operation]:
    """Each operator of some calculations that a number follows."""
    return [
        Operation({"÷": "/", "of*": "*"}.get(sign.text, sign.text), number.value)
        for calculation in calculations
        for sign, number in pairwise(calculation.tokens)
        if sign.kind == "operator" and number.kind == "number"
    ]


def takes(step: Operation, calculations: Iterable[Calculation]) -> bool:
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


def apply_steps(start: Fraction, steps: Iterable[Operation]) -> Fraction | None:
    """Where steps lead from a start; None if one divides by zero."""
    value: Fraction | None = start
    for sign, operand in steps:
        terms = [Token("number", f"({value})"), Token("operator", sign), Token("number", f"({operand})")]
        value = None if value is None else value_of(terms)
    return value
