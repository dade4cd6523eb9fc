"""A run's split. It is stored in the benchmark's name, as in ``gsm8k:train``, so runs of two splits never pair.

A built-in benchmark's test split, and a file that is used whole, go by the plain name.
"""

from typing import Literal

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")


def with_split(benchmark: str, split: Split | None) -> str:
    """The name under which one split of a benchmark is stored."""
    return f"{benchmark}:{split}" if split else benchmark


def split_of(benchmark: str) -> Split:
    """The split that a stored benchmark's name stands for."""
    return next((split for split in SPLITS if benchmark.endswith(f":{split}")), "test")


def without_split(benchmark: str) -> str:
    """The benchmark that a stored name is a split of."""
    return benchmark.removesuffix(f":{split_of(benchmark)}")
