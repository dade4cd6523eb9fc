"""Each level's 500 test problems as a benchmark, and the plans of the planner ``reference``."""

from functools import cache

from agents.benchmarks.benchmark import Benchmark
from agents.benchmarks.mini_math import scripts
from agents.benchmarks.mini_math.generator import HARD, USUAL, Level, WordProblem, test_problems
from agents.benchmarks.problems import Problem
from agents.benchmarks.rows import read_questions
from store.errors import unknown
from store.keys import problem_key

LEVELS = {level.name: level for level in (USUAL, HARD)}


@cache
def _drawn(level: Level) -> list[WordProblem]:
    return test_problems(level=level)


def benchmark_of(level: Level) -> Benchmark:
    def generate() -> list[Problem]:
        return [Problem(item.id, item.text, str(item.answer), dict(item.fields)) for item in _drawn(level)]

    return Benchmark(level.name, "numeric", read_questions, generate=generate)


def reference_plans(benchmark: str, plan_format: str) -> dict[str, str]:
    """The generator's plans by problem key: those of this mini benchmark, or of both under any other name.

    They are written from the problem's true structure, so no planner that reads only the text can do better.
    """
    if plan_format not in scripts.FORMATS:
        raise unknown("format of reference plans", plan_format, scripts.FORMATS)
    levels = [LEVELS[benchmark]] if benchmark in LEVELS else LEVELS.values()
    return {
        problem_key(item.text): "".join(piece.text for piece in scripts.plan(item, plan_format))
        for level in levels
        for item in _drawn(level)
    }
