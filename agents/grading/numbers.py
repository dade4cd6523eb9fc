"""Numbers as people and models write them, read exactly."""

import re
from fractions import Fraction
from typing import NamedTuple

MAX_DIGITS = 1000  # a longer run of digits is a model stuck in a loop, and Python refuses to convert it
ROUNDED_DIGITS = 6  # significant digits, from which a decimal may stand for a value that has no exact one

NUMBER_WORDS = {
    word: value
    for value, word in enumerate(
        re.findall(
            r"\w+",
            "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
            "seventeen eighteen nineteen twenty",
        )
    )
}

# What a spreadsheet makes of 3/4.
SPREADSHEET_DATE = re.compile(
    r"\d{4}-\d\d-\d\d(?:[ T][0-9:.]+)?|\d\d?[-. ]+(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)|\d\d?/\d\d?/\d{4}"
)

_SEPARATOR = r"(?:,\\!\s?|\{,\}|\\,\s?|\\ |[,\u2009\u202f\u00a0])"
_UNSIGNED = rf"""
    (?: [1-9][0-9]{{0,2}} (?:{_SEPARATOR}[0-9]{{3}})+ (?![0-9]) (?:\.[0-9]+)?
      | [0-9]+ (?:\.[0-9]+)?
      | (?<![\w.]) \.[0-9]+
    ) (?:[eE][-+]?[0-9]{{1,3}}(?![0-9]))?
"""
# A minus after a term is a subtraction or a hyphen ("16-3", "x-2"), not a sign.
_SIGN = r"(?P<sign> (?<![\w)\]}%-]) [-−–] (?:\\?[$€£¥₹])? )?"
_LITERAL = re.compile(rf"{_SIGN} (?P<plain>{_UNSIGNED})", re.VERBOSE)
_LITERAL_OR_FRACTION = re.compile(
    rf"""{_SIGN}
    (?: (?: (?P<whole>[0-9]{{1,20}}) [ ]? )? \\[dtc]?frac [ ]?
            (?: \{{ [ ]? (?P<top>-?{_UNSIGNED}) [ ]? \}} | (?P<top_digit>[0-9]) ) [ ]?
            (?: \{{ [ ]? (?P<bottom>-?{_UNSIGNED}) [ ]? \}} | (?P<bottom_digit>[0-9]) )
      | (?P<mixed>[0-9]{{1,20}}) [ ] (?P<over>[0-9]{{1,20}}) / (?P<under>[0-9]{{1,20}}) (?!\.?[0-9])
      | (?P<plain>{_UNSIGNED}) (?: [ ]?/[ ]? (?P<divisor>{_UNSIGNED}) )?
    )""",
    re.VERBOSE,
)
FULL_WIDTH = str.maketrans("．，－％（）：＝＋／＄。ＡＢＣＤＥ", ".,-%():=+/$.ABCDE")
_DRESSING = re.compile(r"\\?[$€£¥₹%]|\*\*|\\[()\[\]]")


class Number(NamedTuple):
    """A number and its place: `text[start:end]` spells it."""

    value: Fraction
    start: int
    end: int


def ascii_digits(text: str) -> str:
    """`text` with the digits of every script as 0 to 9."""
    return re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), text)


def find_numbers(text: str, *, fractions: bool = False) -> list[Number]:
    r"""Every number in `text`, in order, with thousands separators, decimals, exponents and signs.

    `48/2` and `\frac{48}{2}` are two numbers each, as they are in a calculation, unless `fractions` is set.

    >>> [int(number.value) for number in find_numbers("16-3 eggs cost $1,250 at -4 degrees")]
    [16, 3, 1250, -4]
    """
    pattern = _LITERAL_OR_FRACTION if fractions else _LITERAL
    found = ((_value(match), match) for match in pattern.finditer(text))
    return [Number(value, *match.span()) for value, match in found if value is not None]


def parse_number(text: str) -> Fraction | None:
    r"""The value of a text that is one number and no more, such as `\$1,250.00`, `025`, `3/4` or `50%` (50)."""
    if len(text) > MAX_DIGITS:
        return None
    bare = _DRESSING.sub("", ascii_digits(text).translate(FULL_WIDTH)).strip().removesuffix(".").removeprefix("+")
    bare = re.sub(r"^([-−–])\s+", r"\1", bare.strip())
    if re.fullmatch(r"-?[1-9][0-9]{0,2}(?:[ '’][0-9]{3})+(?:\.[0-9]+)?", bare):  # in running text, two numbers
        bare = re.sub("[ '’]", "", bare)
    match = _LITERAL_OR_FRACTION.fullmatch(bare)
    return _value(match) if match else None


def same_number(first: Fraction, second: Fraction, first_spelling: str, second_spelling: str) -> str | None:
    """How two numbers agree: "number" if exactly, "rounded" if one is a long decimal for the other, else None.

    `0.333333` stands for 1/3, which no decimal can spell, and `0.30000000000000004` for 0.3. `0.33` does not.
    """
    if first == second:
        return "number"
    for value, other, spelling in ((first, second, first_spelling), (second, first, second_spelling)):
        if decimal := re.fullmatch(r"-?([0-9]*)\.([0-9]+)", spelling.strip()):
            digits, places = len((decimal[1] + decimal[2]).lstrip("0")), len(decimal[2])
            endless = 10 ** other.denominator.bit_length() % other.denominator != 0
            if endless and digits >= ROUNDED_DIGITS and abs(value - other) * 2 * 10**places <= 1:
                return "rounded"
            if digits >= 15 and places >= 10 and abs(value - other) * 10**14 <= abs(other):
                return "rounded"
    return None


def _value(match: re.Match[str]) -> Fraction | None:
    if len(match[0]) > MAX_DIGITS:
        return None
    parts = {name: _literal(text) for name, text in match.groupdict().items() if text and name != "sign"}
    top = next(parts[name] for name in ("plain", "top", "top_digit", "over") if name in parts)
    bottom = next((parts[name] for name in ("divisor", "bottom", "bottom_digit", "under") if name in parts), 1)
    if bottom == 0:
        return None
    value = parts.get("whole", 0) + parts.get("mixed", 0) + top / bottom
    return -value if match["sign"] else value


def _literal(text: str) -> Fraction:
    return Fraction(re.sub(_SEPARATOR, "", text))
