"""Numbers as people and models write them, in any script and with any separators, read exactly."""

import re
import unicodedata
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from typing import NamedTuple

from agents.grading.languages import MINUS, SCALES

MAX_DIGITS = 1000  # a longer run of digits is a model stuck in a loop, and Python refuses to convert it
ROUNDED_DIGITS = 6  # significant digits, from which a decimal may stand for a value that has no exact one

_ZERO_TO_TWENTY = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen twenty"
)
NUMBER_WORDS = {word: value for value, word in enumerate(_ZERO_TO_TWENTY.split())}

# What a spreadsheet makes of 3/4.
SPREADSHEET_DATE = re.compile(
    r"\d{4}-\d\d-\d\d(?:[ T][0-9:.]+)?|\d\d?[-. ]+(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)|\d\d?/\d\d?/\d{4}"
)

# What may stand between thousands: "1,250", "1{,}250", "1\,250".
_SEPARATOR = r"(?:,\\!\s?|\{,\}|\\,\s?|\\ |[,\u2009\u202f\u00a0])"
# "1,250.5", "12", ".5" and "2e3".
_UNSIGNED = rf"""
    (?: [1-9][0-9]{{0,2}} (?:{_SEPARATOR}[0-9]{{3}})+ (?![0-9]) (?:\.[0-9]+)?
      | [0-9]+ (?:\.[0-9]+)?
      | (?<![\w.]) \.[0-9]+
    ) (?:[eE][-+]?[0-9]{{1,3}}(?![0-9]))?
"""
# A minus after a term is a subtraction or a hyphen ("16-3", "x-2"), not a sign.
_SIGN = r"(?P<sign> (?<![\w)\]}%-]) [-−–] (?:\\?[$€£¥₹])? )?"
_LITERAL = re.compile(rf"{_SIGN} (?P<plain>{_UNSIGNED})", re.VERBOSE)
# The same, and also "\frac{3}{4}", "\frac34", "1 1/2" and "3/4".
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
# What may surround a number without changing it: currency, "%", bold type and math delimiters.
_MARKUP = re.compile(r"\\?[$€£¥₹%]|\*\*|\\[()\[\]]")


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


def values_in(text: str) -> set[Fraction]:
    """The values of the numbers in `text`, with `3/4` read as one number."""
    return {number.value for number in find_numbers(text, fractions=True)}


def parse_number(text: str) -> Fraction | None:
    r"""The value of a text that is one number and no more, such as `\$1,250.00`, `025`, `3/4` or `50%` (50)."""
    if len(text) > MAX_DIGITS:
        return None
    bare = _MARKUP.sub("", ascii_digits(text).translate(FULL_WIDTH)).strip().removesuffix(".").removeprefix("+")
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
            endless = 10 ** other.denominator.bit_length() % other.denominator != 0  # as a decimal
            if endless and digits >= ROUNDED_DIGITS and abs(value - other) * 2 * 10**places <= 1:
                return "rounded"
            if digits >= 15 and places >= 10 and abs(value - other) * 10**14 <= abs(other):
                return "rounded"
    return None


def _value(match: re.Match[str]) -> Fraction | None:
    """The value of a matched number. None if it is too long to read, or divides by zero."""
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


# The functions above read plain English spellings. Those below turn other spellings into such ones.

_RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺−", "0123456789-+-")
# Any space, LaTeX's included.
_GAP = r"(?:\s|\\[,;:! ]|~)*+"
# "2.5 \times 10^{-3}", "2.5 x 10**3" and "2.5E3".
_SCIENTIFIC = re.compile(
    rf"""(?<![\w.^]) (?P<figure>\d++(?:\.\d*+)?|\.\d++)
    (?: {_GAP} (?:\\times|\\cdot|[×x*·⋅]) {_GAP} 10
        \s?(?:\^|\*\*)\s? (?: [{{(]\s?(?P<braced>[-+−]?\s?\d{{1,3}})\s?[}})] | (?P<plain>[-+−]?\d{{1,3}}) )
      | (?: [eE] | [ ][eE][ ] ) (?: \{{(?P<set>[-+−]?\d{{1,3}})\}} | (?P<typed>[-+−]?\d{{1,3}}) )
    ) (?![\d^]|\.\d)""",
    re.VERBOSE,
)
# A template that keeps a pattern from matching part of a longer number.
_WHOLE = r"(?<![\d.,])(?:{})(?![\d/]|[.,]\d)"
# Thousands that are set apart by a space or an apostrophe: "2 400", "2'400".
_SPACED = re.compile(_WHOLE.format(r"[1-9]\d{0,2}(?:(?:[ '’~\u00a0\u2009\u202f]|\\[, ] ?)\d{3})+(?:[.,]\d+)?"))
_LAKHS = re.compile(_WHOLE.format(r"[1-9]\d?(?:,\d\d)+,\d{3}(?:\.\d+)?"))  # 1,25,000
# Numbers that can only be read the continental way: "3,5", "1.250,5", "1.250.000".
_DECIMAL_COMMA = re.compile(_WHOLE.format(r"[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+|\.\d{3})|0,\d+|\d+,(?!\d{3}(?!\d))\d+"))
_EITHER_MARK = re.compile(_WHOLE.format(r"[1-9]\d{0,2}[.,]\d{3}"))  # 1,250 and 1.250
# Signs that a problem writes numbers that way: "2,5 km", "1.500 Euro".
_WRITES_COMMAS = re.compile(r"(?<![\d,(\[{])\d++,\d\d? (?:[^\W\d]{2}|[€%m])|(?<![\d.])[1-9]\d{0,2}\.\d00 [^\W\d]")
# "How many" and its like, in the languages that write decimal commas.
_ASKS_WITH_COMMAS = re.compile(
    r"\b(?:wie|wieviele?|welche[mnrs]?|cuánt[oa]s?|cuál|combien|quel(?:le)?s?|сколько)\b", re.I
)

