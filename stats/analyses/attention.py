"""Where completions look, over problems: each region's share of attention by step and layer (the paper's section 5.6).

The unit is the problem. Layers are averaged within a problem first, and intervals are Student's t over problems,
because a study has about ten of them, where a bootstrap is too narrow.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from stats import wording
from stats.method import DEFAULT, Method
from stats.wording import Interval
from store import InputError
from store.records import Attention

PLAN = "plan"
REGIONS = (PLAN, "problem", "completion")
OTHER = "other"  # the instruction and the chat template: what makes the shares sum to one


@dataclass(frozen=True, slots=True)
class Mean:
    """A mean over problems. One problem gives no interval."""

    value: float
    ci: Interval | None
    n: int


@dataclass(frozen=True, slots=True)
class StepAttention:
    """One denoising step. A region that no problem has, such as the plan of a bare run, is absent."""

    step: int
    n: int  # under a threshold, problems finish at different steps
    share: dict[str, Mean]
    excess: dict[str, Mean]  # the share over what uniform attention would give: 1 is uniform
    plan_by_layer: tuple[Mean, ...]  # the plan's share, in the order of `AttentionProfile.layers`


@dataclass(frozen=True, slots=True)
class AttentionProfile:
    """One run's attention."""

    n: int
    layers: tuple[int, ...]
    tokens: dict[str, float]  # each region's mean length
    uniform: dict[str, float]  # each region's mean share of the sequence
    steps: tuple[StepAttention, ...]
    change: Mean | None  # of the plan's excess, from each problem's first probed step to its last
    confidence: float

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        first = self.steps[0]
        region = PLAN if PLAN in first.excess else "completion"
        excess = first.excess[region]
        found = (
            f"at step {first.step}, the {region} gets {wording.percent(first.share[region].value)} of the attention, "
            f"{wording.ratio(excess.value)} times uniform"
        )
        if excess.ci is None:
            return f"Inconclusive: {found}, but one problem gives no interval."
        side = _side(excess.ci, 1, "more than uniform", "less than uniform", "not shown to differ from uniform")
        opening = f"On {wording.count(excess.n, 'problem')}, {found} ({self._interval(excess.ci)}): {side}."
        if self.change is None or self.change.ci is None:
            return opening
        trend = _side(self.change.ci, 0, "rises", "falls", "is not shown to change")
        change = f"{wording.ratio(self.change.value)}; {self._interval(self.change.ci)}"
        return f"{opening} By the last probed step that ratio {trend} ({change})."

    def _interval(self, interval: Interval) -> str:
        return f"{wording.level(self.confidence)} CI {wording.span(interval, wording.ratio)}"


def attention_profile(
    maps: Sequence[Attention],
    method: Method = DEFAULT,
    steps: Sequence[int] | None = None,
    layers: Sequence[int] | None = None,
) -> AttentionProfile:
    """Average attention over problems, given one map for each.

    By default it covers every step that any map holds, in the layers that all of them hold.
    """
    if layers is None:
        layers = sorted(set.intersection(*(set(each.layers) for each in maps))) if maps else []
    maps = [each for each in maps if set(layers) <= set(each.layers)]
    if steps is not None:
        maps = [each for each in maps if set(steps) & set(each.steps)]
    if not maps or not layers:
        raise InputError("No problem has attention recorded at these steps and layers. Choose earlier steps.")
    chosen = sorted({step for each in maps for step in each.steps if steps is None or step in steps})
    present = [region for region in (*REGIONS, OTHER) if any(each.tokens.get(region) for each in maps)]
    changes = []
    for each in maps:
        own = [step for step in chosen if step in each.steps]
        if len(own) > 1 and each.tokens.get(PLAN):
            changes.append(_excess(each, PLAN, own[-1], layers) - _excess(each, PLAN, own[0], layers))
    return AttentionProfile(
        n=len(maps),
        layers=tuple(layers),
        tokens={region: float(np.mean([each.tokens.get(region, 0) for each in maps])) for region in present},
        uniform={region: float(np.mean([_uniform(each.tokens, region) for each in maps])) for region in present},
        steps=tuple(_at_step([each for each in maps if step in each.steps], step, layers, method) for step in chosen),
        change=_mean(changes, method) if changes else None,
        confidence=method.confidence,
    )


def _at_step(maps: Sequence[Attention], step: int, layers: Sequence[int], method: Method) -> StepAttention:
    share, excess, by_layer = {}, {}, []
    for region in (*REGIONS, OTHER):
        having = [each for each in maps if each.tokens_at(step).get(region)]
        if not having:
            continue
        shares = np.array([_shares(each, region, step, layers) for each in maps])  # [problem, layer]
        share[region] = _mean(shares.mean(axis=1).tolist(), method)
        ratios = [_excess(each, region, step, layers) for each in having]
        excess[region] = _mean(ratios, method)  # an empty plan has a share of 0, and no excess
        if region == PLAN:
            by_layer = [_mean(column, method) for column in shares.T.tolist()]
    return StepAttention(step, len(maps), share, excess, tuple(by_layer))


def _shares(of: Attention, region: str, step: int, layers: Sequence[int]) -> list[float]:
    if not of.tokens.get(region):
        return [0.0] * len(layers)
    row = of.shares[region][of.steps.index(step)]
    return [row[of.layers.index(layer)] for layer in layers]


def _excess(of: Attention, region: str, step: int, layers: Sequence[int]) -> float:
    return float(np.mean(_shares(of, region, step, layers))) / _uniform(of.tokens_at(step), region)


def _uniform(tokens: Mapping[str, int], region: str) -> float:
    return tokens.get(region, 0) / sum(tokens.values())


def _mean(values: Sequence[float], method: Method) -> Mean:
    n, mean = len(values), float(np.mean(values))
    if n < 2:
        return Mean(mean, None, n)
    half = float(special.stdtrit(n - 1, 1 - method.alpha / 2) * np.std(values, ddof=1) / np.sqrt(n))
    return Mean(mean, (mean - half, mean + half), n)


def _side(interval: Interval, reference: float, above: str, below: str, neither: str) -> str:
    """Choose the words for where an interval lies: above the reference, below it, or across it."""
    low, high = (round(limit, 5) for limit in interval)  # float32 weights are not exact, even when uniform
    if low > reference:
        return above
    if high < reference:
        return below
    return neither
