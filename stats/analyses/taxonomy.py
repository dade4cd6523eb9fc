"""The shares of a run's failures by error class (the paper's Table 8), and how failures moved between two runs."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stats import wording
from stats.intervals import Share, wilson
from stats.method import DEFAULT, Method
from store.records import ERROR_CLASSES, UNCLASSIFIED, Label

RIGHT = "right"  # in place of a class, where a run solved the problem


class Failure(NamedTuple):
    """A wrong answer: the label that counts, the grader's reason, and the finer one."""

    label: Label | None
    reason: str | None = None
    detail: str | None = None

    @property
    def error_class(self) -> str:
        """Its class, which may be "unclassified"."""
        return self.label.error_class if self.label else UNCLASSIFIED


@dataclass(frozen=True, slots=True)
class Reason:
    """The failures of one class that have the same reasons."""

    reason: str | None
    detail: str | None
    count: int


@dataclass(frozen=True, slots=True)
class ErrorClass:
    """The failures of one class."""

    name: str
    count: int
    share: Share  # of all failures
    sources: dict[str, int]  # who gave the labels: rule, judge or user
    reasons: tuple[Reason, ...] = ()  # the commonest first


@dataclass(frozen=True, slots=True)
class Taxonomy:
    """Exclusive classes that sum to the failures: the paper's, then the user's own, and last "unclassified"."""

    n: int  # graded problems
    failures: int
    classes: tuple[ErrorClass, ...]
    solutions: int  # one for each problem and seed

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        if not self.failures:
            return f"There is no failure among {_size(self.n, self.solutions)}."
        *named, rest = self.classes
        failures = f"{wording.count(self.failures, 'failure')} in {_size(self.n, self.solutions)}"
        first, second, *_ = sorted(named, key=lambda each: -each.count)
        if not first.count:
            return f"Inconclusive: none of {failures} is classified."
        leaders = " and ".join(each.name for each in named if each.count == first.count)
        found = f"Of {failures}, the most labelled are {leaders} ({first.count:,})"
        if not rest.count:
            return f"{found}."
        effect = ", enough to change the order" if rest.count >= first.count - second.count else ""
        return f"{found}; {rest.count:,} {'is' if rest.count == 1 else 'are'} unclassified{effect}."


@dataclass(frozen=True, slots=True)
class Move:
    """The problems with one class in the baseline and one in the treatment. Either may be "right"."""

    baseline: str
    treatment: str
    count: int


@dataclass(frozen=True, slots=True)
class ErrorShift:
    """Two runs' failures on the problems that both have graded. The first three fields are the treatment's."""

    n: int
    failures: int
    classes: tuple[ErrorClass, ...]
    against: Taxonomy
    moves: tuple[Move, ...]  # the largest first; they sum to the solutions

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        moved = [move for move in self.moves if move.baseline != move.treatment]
        totals = (
            f"On {_size(self.n, self.against.solutions)}, the baseline fails {self.against.failures:,} and the "
            f"treatment {self.failures:,}."
        )
        if not moved:
            return f"{totals} No problem changed its class."
        fixed = sum(move.count for move in moved if move.treatment == RIGHT)
        broken = sum(move.count for move in moved if move.baseline == RIGHT)
        other = sum(move.count for move in moved) - fixed - broken
        return f"{totals} Fixed: {fixed:,}; broken: {broken:,}; still wrong, in another class: {other:,}."


def taxonomy(labels: Iterable[Failure | Label | None], n: int, method: Method = DEFAULT) -> Taxonomy:
    """Count failures by class among `n` graded problems. Each is a `Failure`, its label, or None if it has none."""
    failures = [each if isinstance(each, Failure) else Failure(each) for each in labels]
    return Taxonomy(n, len(failures), _error_classes(failures, 1, method), n)


def pooled_taxonomy(
    failures: Sequence[Failure | None], problems: Sequence[Hashable], method: Method = DEFAULT
) -> Taxonomy:
    """Count failures by class over several seeds, given each solution's problem and failure (None if it is right).

    The intervals are as wide as if a problem's failures always had one class (Kish's design effect at its largest).
    """
    failed = [each for each in failures if each]
    sizes = Counter(problem for problem, each in zip(problems, failures, strict=True) if each).values()
    design_effect = sum(size**2 for size in sizes) / len(failed) if failed else 1
    return Taxonomy(len(set(problems)), len(failed), _error_classes(failed, design_effect, method), len(failures))


def error_shift(
    treatment: Sequence[Failure | None],
    baseline: Sequence[Failure | None],
    method: Method = DEFAULT,
    problems: Sequence[Hashable] = (),
) -> ErrorShift:
    """Count how pairs of solutions moved between classes.

    A solution that is right has None for its failure. `problems` says which pairs belong to the same problem.
    """
    ours, theirs = (pooled_taxonomy(side, problems or range(len(side)), method) for side in (treatment, baseline))
    before, after = ([each.error_class if each else RIGHT for each in side] for side in (baseline, treatment))
    pairs = Counter(sorted(zip(before, after, strict=True)))
    moves = tuple(Move(*pair, count) for pair, count in pairs.most_common())
    return ErrorShift(ours.n, ours.failures, ours.classes, theirs, moves)


def _size(problems: int, solutions: int) -> str:
    counted = wording.count(problems, "problem")
    return counted if solutions == problems else f"{solutions:,} solutions to {counted}"


def _error_classes(failures: Sequence[Failure], design_effect: float, method: Method) -> tuple[ErrorClass, ...]:
    members: dict[str, list[Failure]] = defaultdict(list)
    for failure in failures:
        members[failure.error_class].append(failure)
    names = (*ERROR_CLASSES, *sorted(members.keys() - {*ERROR_CLASSES, UNCLASSIFIED}), UNCLASSIFIED)
    shares = (wilson(len(members[name]), len(failures), method.confidence, design_effect) for name in names)
    return tuple(_error_class(name, members[name], share) for name, share in zip(names, shares, strict=True))


def _error_class(name: str, members: Sequence[Failure], share: Share) -> ErrorClass:
    sources = Counter(each.label.source for each in members if each.label and name != UNCLASSIFIED)
    reasons = Counter((each.reason, each.detail) for each in members if each.reason or each.detail)
    return ErrorClass(
        name,
        len(members),
        share,
        dict(sources.items()),
        tuple(Reason(*why, count) for why, count in reasons.most_common()),
    )
