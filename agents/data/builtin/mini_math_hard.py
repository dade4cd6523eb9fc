"""mini-math-hard: 500 problems with more distractors than any in training, so that a plan has something to fix."""

from agents.data.mini_math import HARD
from agents.data.mini_math.benchmarks import benchmark_of

BENCHMARK = benchmark_of(HARD)
