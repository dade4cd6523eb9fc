"""Graders: from a model's text to verdicts. The rules are in docs/grading.md."""

from agents.grading.kinds import KINDS, check_grader, gold_fault, grade, needs_gold
from agents.grading.sandbox import sandbox_status
from agents.grading.verdict import REASONS, Grade, GraderFault

__all__ = [
    "KINDS",
    "REASONS",
    "Grade",
    "GraderFault",
    "check_grader",
    "gold_fault",
    "grade",
    "needs_gold",
    "sandbox_status",
]
