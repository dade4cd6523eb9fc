"""Problems to solve: the built-in benchmarks and the user's own files. See docs/benchmarks.md."""

from agents.benchmarks.benchmark import Benchmark
from agents.benchmarks.builtin import BENCHMARKS
from agents.benchmarks.download import cache_folder
from agents.benchmarks.golds import final_answer
from agents.benchmarks.instructions import instruction_for
from agents.benchmarks.loading import check_golds, find_benchmark, load_dataset
from agents.benchmarks.problems import Columns, Dataset, Problem

__all__ = [
    "BENCHMARKS",
    "Benchmark",
    "Columns",
    "Dataset",
    "Problem",
    "cache_folder",
    "check_golds",
    "final_answer",
    "find_benchmark",
    "instruction_for",
    "load_dataset",
]
