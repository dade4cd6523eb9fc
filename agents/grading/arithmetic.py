"""Arithmetic that a model wrote, evaluated by our own parser. Nothing is passed to `eval`."""

import operator
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

MAX_BITS = 100_000  # of any intermediate value
MAX_TOKENS = 200  # which also bounds the depth of recursion

_TOKEN = re.compile(r"[0-9]+\.?[0-9]*|\.[0-9]+|\*\*|//|\S")
_OPERATORS: Mapping[str, tuple[int, Callable[[Any, Any], Any]]] = {  # precedence, as in Python
    "+": (1, operator.add),
    "-": (1, operator.sub),
    "*": (2, operator.mul),
    "/": (2, operator.truediv),
    "//": (2, operator.floordiv),
    "**": (4, operator.pow),
}
_SIGN_PRECEDENCE = 3
_SPELLINGS = (
    (r"\\left|\\right|\\[,;! ]", ""),
    (r"\\times|\\cdot|\\ast|[×·∗]", "*"),
    (r"\\div|÷", "/"),
    (r"[−–]", "-"),
    (r"\^", "**"),
    (r"\\?[\[{]", "("),
    (r"\\?[\]}]", ")"),
    (r"(?<=[0-9)])\s*(?=\()|(?<=\))\s*(?=[0-9])", "*"),  # 2(3 + 4)
)


def from_latex(text: str) -> str:
    r"""`\frac{6}{2} \times [1 + 2]` as `((6)/(2)) * (1 + 2)`."""
    for _ in range(8):  # fractions inside fractions, innermost first
        text = re.sub(r"\\[dt]?frac\s?\{([^{}]*)\}\s?\{([^{}]*)\}", r"((\1)/(\2))", text)
    for pattern, plain in _SPELLINGS:
        text = re.sub(pattern, plain, text)
    return text.strip()


def evaluate(text: str, number: Callable[[str], Any] = Fraction) -> Any | None:
    """The value of an expression in Python's syntax, with `number` reading its literals.

    None if it is malformed, divides by zero, or grows too large to work out at once.
    """
    tokens = _TOKEN.findall(text)[::-1]

    def expression(floor: int) -> Any:
        token = tokens.pop()
        if token == "(":
            value = expression(0)
            if tokens.pop() != ")":
                raise ValueError(text)
        elif token in ("+", "-"):
            value = expression(_SIGN_PRECEDENCE) * (-1 if token == "-" else 1)
        else:
            value = number(token)
        while tokens and tokens[-1] in _OPERATORS and _OPERATORS[tokens[-1]][0] > floor:
            symbol = tokens.pop()
            precedence, apply = _OPERATORS[symbol]
            right = expression(_SIGN_PRECEDENCE if symbol == "**" else precedence)
            if (_bits(value) * abs(right) if symbol == "**" else _bits(value) + _bits(right)) > MAX_BITS:
                raise OverflowError(text)
            value = apply(value, right)
        return value

    try:
        result = expression(0) if len(tokens) <= MAX_TOKENS and text.isascii() else None
    except (ArithmeticError, IndexError, TypeError, ValueError):
        return None
    return None if tokens else result


def _bits(value: object) -> int:
    if not isinstance(value, int | Fraction):
        return 0
    return max(abs(value.numerator), value.denominator).bit_length() - 1
