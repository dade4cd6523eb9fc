"""A corruption that drops half of a plan's words. Draw only from `random`, which is seeded for the problem.

thinkfirst eval --benchmark mini-math --executor mini --limit 20 --corrupt examples/corruption.py:half_of_the_words
"""

from random import Random


def half_of_the_words(plan: str, random: Random) -> str:
    return " ".join(word for word in plan.split() if random.random() < 0.5)
