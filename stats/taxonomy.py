"""The shares of a run's failures by error class (the paper's Table 8), and how failures moved between two runs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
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

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        if not self.failures:
            return f"There is no failure among {wording.count(self.n, 'problem')}."
        *named, rest = self.classes
        failures = f"{wording.count(self.failures, 'failure')} in {wording.count(self.n, 'problem')}"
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
    moves: tuple[Move, ...]  # the largest first; they sum to n

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        moved = [move for move in self.moves if move.baseline != move.treatment]
        totals = (
            f"On {wording.count(self.n, 'problem')}, the baseline fails {self.against.failures:,} and the treatment "
            f"{self.failures:,}."
        )
        if not moved:
            return f"{totals} No problem changed its class."
        fixed = sum(move.count for move in moved if move.treatment == RIGHT)
        broken = sum(move.count for move in moved if move.baseline == RIGHT)
        other = sum(move.count for move in moved) - fixed - broken
        return f"{totals} Fixed: {fixed:,}; broken: {broken:,}; still wrong, in another class: {other:,}."


def taxonomy(labels: Iterable[Failure | Label | None], n: int, method: Method = DEFAULT) -> Taxonomy:
    """From each failure, or only its label (None where it has none), among `n` graded problems."""
    members: dict[str, list[Failure]] = defaultdict(list)
    for each in labels:
        failure = each if isinstance(each, Failure) else Failure(each)
        members[failure.error_class].append(failure)
    total = sum(map(len, members.values()))
    names = (*ERROR_CLASSES, *sorted(members.keys() - {*ERROR_CLASSES, UNCLASSIFIED}), UNCLASSIFIED)
    return Taxonomy(n, total, tuple(_error_class(name, members[name], total, method) for name in names))


def error_shift(
    treatment: Sequence[Failure | None], baseline: Sequence[Failure | None], method: Method = DEFAULT
) -> ErrorShift:
    """From each problem's failure in either run, or None where that run is right."""
    ours, theirs = (taxonomy(filter(None, side), len(side), method) for side in (treatment, baseline))
    before, after = ([each.error_class if each else RIGHT for each in side] for side in (baseline, treatment))
    pairs = Counter(sorted(zip(before, after, strict=True)))
    moves = tuple(Move(*pair, count) for pair, count in pairs.most_common())
    return ErrorShift(ours.n, ours.failures, ours.classes, theirs, moves)


def _error_class(name: str, members: Sequence[Failure], total: int, method: Method) -> ErrorClass:
    sources = Counter(each.label.source for each in members if each.label and name != UNCLASSIFIED)
    reasons = Counter((each.reason, each.detail) for each in members if each.reason or each.detail)
    return ErrorClass(
        name,
        len(members),
        wilson(len(members), total, method.confidence),
        dict(sources.items()),
        tuple(Reason(*why, count) for why, count in reasons.most_common()),
    )
