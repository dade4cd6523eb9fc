"""Graders: from a model's text to verdicts.

Start at `kinds.grade`, which picks a grader: `numeric`, `symbolic`, `words`, `puzzles`, `code`, `stdio` or
`custom`. They find the answer with `answers`, and `d1` gives a second verdict by the published scorer.
"""

from agents.grading.kinds import KINDS, PROGRAM_KINDS, check_grader, gold_fault, grade, needs_gold
from agents.grading.sandbox import sandbox_status
from agents.grading.verdict import REASONS, GraderFault

__all__ = [
    "KINDS",
    "PROGRAM_KINDS",
    "REASONS",
    "GraderFault",
    "check_grader",
    "gold_fault",
    "grade",
    "needs_gold",
    "sandbox_status",
]
