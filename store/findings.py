"""The words for a failure: the name of a user's class, and the finer reason that a grader or a rule found."""

import re

from store.records import Label

# A rule's evidence opens with the words of its finding, which is how a stored label is sorted under one.
FINDINGS = {
    "miscopied": "The reasoning ends on the right answer",
    "false-equation": "In the plan, ",
    "foreign-number": "The plan brings a number",
    "wrong-steps": "The plan's steps",
    "wrong-proposal": "The plan gives the answer",
    "left-the-plan": "The plan leads to the right answer",
    "arithmetic-slip": "In the completion, ",
    "passed-the-answer": "The completion reaches the right answer",
    "unused-number": "The completion never uses",
    "wrong-method": "No equation of the completion is false",
    "wrong-sign": "The answer has the wrong sign",
    "unworked-answer": "The reasoning does not write out the answer",
    "wrong-derivation": "The reasoning concludes with the wrong answer",
}
_NAMING_KINDS = ("countdown", "sudoku", "code")  # their rule ends in the fault, as in "box+wrong-total"


def is_class_name(name: str) -> bool:
    """Whether a class may be called this: a few words joined by hyphens. "right" stands for no failure."""
    return len(name) <= 40 and name != "right" and bool(re.fullmatch(r"[^\W_]+(?:-[^\W_]+)*", name))


def finer_reason(kind: str, rule: str, label: Label | None) -> str | None:
    """From a wrong verdict's kind and rule, and the label that counts."""
    fault = rule.partition("+")[2]
    if fault == "not-a-number" or (kind in _NAMING_KINDS and fault not in ("", "rules", "timeout")):
        return fault
    if label is None or label.source != "rule":
        return None
    return next((name for name, opening in FINDINGS.items() if label.evidence.startswith(opening)), None)
