"""Answers that are one number."""

import re

from agents.grading.numbers import find_numbers, parse_number
from agents.grading.verdict import Attempt, Finding


def judge(attempt: Attempt) -> Finding:
    """Compare the last boxed number with the gold, exactly."""
    gold = parse_number(attempt.gold)
    for box in reversed(re.findall(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}", attempt.completion)):
        if numbers := find_numbers(box, fractions=True):
            return Finding(box, "box+number", None if numbers[0].value == gold else "wrong-answer")
    return Finding(None, "none", "no-answer")
