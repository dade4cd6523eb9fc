"""A number for a piece of LaTeX, which is the same for equal ones, so that a vote need not compare every pair."""

import logging
import math
from typing import Any

import sympy
from math_verify import LatexExtractionConfig, parse

logging.getLogger("math_verify").setLevel(logging.CRITICAL)  # it warns that its own time limit is off
_CONFIG = LatexExtractionConfig(boxed_match_priority=0)


def size(latex: str) -> float | None:
    """Its absolute value with every letter at 1, so that a unit changes nothing. None if it has no such value."""
    found = parse(rf"\boxed{{{latex}}}", [_CONFIG], "no_fallback", "first_match", parsing_timeout=None)
    try:
        value = _size(found[0])
    except Exception:  # nothing was parsed, or sympy cannot evaluate it
        return None
    return (value if value > 1e-100 else 0.0) if math.isfinite(value) else None  # a sum that is zero comes out tiny


def _size(value: Any) -> float:
    if isinstance(value, sympy.Eq) and value.lhs.is_Symbol and not value.rhs.free_symbols:
        return _size(value.rhs)
    if isinstance(value, sympy.Interval):
        return _size(sympy.Tuple(*(end for end in (value.start, value.end) if end.is_finite)))
    if isinstance(value, sympy.Tuple | sympy.FiniteSet | sympy.MatrixBase):
        return math.fsum(_size(part) for part in set(value))
    return abs(complex(value.doit().subs(dict.fromkeys(value.free_symbols, 1)).evalf(30)))


size(r"\frac{x}{2} + \sqrt{2}")  # the parser's slow first use is not charged to an answer
