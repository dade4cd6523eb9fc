"""The value of a LaTeX formula that has no variables, so that answers can be compared without a grader."""

import ast
import math
import operator
import re
from collections.abc import Callable
from fractions import Fraction

_LONGEST = 200  # characters
_DIGITS = 12  # significant digits to which two formulas must agree
_OPERATIONS: dict[type[ast.operator], Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,  # which overflows at once, where a power of integers could take hours
}
_INNERMOST = (  # each is rewritten once its braces hold no others
    (r"\\frac\{([^{}]*)\}\{([^{}]*)\}", r"((\1)/(\2))"),
    (r"\\sqrt\{([^{}]*)\}", r"((\1)**0.5)"),
    (r"\^\{([^{}]*)\}", r"**(\1)"),
)


def formula_value(latex: str) -> Fraction | None:
    r"""Of a formula of numbers, pi, fractions, square roots and powers, written without spaces. None for any other.

    >>> formula_value(r"\sqrt{164}") == formula_value(r"2\sqrt{41}")
    True
    """
    if len(latex) > _LONGEST or re.search(r"[0-9]\\frac", latex):  # that may be a mixed number or a product
        return None
    text = re.sub(r"\\times|\\cdot", "*", latex).replace(r"\pi", f"({math.pi})")
    for _ in range(text.count("{")):
        for pattern, python in _INNERMOST:
            text = re.sub(pattern, python, text)
    text = re.sub(r"(?<=[0-9.)])(?=\()|(?<=\))(?=[0-9])", "*", text.replace("^", "**"))
    if not re.fullmatch(r"[-+*/().0-9]+", text):
        return None
    try:
        return rounded(_evaluate(ast.parse(text, mode="eval").body))
    except (SyntaxError, ValueError, ArithmeticError):
        return None


def rounded(number: float) -> Fraction:
    """A number to as many digits as a formula's value has."""
    return Fraction(f"{number:.{_DIGITS}g}")


def _evaluate(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=int() | float() as number):
            return float(number)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_evaluate(operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATIONS:
            return _OPERATIONS[type(op)](_evaluate(left), _evaluate(right))
    raise ValueError("Not arithmetic.")
