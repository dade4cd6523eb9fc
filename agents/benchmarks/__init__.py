"""Problems to solve: the built-in benchmarks and the user's own files. See docs/benchmarks.md."""

from agents.benchmarks.benchmark import Benchmark
from agents.benchmarks.download import cache_folder
from agents.benchmarks.instructions import instruction_for
from agents.benchmarks.loading import BENCHMARKS, check_golds, load_dataset
from agents.benchmarks.problems import Columns, Dataset, Problem

__all__ = [
    "BENCHMARKS",
    "Benchmark",
    "Columns",
    "Dataset",
    "Problem",
    "cache_folder",
    "check_golds",
    "instruction_for",
    "load_dataset",
]
