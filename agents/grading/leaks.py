"""Whether a plan gives the answer away (section 4.5 of the paper)."""

import re

from agents.grading.numbers import find_numbers, parse_number
from store.records import Leak

NO_VALUE_KINDS = ("code", "stdio", "choice")  # their gold is a program or an option's letter, not a value to leak


def gold_spans(text: str, gold: str) -> list[tuple[int, int]]:
    """Where a text states the gold: by value if the gold is a number, else by its spelling, spaces and case aside."""
    value = parse_number(gold)
    if value is not None:
        numbers = find_numbers(text, fractions=value.denominator != 1)
        return [(number.start, number.end) for number in numbers if number.value == value]
    spelling = r"\s*".join(map(re.escape, "".join(gold.split())))
    return [match.span() for match in re.finditer(rf"(?<!\w){spelling}(?!\w)", text, re.IGNORECASE)] if spelling else []


def classify_leak(plan: str, problem: str, gold: str) -> Leak:
    if not gold_spans(plan, gold):
        return "none"
    return "false-positive" if gold_spans(problem, gold) else "true"
