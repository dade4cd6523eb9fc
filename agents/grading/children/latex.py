"""Values of LaTeX, by math-verify: whether two are equal, and a size by which a vote finds the likely pairs."""

import logging
import math
from typing import Any

import sympy
from latex2sympy2_extended import NormalizationConfig
from math_verify import LatexExtractionConfig, parse, verify

logging.getLogger("math_verify").setLevel(logging.CRITICAL)  # it warns that its own time limit is off

# Units are removed by the caller: math-verify's list would also take the variable from "5 t" or "2 h".
_CONFIG = LatexExtractionConfig(
    boxed_match_priority=0,
    normalization_config=NormalizationConfig(
        basic_latex=True, units=False, malformed_operators=True, nits=True, boxed="all", equations=False
    ),
)
_PLAIN_CONFIG = LatexExtractionConfig(boxed_match_priority=0)


def equal(gold: str, answer: str) -> bool:
    """Whether two pieces of LaTeX have the same value. One that does not parse equals nothing."""
    wanted, given = _parse(gold), _parse(answer)
    if wanted is None or given is None:
        return False
    if not verify(wanted, given, allow_set_relation_comp=True, timeout_seconds=None):
        return False
    return not _differ(wanted, given) and _same_repeats(wanted, given, is_set=gold.startswith(r"\{"))


def _same_repeats(wanted: Any, given: Any, *, is_set: bool) -> bool:
    """Whether two lists hold each value equally often. math-verify compares them as sets, so 1, 1, 2 is 1, 2, 2."""
    golds, answers = _listed(wanted), _listed(given)
    if not isinstance(wanted, sympy.FiniteSet) or len(golds) == 1:
        return True

    def times(value: Any, values: list[Any]) -> int:
        return sum(verify(value, other, timeout_seconds=None) and not _differ(value, other) for other in values)

    if len(golds) == len(set(golds)) and (is_set or len(answers) == len(golds)):
        return True
    return all(times(value, golds) == times(value, answers) for value in golds)


def _listed(parsed: Any) -> list[Any]:
    """The values of a list as they were written, repeats included."""
    return list(parsed) if isinstance(parsed, sympy.Tuple) else list(getattr(parsed, "_unsorted_args", [parsed]))


def _parse(latex: str) -> Any:
    found = parse(rf"\boxed{{{latex}}}", [_CONFIG], "no_fallback", "first_match", parsing_timeout=None)
    return found[0] if found else None


def _differ(wanted: Any, given: Any) -> bool:
    """Whether values that math-verify accepts differ in proportion: it rounds both 3^-40 and 3^-41 to zero."""
    wanted, given = (
        side.rhs if isinstance(side, sympy.Eq) and side.lhs.is_Symbol else side for side in (wanted, given)
    )
    if isinstance(wanted, sympy.MatrixBase) and isinstance(given, sympy.MatrixBase):
        return any(map(_differ, wanted.flat(), given.flat()))
    if type(wanted) is type(given) and isinstance(wanted, sympy.Tuple | sympy.Interval):
        return any(map(_differ, wanted.args, given.args))
    if not (isinstance(wanted, sympy.Expr) and isinstance(given, sympy.Expr)):
        return False
    symbols = wanted.free_symbols | given.free_symbols
    if wanted.free_symbols != given.free_symbols or any(side.has(sympy.UnevaluatedExpr) for side in (wanted, given)):
        return False  # words and percentages, which math-verify matches by rules of its own
    point = {symbol: sympy.Rational(7 + 4 * index, 5) for index, symbol in enumerate(sorted(symbols, key=str))}
    try:
        # `maxn` digits are spent on showing that a sum is zero; such a value comes back with no precision.
        first, second = (side.doit().subs(point).evalf(50, maxn=300) for side in (wanted, given))
        if any(part._prec == 1 for value in (first, second) for part in value.atoms(sympy.Float)):
            return False
        tolerance = 1e-5 if wanted.has(sympy.Float) or given.has(sympy.Float) else 1e-40
        return bool(abs(first - second) > tolerance * max(abs(first), abs(second)))
    except (TypeError, ValueError, ArithmeticError):  # not a number at that point
        return False


def size(latex: str) -> float | None:
    """Its absolute value with every letter at 1, so that a unit changes nothing. None if it has no such value."""
    found = parse(rf"\boxed{{{latex}}}", [_PLAIN_CONFIG], "no_fallback", "first_match", parsing_timeout=None)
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


equal(r"\frac{x}{2} + \sqrt{2}", r"\sqrt{2} + 0.5x")  # the parser's slow first use is not charged to an answer
