"""What defines a built-in benchmark."""

from dataclasses import dataclass

from agents.benchmarks.instructions import instruction_for


@dataclass(frozen=True, slots=True)
class Benchmark:
    """Where the data comes from, how a row becomes a problem, and how answers are graded."""

    name: str
    grader: str

    @property
    def instruction(self) -> str:
        """What the executor is told before each problem."""
        return instruction_for(self.grader)

    def is_cached(self) -> bool:
        """Whether it can be loaded with no download."""
        return self.name == "mini-math"