# The ways to write which decimals repeat. Each follows the digits that do not.
_REPEATING = [
    re.compile(rf"(?<![\d.])(?P<whole>\d{{0,30}})\.(?P<fixed>\d{{0,30}}?){period}")
    for period in (
        r" ?\\(?:overline|bar) ?(?P<period>\{ ?\d{1,30} ?\}|\d)",
        r"(?P<period>\\dot ?\{?\d\}?(?:\d{0,30}\\dot ?\{?\d\}?)?)",
        r"(?P<period>(?:\d[\u0304\u0305]){1,30}|\d\u0307(?:\d{0,30}\u0307)?)",
        r"(?<=[\d.])\((?P<period>\d{1,30})\)",
        r"(?P<period>\d{1,12}?)(?P=period){1,30} ?(?:\.{2,}|…|\\[lc]?dots|\(?(?:repeating|recurring)\)?)",
        r"(?P<period>\d{1,12}) \(?(?:repeating|recurring)\)?",
    )
]

_SCALE = "|".join(SCALES.values())
_FIGURE = r"(?:\d{1,3}(?:,\d{3})+|\d{1,30})(?:\.\d{1,30})?"
# Figures with words that multiply them: "1.5 million", "3千500万".
_SCALED = re.compile(
    rf"(?<![\d.,])(?:{_FIGURE}(?: ?(?:{_SCALE}))+ ?)+(?:(?<=[十百千万萬亿億])\d{{1,4}}(?![\d.]))?", re.IGNORECASE
)
_HAN_DIGITS = str.maketrans("零〇一二两兩三四五六七八九点", "0012223456789.")
_HAN_DIGIT = "零〇一二两兩三四五六七八九"
_HAN_WHOLE = f"[{_HAN_DIGIT}十百千][{_HAN_DIGIT}十百千万萬亿億]*+"
# A number in Chinese characters: "三百五十", "三分之一".
_HAN_NUMBER = re.compile(
    rf"-?(?!百分){_HAN_WHOLE}(?:点[{_HAN_DIGIT}]++[万萬亿億]?|分[之の]{_HAN_WHOLE})?(?=[^\d{_HAN_DIGIT}十]{{0,2}}$)"
)
_CLIPPED = re.compile(r"(?<=\d)([百千万萬亿])([1-9])(?![\d.十百千万萬])")  # Chinese 一万五 is 15,000
_JAPANESE = re.compile("[\u3040-\u30ff円]")  # in which it is 10,005
# A sign in words: "negative 5".
_WORDED_SIGN = re.compile(rf"^(\D*?)(?<!\b[a-z] ){MINUS} ?(?=[\d{_HAN_DIGIT}十])", re.IGNORECASE)
_SCALE_FIRST = re.compile(rf"\b(elfu|milioni) ({_FIGURE})\b")  # as Swahili has it
_SUFFIXES = {"k": "thousand", "m": "million", "b": "billion"}
# "$3M", "$2B" and "18k".
_SUFFIXED = re.compile(rf"([$€£]{_FIGURE}) ?([kKM]|B)\b|(?<=\d)(?: ?(k)|(K))\b(?! ?[/^])")


def respell(text: str) -> str:
    r"""`text` with ASCII digits, decimal points and e-notation. `1,250` and `1.250` stay as they are.

    >>> respell(r"১৭, 3{,}50, 1.250,5, 2 400, 3½, 2.5 \times 10^{-3}")
    '17, 3.50, 1250.5, 2400, 3 1/2, 2.5e-3'
    """
    text = without_repeating(ascii_digits(text).replace("{,}", ","))
    text = re.sub(r"(\d?) ?([¼-¾⅐-⅞])", _vulgar, text)
    text = _SPACED.sub(lambda number: re.sub(r"[^\d.,]|\\,", "", number[0].replace(r"\,", "")).replace(",", "."), text)
    text = _LAKHS.sub(lambda number: number[0].replace(",", ""), text)
    text = _DECIMAL_COMMA.sub(_pointed, text)
    return _SCIENTIFIC.sub(_e_notation, with_carets(text))


