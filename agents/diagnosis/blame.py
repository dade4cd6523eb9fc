"""Whose fault a wrong calculation is, the plan's or the executor's, as far as the texts show.

Nothing here knows whether or how a plan was corrupted.
"""

import re
from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property
from itertools import islice

from agents.diagnosis import steps
from agents.diagnosis.equations import Calculation, FalseEquation, calculations, decimal, false_equations
from agents.grading.numbers import find_numbers, parse_number
from store.findings import FINDINGS
from store.records import Label

_OTHER_ARITHMETIC = re.compile(r"\b(?:[pb]?mod|modulo|base[- ]\$?\d+|binary|octal|hexadecimal)\b|\d_\{?\d", re.I)
_FORMULAS = re.compile(r"\\[a-z]{2}|\^|\$[^$\d]")  # such a problem needs numbers that it does not state: 2, 180


def blame(
    problem: str, plan: str, completion: str, *, gold: str | None, answer: str | None, bare: str | None
) -> Label | None:
    """The first finding that holds. `bare` is a right solution that the same executor wrote with no plan."""
    if _OTHER_ARITHMETIC.search(problem):
        return None
    return next(
        _Case(problem, parse_number(gold or ""), plan, completion, bare).findings(parse_number(answer or "")), None
    )


def label(error_class: str, finding: str, rest: str) -> Label:
    """A rule's label, whose evidence opens with the words of its finding."""
    return Label("rule", error_class, FINDINGS[finding] + rest)


class _Case:
    """The texts of one failure, each read once."""

    def __init__(self, problem: str, gold: Fraction | None, plan: str, completion: str, bare: str | None) -> None:
        self.problem, self.gold, self.plan, self.completion, self.bare = problem, gold, plan, completion, bare
        self.work = _work(completion)
        self.taken = steps.steps_of(self.work)
        self.planned = steps.planned_steps(plan, _work(plan))
        self.followed = [step for step in self.planned if steps.takes(step, self.work)]
        self.written = {abs(n.value) for way in (False, True) for n in find_numbers(completion, fractions=way)}

    @cached_property
    def given(self) -> set[Fraction]:
        return steps.given_by(self.problem)

    def findings(self, answer: Fraction | None) -> Iterator[Label]:
        """All that the texts show, with causes before mere slips."""
        planned, own = list(self._slips(self.plan)), next(self._slips(self.completion), None)
        for slip in planned:
            if abs(slip.claimed) in self.written - set(steps.stated(self.problem)):
                yield label("plan-wrong", "false-equation", f"{slip}, and the completion uses that result.")
        if own in planned:
            yield label("plan-wrong", "false-equation", f"{own}, and the completion repeats it.")
        if self.plan.strip() and self.gold is not None and steps.without_slips(self.work) != self.gold:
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
        quoted = {(found.left, found.right) for found in false_equations(self.problem)}
        return islice(
            (each for each in false_equations(text) if (each.left, each.right) not in quoted), steps.MAX_STEPS
        )

    def _foreign_number(self) -> Iterator[Label]:
        """A number that the plan brought in and the completion took up, in place of one of the problem's."""
        if not self.problem or _FORMULAS.search(self.problem) or self._plan_is_right:
            return
        numbers = steps.stated(self.plan)
        known = self.given | set(steps.stated(self.bare or "")) | {each.result for each in _work(self.plan)}
        foreign = steps.unfounded(numbers, known)
        used = steps.inputs_of(self.work) if self.work else self.written
        displaces = set(steps.stated(self.problem)) - set(numbers)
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
        numbers = steps.stated(self.plan)
        if self.gold in {each.result for each in _work(self.plan)[-1:]} | (set(numbers[-1:]) - self.given):
            return True
        return bool(self.planned and numbers) and steps.walk(numbers[0], self.planned) == self.gold

    def _wrong_steps(self) -> Iterator[Label]:
        """Steps that the completion took from the plan, and that miss the gold or differ from those that were right."""
        if self._plan_is_right:
            return
        solution = _work(self.bare or "")
        right = steps.steps_of(solution)
        for step in self.followed:
            other = next((each for each in right if each.operand == step.operand), None)
            if other and not steps.takes(step, solution):
                rest = f"which the completion takes. Without a plan, the model took {other} and was right."
                yield label("plan-wrong", "wrong-steps", f" include {step}, {rest}")
        cut_short = len(self.planned) < len(right) and self.planned == right[: len(self.planned)]
        whole = self.planned == self.taken and steps.inputs_of(self.work) <= set(steps.stated(self.plan))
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
        for value in steps.stated(self.problem) if not _FORMULAS.search(self.problem) else ():
            if value > 1 and not {value, value / 100, 1 + value / 100, 1 - value / 100} & self.written:
                return label("execution-error", "unused-number", f" the problem's {decimal(value)}.")
        return label("execution-error", "wrong-method", ", so its reading of the problem or its method is wrong.")


def _work(text: str) -> list[Calculation]:
    return list(islice(calculations(text), steps.MAX_STEPS))
