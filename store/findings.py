"""Names for failures: the error classes that users type, and the finer reasons that graders and rules find."""

import difflib
import re
from collections.abc import Sequence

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
_NAMING_KINDS = ("countdown", "sudoku", "code", "stdio")  # their rule ends in the fault, as in "box+wrong-total"


def class_name(typed: str) -> str:
    """What a user typed, as the name of a class: "Misread units" becomes "misread-units"."""
    return "-".join(typed.lower().replace("_", " ").split())


def meant_class(typed: str, known: Sequence[str]) -> str | None:
    """The known class of which a new name looks like a misspelling, if any."""
    name = class_name(typed)
    if name in known:
        return None
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
    return close[0] if close else None


def is_class_name(name: str) -> bool:
    """Whether a class may be called this: a few words joined by hyphens. "right" stands for no failure."""
    return len(name) <= 40 and name != "right" and bool(re.fullmatch(r"[^\W_]+(?:-[^\W_]+)*", name))


def finer_reason(kind: str, rule: str, label: Label | None) -> str | None:
    """A finer reason for a wrong answer, read from its verdict's rule or from the label that counts."""
    fault = rule.partition("+")[2]
    if fault == "not-a-number" or (kind in _NAMING_KINDS and fault not in ("", "rules", "timeout")):
        return fault
    if label is None or label.source != "rule":
        return None
    return next((name for name, opening in FINDINGS.items() if label.evidence.startswith(opening)), None)
