"""How numbers are written for people. Results hold fractions; text shows percent and percentage points."""

import math
from collections.abc import Callable

Interval = tuple[float, float]
UNDEFINED = "undefined"


def percent(share: float | None) -> str:
    """0.756 as "75.6%"."""
    return UNDEFINED if share is None else f"{100 * share:z.1f}%"


def points(difference: float | None) -> str:
    """0.116 as "+11.6"."""
    return UNDEFINED if difference is None else f"{100 * difference:+z.1f}"


def ratio(value: float | None) -> str:
    """2.987 as "2.99"; infinity as "inf"."""
    return UNDEFINED if value is None else f"{value:z.2f}"


def p_number(p: float) -> str:
    """Three significant digits, or two in the far tail. A value that underflowed is never shown as zero."""
    if p < 1e-300:
        return "<1e-300"
    return f"{p:.3g}" if p >= 1e-3 else f"{p:.1e}"


def p_value(p: float) -> str:
    """0.0129 as "p = 0.0129"."""
    number = p_number(p)
    return f"p < {number[1:]}" if number.startswith("<") else f"p = {number}"


def span(interval: Interval | None, write: Callable[[float], str]) -> str:
    """Both limits of an interval, each written by `write`. A ratio to a share that may be zero has no lower one."""
    if interval is None or interval[1] == -math.inf:
        return UNDEFINED
    low, high = interval
    return f"at most {write(high)}" if low == -math.inf else f"{write(low)} to {write(high)}"


def level(confidence: float) -> str:
    """0.95 as "95%"."""
    return f"{100 * confidence:.10g}%"


def count(number: int, noun: str) -> str:
    """A count with its noun: "1 problem", "1,319 problems"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
