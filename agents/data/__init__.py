"""Problems to solve: the built-in benchmarks and the user's own files. See docs/data.md."""

from agents.data.benchmark import Benchmark
from agents.data.builtin import BENCHMARKS
from agents.data.golds import final_answer
from agents.data.instructions import instruction_for
from agents.data.loading import check_golds, find_benchmark, load_dataset
from agents.data.problems import Columns, Dataset
from store.location import cache_folder
from store.records import Problem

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