def without_repeating(text: str) -> str:
    r"""`text` with each repeating decimal as a fraction: `0.1\overline{6}`, `0.1(6)` and `0.1666...` are 1/6."""
    for pattern in _REPEATING:
        text = pattern.sub(_as_fraction, text)
    return text


def with_carets(text: str) -> str:
    """`text` with raised digits as LaTeX writes them: `x²` as `x^2`, and `10⁻⁵` as `10^{-5}`."""

    def lowered(raised: re.Match[str]) -> str:
        power = raised[0].translate(_RAISED)
        return f"^{power}" if len(power) == 1 else f"^{{{power}}}"

    return re.sub("[⁻⁺]?[⁰¹²³⁴-⁹]+", lowered, text)


def readings(text: str, problem: str) -> list[str]:
    """What a respelt answer may mean, the usual reading first: `18k` is 18000, and `7万` is 70000.

    The problem can allow another: the figure alone where it speaks of that scale ("in millions"), and 1250 for `1.250`
    where it writes decimal commas itself, or is in a language that does.
    """
    spelt = _SCALE_FIRST.sub(r"\2 \1", _SUFFIXED.sub(_suffix_in_words, _WORDED_SIGN.sub(r"\1-", text)))
    spelt = re.sub(r"(?<=\d) and (?:a half\b|(?=\d/\d))", lambda part: " 1/2" if "half" in part[0] else " ", spelt)
    if han := _HAN_NUMBER.match(spelt):
        figures = re.sub(
            "(?<![0-9十百千])(?=[十百千])|(?<=[百千])(?=十)|(?<=千)(?=百)", "1", han[0].translate(_HAN_DIGITS)
        )
        spelt = figures + spelt[han.end() :]
    whole = spelt if _JAPANESE.search(text + problem) else _CLIPPED.sub(_unclipped, spelt)
    found = [re.sub(r"(\d+) ?分[之の](\d+)", r"\2/\1", _SCALED.sub(_multiplied, whole))]
    used = [words for words in SCALES.values() if re.search(rf"\d ?(?:{words})", spelt, re.IGNORECASE)]
    spoken = re.sub(r"\b(thousand|hundred)s\b", r"\1", _SUFFIXED.sub(_suffix_in_words, problem))
    named = len(used) == 1 and re.search(rf"(?<![a-z])(?:{used[0]})", spoken, re.IGNORECASE)
    if named or (spelt != text and re.search(r"(?i:kelvin|temperature)|\bK\b", problem)):
        found.append(spelt)
    if _EITHER_MARK.search(text) and (_WRITES_COMMAS.search(problem) or _ASKS_WITH_COMMAS.search(problem)):
        found.append(_EITHER_MARK.sub(_pointed, text))
    return found


def _as_fraction(decimal: re.Match[str]) -> str:
    """A repeating decimal as a LaTeX fraction."""
    fixed, period = decimal["fixed"], re.sub(r"\D", "", decimal["period"])
    start = Fraction(f"0{decimal['whole']}.{fixed}0")
    value = start + Fraction(int(period), (10 ** len(period) - 1) * 10 ** len(fixed))
    return rf"\frac{{{value.numerator}}}{{{value.denominator}}}"


def _vulgar(match: re.Match[str]) -> str:
    """`3½` as `3 1/2`."""
    return f"{match[1]} {unicodedata.normalize('NFKC', match[2]).replace('⁄', '/')}"


def _pointed(number: re.Match[str]) -> str:
    """`1.250,5` as `1250.5`."""
    return number[0].replace(".", "").replace(",", ".")


def _e_notation(match: re.Match[str]) -> str:
    exponent = next(filter(None, match.groups()[1:]))
    return f"{match['figure'].removesuffix('.')}e{exponent.translate(_RAISED).replace(' ', '')}"


def _unclipped(match: re.Match[str]) -> str:
    """Add the scale that speech leaves off the last digit: `1万5` becomes `1万5千`."""
    return match[0] + {"百": "十", "千": "百", "亿": "千万"}.get(match[1], "千")


def _suffix_in_words(match: re.Match[str]) -> str:
    """`18k` as `18 thousand`."""
    return f"{match[1] or ''} {_SUFFIXES[(match[2] or match[3] or match[4]).lower()]}"


def _multiplied(match: re.Match[str]) -> str:
    """A scale also multiplies the smaller parts before it: `3千500万` is 3,500 myriads."""
    parts: list[tuple[Decimal, int]] = []
    with localcontext(Context(prec=100)):
        for figure, word in re.findall(rf"({_FIGURE})? ?({_SCALE}|$)", match[0], re.IGNORECASE):
            scale = next((scale for scale, words in SCALES.items() if re.fullmatch(words, word, re.IGNORECASE)), 1)
            value = Decimal(figure.replace(",", "") or 0)
            while parts and parts[-1][1] < scale:
                value += parts.pop()[0]
            parts.append((value * scale, scale))
        return f"{sum((value for value, _ in parts), Decimal()).normalize():f} "
