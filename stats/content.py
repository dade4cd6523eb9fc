"""What in a plan carries its lift: extra tokens, their vocabulary, or their meaning (the paper's Table 9)."""

from dataclasses import dataclass

from stats import wording
from stats.lift import Lift, score_lift
from stats.method import DEFAULT, Method
from stats.resampling import CountedRows, Scores, aligned, percentile_interval, quotient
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
    """From four runs' scores on the same problems in the same order, resampled together."""
    runs = (baseline, random_tokens, shuffled, real)
    means = CountedRows.of(aligned(*runs)).resampled_means(method.seed)
    total = score_lift(real, baseline, method)
    withheld = total.ci[0] <= 0 <= total.ci[1]
    parts = []
    for step, name in enumerate(PARTS):
        lift = score_lift(runs[step + 1], runs[step], method)
        if withheld:
            parts.append(ContentPart(name, lift, None, None))
            continue
        interval = percentile_interval(quotient(means[step + 1] - means[step], means[-1] - means[0]), method.confidence)
        parts.append(ContentPart(name, lift, lift.difference / total.difference, interval))
    return ContentShares(total, tuple(parts))
