"""What defines a built-in benchmark."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from agents.benchmarks.download import Download, cached_file
from agents.benchmarks.instructions import instruction_for
from agents.benchmarks.problems import Columns, Problem
from agents.tables import Table


@dataclass(frozen=True, slots=True)
class Benchmark:
    """Where the data comes from, how a row becomes a problem, and how answers are graded."""

    name: str
    grader: str
    read: Callable[[Table, Columns], Iterable[Problem]]  # of one file: the publisher's, or the user's copy
    downloads: tuple[Download, ...] = ()
    generate: Callable[[], Iterable[Problem]] | None = None  # in place of downloads
    sampled_first: Callable[[Problem], bool] = lambda _: False  # the subset that published figures use
    split: Callable[[Table], Table] = lambda table: table  # the rows to evaluate, where a file holds several splits

    @property
    def instruction(self) -> str:
        """What the executor is told before each problem."""
        return instruction_for(self.grader)

    def is_cached(self) -> bool:
        """Whether it can be loaded with no download."""
        return all(cached_file(self.name, download) for download in self.downloads)
