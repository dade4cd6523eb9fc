"""What it costs LLaDA-8B to decide whether plans help: `--fast --sequential` beside d1's evaluation, in FLOPs.

    python -m tools.verdict_cost

Nothing large is run. d1 solves every problem in both arms, with 128 passes over the whole sequence. We stop at the
sequential test's verdict, or else at the last problem. Outcomes are drawn at the rates of the paper's Table 7.
d1's padding and our early stop are left out, and both would widen the gap.
"""

from dataclasses import replace

import numpy as np

from executor import Decoding, resolve_device
from executor.checks.benchmark import LLADA_8B, NARROW_LLADA, random_model
from executor.decoding import FAST
from executor.network.architecture import Architecture
from stats.sequential import SequentialTest

DECODING = Decoding(early_stop=False, **FAST)
PROMPT_LENGTHS = (96, 96 + 111)  # the paper's means on GSM8K, without a plan and with one
OUTCOMES = ((True, True), (True, False), (False, True), (False, False))  # right with a plan, and right without
COUNTS = {"GSM8K": (920, 230, 77, 92), "Countdown": (22, 58, 27, 149), "MATH500": (140, 69, 39, 252)}
RUNS = 2000
LOOK_EVERY = 16  # problems, as in `eval --sequential`


def fast_flops(arch: Architecture, prompt_length: int) -> int:
    """The work of one completion under `--fast`, on the paper's canvas."""
    block, blocks, keys = DECODING.block_length, DECODING.blocks, prompt_length + DECODING.gen_length
    written = DECODING.gen_length // DECODING.total_steps
    refreshed = round(FAST["refresh"] * prompt_length) + 2 * block
    first_steps = arch.flops(keys, keys, block) + (blocks - 1) * arch.flops(refreshed, keys, block)
    measuring_attention = (blocks - 1) * 2 * (arch.layers - 1) * arch.width * block * keys
    candidates = [min(FAST["focus"], still_open) for still_open in range(block - written, 0, -written)]
    later_steps = blocks * sum(arch.flops(written + count, keys, count) for count in candidates)
    return first_steps + measuring_attention + later_steps


def problems_solved(counts: tuple[int, ...], rng: np.random.Generator) -> tuple[int, bool]:
    """How many problems one simulated run takes, and whether it ends in a verdict."""
    order = rng.choice(len(OUTCOMES), sum(counts), p=np.array(counts) / sum(counts))
    test = SequentialTest()
    for first in range(0, len(order), LOOK_EVERY):
        if test.extend(OUTCOMES[kind] for kind in order[first : first + LOOK_EVERY]):
            break
    return test.n, test.decided


def main() -> None:
    small = replace(NARROW_LLADA, layers=2)
    (completion,) = random_model(resolve_device("cpu"), small).generate([[1] * 96], DECODING)
    assert completion.flops == fast_flops(small, 96), "the formula no longer describes the loop"

    lengths = [length + DECODING.gen_length for length in PROMPT_LENGTHS]
    theirs = sum(DECODING.total_steps * LLADA_8B.flops(length, length, length) for length in lengths)
    saving = theirs / sum(fast_flops(LLADA_8B, length) for length in PROMPT_LENGTHS)
    print(f"A problem in both arms: 1/{saving:.1f} of the FLOPs")
    rng = np.random.default_rng(0)
    for name, counts in COUNTS.items():
        solved, decided = np.array([problems_solved(counts, rng) for _ in range(RUNS)]).T
        print(
            f"{name}: 1/{saving * sum(counts) / solved.mean():.0f} of the FLOPs. It takes {solved.mean():.0f} of "
            f"{sum(counts)} problems on average (median {np.median(solved):.0f}), and {decided.mean():.0%} are decided."
        )


if __name__ == "__main__":
    main()
