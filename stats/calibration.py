"""Whether a signal that never sees the gold tells right answers from wrong: confidence, or two decodes' agreement."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from stats import wording
from stats.intervals import Share, critical_z, wilson
from stats.method import DEFAULT, Method
from stats.resampling import Floats, Scores, aligned
from stats.wording import Interval

BANDS = 5
FEW = 10  # with fewer right or wrong answers than this, DeLong's interval covers less often than it claims


@dataclass(frozen=True, slots=True)
class Band:
    """The problems whose confidence lies from `lowest` to `highest`."""

    lowest: float
    highest: float
    accuracy: Share


@dataclass(frozen=True, slots=True)
class Calibration:
    """`auroc` is the chance that a right answer is more confident than a wrong one, with ties counted as half."""

    n: int
    right: int
    auroc: float | None  # None unless some answers are right and some wrong
    auroc_ci: Interval | None
    bands: tuple[Band, ...]  # fifths of the problems, least confident first
    confidence: float  # of the intervals

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        return _predicts("confidence", self.n, self.right, self.auroc, self.auroc_ci, self.confidence)

    @property
    def warnings(self) -> tuple[str, ...]:
        """What a reader must know before quoting these numbers."""
        return _few(self.n, self.right)


@dataclass(frozen=True, slots=True)
class Agreement:
    """How often a run is right where a second run gives the same answer, and where it does not."""

    n: int
    agreed: int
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
        return (
            f"The two agree on {self.agreed:,} of {wording.count(self.n, 'problem')}. The first is right on "
            f"{self.agreed_right:,} of those, and on {self.differed_right:,} of the other {self.differed:,}. "
            + _predicts("agreement", self.n, right, self.auroc, self.auroc_ci, self.confidence)
        )

    @property
    def warnings(self) -> tuple[str, ...]:
        """What a reader must know before quoting these numbers."""
        return _few(self.n, self.agreed_right + self.differed_right)


def calibration(confidences: Scores, correct: Sequence[bool], method: Method = DEFAULT) -> Calibration:
    """How well confidence ranks right answers above wrong ones."""
    signal, right = aligned(confidences, correct).T
    # Equal confidences stay in one band, so there may be fewer than BANDS.
    band_of = np.searchsorted(np.sort(signal), signal) * BANDS // len(signal)
    bands = (
        Band(
            float(signal[inside].min()),
            float(signal[inside].max()),
            wilson(int(right[inside].sum()), int(inside.sum()), method.confidence),
        )
        for inside in (band_of == band for band in np.unique(band_of))
    )
    area, interval = auroc(signal, right, method.confidence)
    return Calibration(len(signal), int(right.sum()), area, interval, tuple(bands), method.confidence)


def agreement(
    answers: Sequence[Hashable], others: Sequence[Hashable], correct: Sequence[bool], method: Method = DEFAULT
) -> Agreement:
    """Accuracy of `answers` by whether `others` has the same one. None is no answer, and agrees with nothing."""
    same = [answer is not None and answer == other for answer, other in zip(answers, others, strict=True)]
    signal, right = aligned(same, correct).T
    agreed, agreed_right = int(signal.sum()), int(signal @ right)
    differed, differed_right = len(signal) - agreed, int(right.sum()) - agreed_right
    return Agreement(
        len(signal),
        agreed,
        agreed_right,
        differed,
        differed_right,
        wilson(agreed_right, agreed, method.confidence),
        wilson(differed_right, differed, method.confidence),
        *auroc(signal, right, method.confidence),
        method.confidence,
    )


def auroc(signal: Floats, right: Floats, confidence: float = 0.95) -> tuple[float | None, Interval | None]:
    """The area under the ROC curve, with the interval of DeLong et al. (1988) taken on the logit scale."""
    hits, misses = np.sort(signal[right == 1]), np.sort(signal[right == 0])
    if not (len(hits) and len(misses)):
        return None, None
    placements = _share_below(misses, hits), 1 - _share_below(hits, misses)
    area = float(placements[0].mean())
    if min(len(hits), len(misses)) < 2:
        return area, None
    z = critical_z(confidence)
    if area in (0, 1):
        # The variance is 0. The area is then at least the chance that all of these independent pairs fell one way.
        bound = ((1 - confidence) / 2) ** (1 / min(len(hits), len(misses)))
        return area, (bound, 1.0) if area else (0.0, 1 - bound)
    half = z * math.sqrt(sum(each.var(ddof=1) / len(each) for each in placements)) / (area * (1 - area))
    centre = special.logit(area)
    return area, (float(special.expit(centre - half)), float(special.expit(centre + half)))


def _share_below(ordered: Floats, values: Floats) -> Floats:
    ranks = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
    return ranks / (2 * len(ordered))


def _predicts(signal: str, n: int, right: int, area: float | None, interval: Interval | None, level: float) -> str:
    problems = wording.count(n, "problem")
    if area is None:
        return f"Inconclusive: all {n:,} answers are {'right' if right else 'wrong'}, so there is nothing to rank."
    evidence = f"AUROC {area:.2f}, {wording.level(level)} CI {wording.span(interval, wording.ratio)}; chance is 0.50"
    if interval is None or interval[0] <= 0.5 <= interval[1]:
        return f"Inconclusive: on {problems}, {signal} is not shown to tell right answers from wrong ({evidence})."
    return f"On {problems}, {signal} ranks right answers {'above' if area > 0.5 else 'below'} wrong ones ({evidence})."


def _few(n: int, right: int) -> tuple[str, ...]:
    fewest, kind = min((right, "right"), (n - right, "wrong"))
    if not 0 < fewest < FEW:
        return ()
    return (f"With only {wording.count(fewest, f'{kind} answer')}, the interval of the AUROC is too narrow.",)
