"""Finding the equations of a text that are false under every reasonable reading."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise
from typing import Literal

from agents.grading.arithmetic import evaluate

# "break" and "word" can stand next to a whole calculation; "opaque" (a variable, a function, a subscript) may be part
# of it, so that a calculation which touches one cannot be checked.
Kind = Literal["number", "operator", "open", "close", "equals", "word", "break", "opaque"]


@dataclass(frozen=True, slots=True)
class Token:
    """A piece of a line. Only a number has the fields after `text`."""

    kind: Kind
    text: str
    value: Fraction = Fraction(0)
    percent: bool = False
    units: tuple[str, ...] = ()

    @property
    def decimals(self) -> int:
        """How many digits are written after the point."""
        return len(self.text.partition(".")[2])


# A LaTeX argument in braces, which may hold one more pair.
_GROUP = r"\{((?:[^{}]|\{[^{}]{0,80}\}){0,80})\}"
# From LaTeX and Markdown to plain arithmetic. Any currency becomes ¤, and "20% of 50" gets the operator "of*".
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=\d)(?:,\\!\s?|\{,\}|\\,|[\u2009\u202f])(?=\d{3}(?!\d))", ","),
        (r"\\(?:left|right|displaystyle|[bB]igg?)(?![a-z])|\\[,;:! ]|&|(?<![\d)])\*\*|\*\*(?![\d(])", " "),
        (r"\\(?:times|cdot)(?![a-z])|[×·⋅]", "*"),
        (r"\\div(?![a-z])|÷", " ÷ "),
        (r"[−–]", "-"),
        (r"\\%", "%"),
        (r"\\\$|[€£¥₹]|\$(?=\d)", "¤"),
        (r"\\(?:text|textbf|mathrm|mbox)\s?\{([^{}]{0,80})\}", r" \1 "),
        (rf"\\boxed\s?{_GROUP}", r" \1 "),
        *[(rf"\\[dt]?frac\s?{_GROUP}\s?{_GROUP}", r"{{\1}/{\2}}")] * 2,  # twice, for a fraction in a fraction
        (r"(?<=[\d)]) x (?=[\d(¤.])", " * "),
        (r"(?<=[\d%}]) of (?=[\d¤])", " of* "),
    )
]
_TOKEN = re.compile(
    r"""(?P<opaque> \d+(?::\d+)+ | \d[\d,.]{30,} | \.{2,} | [=!<>]= | \d+(?:\.\d+){2,} )
      | (?P<number> (?P<money>¤)? (?P<digits>(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)? | (?<!\w)\.\d+)
                    (?P<percent>[ ]{0,3}(?:%|percent\b))? )
      | (?P<operator> of\* | [-+*/^÷] )
      | (?P<open> [({] ) | (?P<close> [)}] )
      | (?P<break> \\[()\[\]\\] | \\q?quad | \\implies | \\[Rr]ightarrow | => | [:;.$→⇒`] | ,(?!\d) | </?[a-z]+> )
      | (?P<equals> = )
      | (?P<word> (?<![\d\\]) [A-Za-z]{2,} (?:['/-][A-Za-z]+)* )
      | \\?[A-Za-z]+ | \S""",
    re.VERBOSE | re.ASCII,
)
# Words that do arithmetic themselves: "twice 3 + 4", "= 3 and a half", "5 million".
_CALCULATING = re.compile(
    r"plus|minus|times|twice|thrice|double|triple|half|halves|thirds?|fourths?|fifths?|tenths?|over|than|divided"
    r"|multiplied|squared|cubed|root|sqrt|choose|factorial|negative|dozens?|hundreds?|thousands?|[mb]illions?"
    r"|sin|cos|tan|log|ln|exp|gcd|lcm|max|min|abs|floor|ceil|pi|remainder|off",
    re.IGNORECASE,
)
# Words that start a new clause, and so are not the unit of the number before them.
_LINKING = re.compile(
    r"and|or|but|so|then|is|are|was|were|be|to|gives?|gets?|which|that|since|because|as|if|we|with|by|from|at|has|have",
    re.IGNORECASE,
)
_MAX_UNIT_WORDS = 3


def tokenize(line: str) -> list[Token]:
    """The tokens of one line, each number with the words that follow it as its units."""
    for pattern, replacement in _REWRITES:
        line = pattern.sub(replacement, line)
    tokens: list[Token] = []
    for match in _TOKEN.finditer(line):
        token = _token(match)
        last = tokens[-1] if tokens else None
        if last and last.kind == "number" and len(last.units) < _MAX_UNIT_WORDS and _is_unit(token):
            tokens[-1] = replace(last, units=(*last.units, token.text.lower()))
        else:
            tokens.append(token)
    return tokens


def _is_unit(token: Token) -> bool:
    return token.kind == "word" and not _LINKING.fullmatch(token.text)


def _token(match: re.Match[str]) -> Token:
    if match["number"]:
        value = Fraction(match["digits"].replace(",", ""))
        return Token("number", match["digits"], value, bool(match["percent"]), ("dollar",) if match["money"] else ())
    if match["word"] and (_CALCULATING.fullmatch(match[0]) or match.string.startswith("(", match.end())):  # or a call
        return Token("opaque", match[0])
    kinds: tuple[Kind, ...] = ("operator", "open", "close", "equals", "word", "break")
    return Token(next((kind for kind in kinds if match[kind]), "opaque"), match[0])


MAX_TOKENS = 80  # of one side, so that the work is linear in the text

_ARITHMETIC = ("number", "operator", "open", "close")
_MINUS = Token("operator", "-")
_PYTHON = {"{": "(", "}": ")", "^": "**", "÷": "/", "of*": "*"}
# "- " or "1. " at the start of a line.
_BULLET = re.compile(r"^\s*(?:[-*•]|\d{1,2}[.)])\s+")
# A line that disowns its equation, or in which = is not equality of ordinary numbers.
_DISOWNED = re.compile(
    r"\b(?:false|not true|not possible|impossible|contradict\w*|incorrect|wrong|mistakes?|pitfalls?|avoid|don't|do not"
    r"|p?mod|bmod|modulo|equiv)\b",
    re.IGNORECASE,
)
# Two units of one row in an equation mean that it converts between them.
_MEASURES = (
    "second sec minute hour hr day week month year decade",
    "inch inche foot feet ft yard mile mm cm meter metre centimeter kilometer km",
    "cent penny pennie nickel dime quarter dollar",
    "ounce oz pound lb ton mg gram kilogram kg",
    "ml milliliter liter litre ounce cup pint quart gallon teaspoon tablespoon",
    "degree radian",
    "kb mb gb tb",
)


@dataclass(frozen=True, slots=True)
class FalseEquation:
    """`left = right` as written, less its markup and units."""

    left: str
    right: str
    actual: Fraction  # the value of the side that calculates
    claimed: Fraction

    def __str__(self) -> str:
        return f"{self.left} = {self.right} is false (it comes to {decimal(self.actual)})"


@dataclass(frozen=True, slots=True)
class Calculation:
    """Arithmetic on plain numbers, and the result that is written after it, true or false."""

    tokens: tuple[Token, ...]
    result: Fraction


def calculations(text: str) -> Iterator[Calculation]:
    """Every calculation that is set equal to one number, in order."""
    for line in text.splitlines():
        tokens = _equation_tokens(line)
        for at in _equals_signs(tokens):
            left, right = _side(tokens, at, -1), _side(tokens, at, 1)
            results = [] if _calculates(right) else _readings(right)
            if results and _calculates(left) and _readings(left):
                yield Calculation(tuple(left), results[-1])


def value_of(tokens: Sequence[Token]) -> Fraction | None:
    """The exact value of a calculation, if it has one."""
    return next(iter(_readings(tokens)), None)


def false_equations(text: str) -> Iterator[FalseEquation]:
    """Every equation between plain numbers that is false, in order.

    >>> [str(found) for found in false_equations("10 / 3 = 3.33, x + 2 = 9 and 6 * 7 = 48 eggs")]
    ['6 * 7 = 48 is false (it comes to 42)']
    """
    lines = text.splitlines()
    for line in lines:
        tokens = _equation_tokens(line)
        dashed = line.lstrip().startswith("- ")  # a bullet, or a minus
        for at in _equals_signs(tokens):
            left, right = _side(tokens, at, -1), _side(tokens, at, 1)
            found = _check(left, right)
            if found is None or (dashed and len(left) == at and not _check([_MINUS, *left], right)):
                continue
            last = line is lines[-1] and at + len(right) + 1 == len(tokens) and text[-1].isdigit()
            if not (last and decimal(found.actual).startswith(found.right.replace(",", ""))):  # cut off mid-number
                yield found


def _equation_tokens(line: str) -> list[Token]:
    """The tokens of a line that asserts an equation; none for any other line."""
    if "=" not in line or _DISOWNED.search(line):
        return []
    return tokenize(_BULLET.sub("", line))


def _equals_signs(tokens: Sequence[Token]) -> list[int]:
    return [at for at, token in enumerate(tokens) if token.kind == "equals"]


def _side(tokens: Sequence[Token], equals: int, step: int) -> list[Token]:
    """The calculation left (`step` is -1) or right (1) of an equals sign; empty if it may be part of a larger one."""
    inward, outward = ("open", "close") if step > 0 else ("close", "open")
    side: list[Token] = []
    depth, at = 0, equals + step
    while 0 <= at < len(tokens) and tokens[at].kind in _ARITHMETIC:
        if tokens[at].kind == inward:
            depth += 1
        elif tokens[at].kind == outward:
            depth -= 1
        if depth < 0:  # the whole equation is in brackets; braces are the limits of a sum, or the like
            return side[::step] if tokens[at].text in "()" else []
        if len(side) == MAX_TOKENS:
            return []
        side.append(tokens[at])
        at += step
    beyond = tokens[at] if 0 <= at < len(tokens) else None
    if step < 0 and len(side) == 1 and not (beyond and beyond.kind == "equals") and _is_heading(side[0], beyond):
        return []
    if beyond is None or not side:
        return side[::step]
    if beyond.kind == "opaque":
        return []
    if beyond.kind == "word":
        if step > 0 and side[-1].text == "(":  # a remark: "= 12 (too small)"
            return side[:-1]
        if step < 0 and (side[-1].kind == "operator" or beyond.text.lower() in ("of", "by")):
            return []  # "total - 3 + 4 =", "a third of 6 + 3 ="
    return side[::step]


def _is_heading(number: Token, before: Token | None) -> bool:
    """Whether a lone number is part of the name of what follows: "tax on 200 = 200 * 0.1", "5 days = 5 * 8"."""
    return bool(before and before.kind == "word") or any(unit != "dollar" for unit in number.units)


def _check(left: list[Token], right: list[Token]) -> FalseEquation | None:
    """The false equation that two sides make; None if they are equal under some reading, or cannot be checked."""
    both = left + right
    if not (_calculates(left) or _calculates(right)) or _converts(both) or _adds_percentage(both):
        return None
    lefts, rights = _readings(left), _readings(right)
    if not lefts or not rights:
        return None
    if _calculates(left) and _calculates(right):  # a running total: "3 + 4 = 7 * 2 = 14"
        rights += _readings(right[: 2 if right[0].text == "-" else 1])
    slack = _rounding(left, right)
    drift = Fraction(1, 50) if any(_looks_rounded(side) for side in (left, right)) else 0
    if any(a == b or abs(a - b) < max(slack, drift * abs(a)) for a in lefts for b in rights):
        return None
    if _calculates(left):
        return FalseEquation(_spell(left), _spell(right), lefts[0], rights[0])
    return FalseEquation(_spell(right), _spell(left), rights[0], lefts[0])


def _numbers(side: Sequence[Token]) -> list[Token]:
    return [token for token in side if token.kind == "number"]


def _calculates(side: Sequence[Token]) -> bool:
    """Whether a side has more than one number."""
    return len(_numbers(side)) > 1


def _converts(tokens: Sequence[Token]) -> bool:
    """Whether an equation converts between units, as "2 hours = 120 minutes" does."""
    units = {word.removesuffix("s") for token in tokens for unit in token.units for word in unit.split("/")}
    return any(len(units.intersection(row.split())) > 1 for row in _MEASURES)


def _adds_percentage(tokens: Sequence[Token]) -> bool:
    """Whether it is like "80 + 25% = 100", a percentage of something unstated."""
    added = any(sign.text in "+-" and term.percent for sign, term in pairwise(tokens))
    return added and not all(number.percent for number in _numbers(tokens))


def _rounding(left: Sequence[Token], right: Sequence[Token]) -> Fraction:
    """One unit in the last place of a stated result, which may be rounded either way."""
    for side in (right, left):
        if not _calculates(side):
            result = _numbers(side)[0]
            in_points = any(token.value == 100 for token in (*left, *right))  # "1 / 3 * 100 = 33%"
            return Fraction(1, 10**result.decimals * (100 if result.percent and not in_points else 1))
    return Fraction(0)


def _looks_rounded(side: Sequence[Token]) -> bool:
    """Whether a calculation starts from a figure such as 0.33 or 66.67."""
    return _calculates(side) and any(token.decimals > 1 and token.text[-1] not in "05" for token in _numbers(side))


def _readings(side: Sequence[Token]) -> list[Fraction]:
    """The values that a side can mean (20% is 0.2 or 20); none if it is not a calculation."""
    if not side or side[0].text == "+" or _is_ambiguous(side):  # a leading plus continues the line above
        return []
    scales = ("/100", "") if any(token.percent for token in side) else ("",)
    values = [evaluate(" ".join(_python(side, scale))) for scale in scales]
    return [value for value in values if isinstance(value, Fraction)]  # a root is not exact


def _python(side: Sequence[Token], percent: str) -> Iterator[str]:
    """A side in Python's syntax, piece by piece. `percent` is what follows the number of a percentage."""
    for before, token in pairwise([_MINUS, *side]):
        if _juxtaposed(before, token):
            yield "*"
        if token.kind == "number":
            yield f"({token.text.replace(',', '')}{percent if token.percent else ''})"
        else:
            yield _PYTHON.get(token.text, token.text)


def _juxtaposed(before: Token, token: Token) -> bool:
    """A product with no sign, as in "2(3 + 4)". A LaTeX fraction after a number is left out: it may be 2 and a half."""
    return token.text == "(" and before.kind in ("number", "close")


def _is_ambiguous(side: Sequence[Token]) -> bool:
    """Whether it is like "6 / 2(1 + 2)" or "6 ÷ 1/2", which people read in two ways."""
    dividing = [False]  # for each open bracket, whether its last operator divides
    for before, token in pairwise([_MINUS, *side]):
        if dividing[-1] and (token.text == "/" or _juxtaposed(before, token)):
            return True
        if token.kind == "open":
            dividing.append(False)
        elif token.kind == "close":
            dividing = dividing[:-1] or [False]
        elif token.kind == "operator":
            dividing[-1] = token.text in ("/", "÷")
    return False


def _spell(side: Sequence[Token]) -> str:
    """A side as a person would write it, for a message."""
    text = " ".join(f"{token.text}%" if token.percent else token.text for token in side).replace("of*", "of")
    text = re.sub(r"\{ ([\d.,]+) \}", r"\1", text).replace("{", "(").replace("}", ")")
    return re.sub(r"(^|\()- ", r"\1-", text.replace("( ", "(").replace(" )", ")"))


def decimal(value: Fraction) -> str:
    """A value, for a message."""
    if max(value.numerator.bit_length(), value.denominator.bit_length()) > 200:
        return "something else"
    return str(value) if value.denominator == 1 else f"{float(value):.10g}"
