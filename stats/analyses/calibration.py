"""Whether a signal that never sees the gold tells right answers from wrong: confidence, or two decodes' agreement.

With several seeds a problem has several solutions. All of them count, and the intervals take the problem as the unit.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from stats import wording
from stats.intervals import Ratio, Share, clustered_share
from stats.method import DEFAULT, Method
from stats.resampling import Floats, Scores, aligned, problem_numbers
from stats.wording import Interval

BANDS = 5


@dataclass(frozen=True, slots=True)
class Band:
    """The solutions whose confidence lies from `lowest` to `highest`."""

    lowest: float
    highest: float
    accuracy: Share


@dataclass(frozen=True, slots=True)
class Calibration:
    """How well confidence tells right answers from wrong.

    `auroc` is the chance that a right answer is more confident than a wrong one, with ties counted as half.
    """

    n: int  # problems
    solutions: int
    right: int  # solutions
    auroc: float | None  # None unless some answers are right and some wrong
    auroc_ci: Interval | None
    bands: tuple[Band, ...]  # fifths of the solutions, least confident first
    confidence: float  # of the intervals

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        return _predicts("confidence", self.n, self.right, self.auroc, self.auroc_ci, self.confidence)


@dataclass(frozen=True, slots=True)
class Agreement:
    """How often a run is right where a second run gives the same answer, and where it does not."""

    n: int  # problems
    agreed: int  # this and the next three count pairs of solutions
    agreed_right: int
    differed: int
    differed_right: int
    agreed_accuracy: Share
    differed_accuracy: Share
    auroc: float | None  # of agreement, taken as a score of 0 or 1
    auroc_ci: Interval | None
    confidence: float

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        right = self.agreed_right + self.differed_right
        pairs = self.agreed + self.differed
        compared = wording.count(self.n, "problem") if pairs == self.n else f"{pairs:,} pairs of solutions"
        return (
            f"The two agree on {self.agreed:,} of {compared}. The first is right on "
            f"{self.agreed_right:,} of those, and on {self.differed_right:,} of the other {self.differed:,}. "
            + _predicts("agreement", self.n, right, self.auroc, self.auroc_ci, self.confidence)
        )


def calibration(
    confidences: Scores, correct: Sequence[bool], method: Method = DEFAULT, problems: Sequence[str] | None = None
) -> Calibration:
    """How well confidence ranks right answers above wrong ones. `problems` names the problem of each solution."""
    signal, right = aligned(confidences, correct).T
    problem = problem_numbers(problems, len(signal))
    # Equal confidences stay in one band, so there may be fewer than BANDS.
    band_of = np.searchsorted(np.sort(signal), signal) * BANDS // len(signal)
    bands = []
    for band in np.unique(band_of):
        inside = band_of == band
        lowest, highest = float(signal[inside].min()), float(signal[inside].max())
        bands.append(Band(lowest, highest, _accuracy(right, problem, inside, method)))
    area, interval = auroc(signal, right, method.confidence, problem)
    n = int(problem.max()) + 1
    return Calibration(n, len(signal), int(right.sum()), area, interval, tuple(bands), method.confidence)


def agreement(
    answers: Sequence[Hashable],
    others: Sequence[Hashable],
    correct: Sequence[bool],
    method: Method = DEFAULT,
    problems: Sequence[str] | None = None,
) -> Agreement:
    """Accuracy of `answers` by whether `others` has the same one. None is no answer, and agrees with nothing."""
    same = [answer is not None and answer == other for answer, other in zip(answers, others, strict=True)]
    signal, right = aligned(same, correct).T
    problem = problem_numbers(problems, len(signal))
    agreed, agreed_right = int(signal.sum()), int(signal @ right)
    area, interval = auroc(signal, right, method.confidence, problem)
    return Agreement(
        n=int(problem.max()) + 1,
        agreed=agreed,
        agreed_right=agreed_right,
        differed=len(signal) - agreed,
        differed_right=int(right.sum()) - agreed_right,
        agreed_accuracy=_accuracy(right, problem, signal == 1, method),
        differed_accuracy=_accuracy(right, problem, signal == 0, method),
        auroc=area,
        auroc_ci=interval,
        confidence=method.confidence,
    )


def auroc(
    signal: Floats, right: Floats, confidence: float = 0.95, problem: NDArray[np.intp] | None = None
) -> tuple[float | None, Interval | None]:
    """The area under the ROC curve and its interval. `problem` numbers the problem of each solution.

    A solution's placement is the share of the other kind that it is rightly ordered against (DeLong et al. 1988). The
    area is the mean placement of the right solutions, and also that of the wrong ones. Each mean gets a score interval,
    which keeps its width when all the placements tie, and the two are combined as by Zou and Donner (2008). For a
    signal of 0 or 1, that is Newcombe's (1998) interval for the difference between two shares.
    """
    problem = np.arange(len(signal)) if problem is None else problem
    if right.all() or not right.any():
        return None, None
    ends = np.array([min(0.0, signal.min()), max(1.0, signal.max())])
    means, residuals = [], []
    for own, oriented, (lowest, highest) in ((right == 1, signal, ends), (right == 0, -signal, -ends[::-1])):
        others = np.sort(oriented[~own])
        totals = np.bincount(problem, np.where(own, _share_below(others, oriented), 0)).astype(np.float64)
        sizes = np.bincount(problem, own).astype(np.float64)
        least, most = _share_below(others, np.array([lowest, highest]))
        means.append(Ratio.mean(totals[sizes > 0], least, most, sizes[sizes > 0]))
        residuals.append(totals - means[-1].estimate * sizes)
    area = round(means[0].estimate, 12)
    # A problem with both right and wrong solutions moves both means (Obuchowski 1997).
    spread = float(np.linalg.norm(residuals[0]) * np.linalg.norm(residuals[1]))
    correlation = float(residuals[0] @ residuals[1]) / spread if spread > 1e-9 else 0.0
    below, above = (
        math.sqrt(max(first**2 + second**2 + 2 * correlation * first * second, 0.0))
        for first, second in np.array([mean.interval(confidence) for mean in means]).T - area
    )
    return area, (max(area - below, 0.0), min(area + above, 1.0))


def _accuracy(right: Floats, problem: NDArray[np.intp], chosen: NDArray[np.bool_], method: Method) -> Share:
    totals = np.bincount(problem, np.where(chosen, right, 0)).astype(np.float64)
    sizes = np.bincount(problem, chosen).astype(np.float64)
    return replace(clustered_share(totals, sizes, method.confidence), total=int(totals.sum()), n=int(sizes.sum()))


def _share_below(ordered: Floats, values: Floats) -> Floats:
    ranks = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
    return ranks / (2 * len(ordered))


def _predicts(signal: str, n: int, right: int, area: float | None, interval: Interval | None, level: float) -> str:
    problems = wording.count(n, "problem")
    if area is None:
        return f"Inconclusive: every answer is {'right' if right else 'wrong'}, so there is nothing to rank."
    evidence = f"AUROC {area:.2f}, {wording.level(level)} CI {wording.span(interval, wording.ratio)}; chance is 0.50"
    if interval is None or interval[0] <= 0.5 <= interval[1]:
        return f"Inconclusive: on {problems}, {signal} is not shown to tell right answers from wrong ({evidence})."
    return f"On {problems}, {signal} ranks right answers {'above' if area > 0.5 else 'below'} wrong ones ({evidence})."
