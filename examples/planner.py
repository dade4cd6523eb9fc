"""A planner that needs no model: it lists the sentences that hold a number, and then the question.

thinkfirst eval --benchmark mini-math --executor mini --limit 20 --planner examples/planner.py:list_the_givens
"""

import re


def list_the_givens(problem: str) -> str:
    *statements, question = re.split(r"(?<=[.?])\s+", problem.strip())
    return " ".join([*(each for each in statements if re.search(r"\d", each)), question])
