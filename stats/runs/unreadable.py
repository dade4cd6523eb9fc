"""How much of a lift comes from problems with no readable answer. A plan may only teach a model to mark its answer."""

from collections.abc import Sequence
from dataclasses import dataclass

from stats import wording
from stats.runs.gaps import Solved
from stats.runs.joining import Joined


@dataclass(frozen=True, slots=True)
class UnreadableAnswers:
    """A lift in two parts that sum to it. All values are fractions of the problems compared."""

    treatment: float  # its share with no readable answer
    baseline: float
    from_unreadable: float  # the part from problems on which either side has none
    from_readable: float  # the part from problems on which both have one

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        return (
            f"No answer could be read on {wording.percent(self.treatment)} of the treatment's problems and "
            f"{wording.percent(self.baseline)} of the baseline's. Those problems give "
            f"{wording.points(self.from_unreadable)} points of the lift, and those that both sides answered give "
            f"{wording.points(self.from_readable)}."
        )


def unreadable_answers(joined: Joined, *, partial: bool = False) -> UnreadableAnswers | None:
    """Split the lift of the first side over the second. Each seed of one side is set against each of the other's.

    None where a side's scores were imported, since they do not say whether an answer was read.
    """
    if any(side.scores_given for side in joined.sides):
        return None
    treatment_read = baseline_read = whole = readable = 0.0
    for key in joined.keys:
        (ours, our_score), (theirs, their_score) = (_readable(runs, key, partial) for runs in joined.outcomes)
        treatment_read += ours
        baseline_read += theirs
        whole += joined.scores[0][key] - joined.scores[1][key]
        readable += our_score * theirs - their_score * ours
    n = len(joined.keys)
    shares = (n - treatment_read, n - baseline_read, whole - readable, readable)
    return UnreadableAnswers(*(round(total / n, 12) for total in shares))


def _readable(runs: Sequence[Solved], key: str, partial: bool) -> tuple[float, float]:
    """The share of a problem's scored seeds that have a readable answer, and what they add to its mean score."""
    outcomes = [solved[key] for solved in runs if key in solved]
    scored = [(each, score) for each in outcomes if (score := each.partial if partial else each.score) is not None]
    read = [score for each, score in scored if not each.unreadable]
    return len(read) / len(scored), sum(read) / len(scored)
