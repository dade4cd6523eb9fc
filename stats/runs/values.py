"""Whether two stored golds or answers are one value. The statistics run no grader, so this reads only spellings."""

import re
from fractions import Fraction

_NUMBER = re.compile(r"[-+]?([0-9]{1,200}(\.[0-9]{0,200})?|\.[0-9]{1,200})(e[-+]?[0-9]{1,3})?|-?[0-9]+/0*[1-9][0-9]*")
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?")


def same_value(text: str, other: str) -> bool:
    return text == other or value_of(text) == value_of(other)


def value_of(text: str) -> Fraction | str:
    r"""A gold or an answer without its spelling, so that "1,250" equals "1250.0" and "\dfrac{1}{2}" equals "0.5"."""
    bare = re.sub(r"\s|\\?\$|\\[!,]|\\left|\\right", "", text).replace("{,}", ",")
    bare = re.sub(r"\\[dt]frac", r"\\frac", bare)
    number = re.sub(r"\\frac\{([0-9]+)\}\{([0-9]+)\}", r"\1/\2", bare) if bare.lstrip("-").startswith("\\") else bare
    number = number.replace(",", "") if _THOUSANDS.fullmatch(number) else number
    return Fraction(number) if len(number) < 1000 and _NUMBER.fullmatch(number) else bare
