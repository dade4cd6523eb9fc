"""mini-math: 500 generated word problems, the one family that the bundled models know. It needs no download."""

from collections.abc import Iterator

from agents.benchmarks import mini_math
from agents.benchmarks.benchmark import Benchmark
from agents.benchmarks.problems import Problem
from agents.benchmarks.rows import read_questions


def _generate() -> Iterator[Problem]:
    for item in mini_math.test_problems():
        yield Problem(item.id, item.text, str(item.answer), dict(item.fields))


BENCHMARK = Benchmark("mini-math", "numeric", read_questions, generate=_generate)
