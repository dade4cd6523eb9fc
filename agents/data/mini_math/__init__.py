"""mini-math: seeded word problems of one to four steps, the one family that the bundled models know."""

from agents.data.mini_math.generator import HARD, USUAL, Fact, Level, WordProblem, problems, test_problems

__all__ = ["HARD", "USUAL", "Fact", "Level", "WordProblem", "problems", "test_problems"]
