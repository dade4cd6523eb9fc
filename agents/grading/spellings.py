"""An answer's numbers in one spelling, whichever script, separators and powers of ten they were written with."""

import re
import unicodedata
from decimal import Context, Decimal, localcontext
from fractions import Fraction

from agents.grading.languages import MINUS, SCALES
from agents.grading.numbers import ascii_digits

_RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺−", "0123456789-+-")
_GAP = r"(?:\s|\\[,;:! ]|~)*+"
_SCIENTIFIC = re.compile(
    rf"""(?<![\w.^]) (?P<figure>\d++(?:\.\d*+)?|\.\d++)
    (?: {_GAP} (?:\\times|\\cdot|[×x*·⋅]) {_GAP} 10
        \s?(?:\^|\*\*)\s? (?: [{{(]\s?(?P<braced>[-+−]?\s?\d{{1,3}})\s?[}})] | (?P<plain>[-+−]?\d{{1,3}}) )
      | (?: [eE] | [ ][eE][ ] ) (?: \{{(?P<set>[-+−]?\d{{1,3}})\}} | (?P<typed>[-+−]?\d{{1,3}}) )
    ) (?![\d^]|\.\d)""",
    re.VERBOSE,
)
_WHOLE = r"(?<![\d.,])(?:{})(?![\d/]|[.,]\d)"
_SPACED = re.compile(_WHOLE.format(r"[1-9]\d{0,2}(?:(?:[ '’~\u00a0\u2009\u202f]|\\[, ] ?)\d{3})+(?:[.,]\d+)?"))
_LAKHS = re.compile(_WHOLE.format(r"[1-9]\d?(?:,\d\d)+,\d{3}(?:\.\d+)?"))  # 1,25,000
_DECIMAL_COMMA = re.compile(_WHOLE.format(r"[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+|\.\d{3})|0,\d+|\d+,(?!\d{3}(?!\d))\d+"))
_EITHER_MARK = re.compile(_WHOLE.format(r"[1-9]\d{0,2}[.,]\d{3}"))  # 1,250 and 1.250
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
_SCALED = re.compile(
    rf"(?<![\d.,])(?:{_FIGURE}(?: ?(?:{_SCALE}))+ ?)+(?:(?<=[十百千万萬亿億])\d{{1,4}}(?![\d.]))?", re.IGNORECASE
)
_HAN_DIGITS = str.maketrans("零〇一二两兩三四五六七八九点", "0012223456789.")
_HAN_DIGIT = "零〇一二两兩三四五六七八九"
_HAN_WHOLE = f"[{_HAN_DIGIT}十百千][{_HAN_DIGIT}十百千万萬亿億]*+"
_HAN_NUMBER = re.compile(
    rf"-?(?!百分){_HAN_WHOLE}(?:点[{_HAN_DIGIT}]++[万萬亿億]?|分[之の]{_HAN_WHOLE})?(?=[^\d{_HAN_DIGIT}十]{{0,2}}$)"
)
_CLIPPED = re.compile(r"(?<=\d)([百千万萬亿])([1-9])(?![\d.十百千万萬])")  # Chinese 一万五 is 15,000
_JAPANESE = re.compile("[\u3040-\u30ff円]")  # in which it is 10,005
_WORDED_SIGN = re.compile(rf"^(\D*?)(?<!\b[a-z] ){MINUS} ?(?=[\d{_HAN_DIGIT}十])", re.IGNORECASE)
_SCALE_FIRST = re.compile(rf"\b(elfu|milioni) ({_FIGURE})\b")  # as Swahili has it
_SUFFIXES = {"k": "thousand", "m": "million", "b": "billion"}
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
    return re.sub(
        "[⁻⁺]?[⁰¹²³⁴-⁹]+",
        lambda power: ("^{{{}}}" if power[0][1:] else "^{}").format(power[0].translate(_RAISED)),
        text,
    )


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
    fixed, period = decimal["fixed"], re.sub(r"\D", "", decimal["period"])
    start = Fraction(f"0{decimal['whole']}.{fixed}0")
    value = start + Fraction(int(period), (10 ** len(period) - 1) * 10 ** len(fixed))
    return rf"\frac{{{value.numerator}}}{{{value.denominator}}}"


def _vulgar(match: re.Match[str]) -> str:
    return f"{match[1]} {unicodedata.normalize('NFKC', match[2]).replace('⁄', '/')}"


def _pointed(number: re.Match[str]) -> str:
    return number[0].replace(".", "").replace(",", ".")


def _e_notation(match: re.Match[str]) -> str:
    exponent = next(filter(None, match.groups()[1:]))
    return f"{match['figure'].removesuffix('.')}e{exponent.translate(_RAISED).replace(' ', '')}"


def _unclipped(match: re.Match[str]) -> str:
    return match[0] + {"百": "十", "千": "百", "亿": "千万"}.get(match[1], "千")


def _suffix_in_words(match: re.Match[str]) -> str:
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
