"""mini-math: 500 generated word problems, the one family that the bundled models know. It needs no download."""

from agents.data.mini_math import USUAL
from agents.data.mini_math.benchmarks import benchmark_of

BENCHMARK = benchmark_of(USUAL)
