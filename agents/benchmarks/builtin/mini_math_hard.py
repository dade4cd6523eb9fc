"""mini-math-hard: 500 problems with more distractors than any in training, so that a plan has something to fix."""

from agents.benchmarks.mini_math import HARD
from agents.benchmarks.mini_math.benchmarks import benchmark_of

BENCHMARK = benchmark_of(HARD)
