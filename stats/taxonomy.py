"""The shares of a run's failures by error class (the paper's Table 8)."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from stats import wording
from stats.intervals import Share, wilson
from stats.method import DEFAULT, Method
from store.errors import unknown
from store.records import ERROR_CLASSES, UNCLASSIFIED, Label

_CLASSES = (*ERROR_CLASSES, UNCLASSIFIED)


@dataclass(frozen=True, slots=True)
class ErrorClass:
    """The failures of one class."""

    name: str
    count: int
    share: Share  # of all failures
    sources: dict[str, int]  # who gave the labels: rule, judge or user


@dataclass(frozen=True, slots=True)
class Taxonomy:
    """Exclusive classes that sum to the failures. The last is "unclassified"."""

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


def taxonomy(labels: Iterable[Label | None], n: int, method: Method = DEFAULT) -> Taxonomy:
    """From the label of each failure (None where it has none) among `n` graded problems."""
    counts: Counter[str] = Counter()
    sources: dict[str, Counter[str]] = {name: Counter() for name in _CLASSES}
    for label in labels:
        name = label.error_class if label else UNCLASSIFIED
        if name not in sources:
            raise unknown("error class", name, _CLASSES)
        counts[name] += 1
        sources[name].update([label.source] if label and name != UNCLASSIFIED else [])
    failures = counts.total()
    classes = (
        ErrorClass(name, counts[name], wilson(counts[name], failures, method.confidence), dict(sources[name]))
        for name in _CLASSES
    )
    return Taxonomy(n, failures, tuple(classes))
