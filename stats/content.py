"""What in a plan carries its lift: extra tokens, their vocabulary, or their meaning (the paper's Table 9)."""

from dataclasses import dataclass
from itertools import product

from stats import wording
from stats.bounded import Ratio
from stats.lift import Lift, score_lift
from stats.method import DEFAULT, Method
from stats.resampling import Scores, aligned
from stats.wording import Interval

PARTS = ("tokens", "vocabulary", "semantics")


@dataclass(frozen=True, slots=True)
class ContentPart:
    """One step from no plan towards the real plan."""

    name: str
    lift: Lift  # of this step alone
    share: float | None  # of the whole lift, never clipped; None where the whole may be zero
    share_ci: Interval | None


@dataclass(frozen=True, slots=True)
class ContentShares:
    """The whole lift, split into random - none, shuffled - random and real - shuffled."""

    total: Lift
    parts: tuple[ContentPart, ...]

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        whole = f"{wording.points(self.total.difference)} points"
        if self.parts[0].share is None:
            return f"Inconclusive: the plan's whole lift ({whole}) may be zero, so it cannot be split into shares."
        if any(part.share is not None and part.share < 0 for part in self.parts):
            tokens, vocabulary, semantics = (wording.points(part.lift.difference) for part in self.parts)
            return (
                f"The plan's {whole} has parts that pull against each other, so read points and not shares: "
                f"{tokens} with any extra tokens, {vocabulary} with the plan's vocabulary and {semantics} with its "
                "meaning."
            )
        tokens, vocabulary, semantics = (wording.percent(part.share) for part in self.parts)
        return (
            f"Of the plan's {whole}, {tokens} comes with any extra tokens, {vocabulary} with the plan's vocabulary "
            f"and {semantics} with its meaning."
        )


def content_shares(
    baseline: Scores, random_tokens: Scores, shuffled: Scores, real: Scores, method: Method = DEFAULT
) -> ContentShares:
    """From four runs' scores on the same problems in the same order."""
    runs = (baseline, random_tokens, shuffled, real)
    scores = aligned(*runs).T
    total = score_lift(real, baseline, method)
    withheld = total.ci[0] <= 0 <= total.ci[1]
    parts = []
    for step, name in enumerate(PARTS):
        lift = score_lift(runs[step + 1], runs[step], method)
        if withheld:
            parts.append(ContentPart(name, lift, None, None))
            continue
        extremes = [(each[step + 1] - each[step], each[-1] - each[0]) for each in product((0, 1), repeat=len(runs))]
        share = Ratio.of(scores[step + 1] - scores[step], scores[-1] - scores[0], extremes)
        parts.append(ContentPart(name, lift, lift.difference / total.difference, share.interval(method.confidence)))
    return ContentShares(total, tuple(parts))
