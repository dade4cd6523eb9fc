"""How a spreadsheet shows a number or a time under a cell's format, such as `0.0%` or `h:mm`."""

import datetime
import re
from decimal import ROUND_HALF_UP, Decimal, localcontext
from fractions import Fraction

_DECORATION = re.compile(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]', re.IGNORECASE)  # text, padding, colours, locales
_TIME_PART = re.compile(r"am/pm|\[?(?:h+|m+|s+)\]?|\.0+")


def _pattern(number_format: str) -> str:
    """The part of a format that lays out a positive value's digits."""
    return _DECORATION.sub("", number_format).split(";")[0].lower().strip()


def shown_number(value: float, number_format: str) -> tuple[float | str, bool]:
    """The number as shown, less currency signs and padding, and whether that differs from what is stored."""
    pattern = _pattern(number_format)
    if isinstance(value, int) and re.fullmatch("00+", pattern):
        return str(value).zfill(len(pattern)), False
    stored = value if isinstance(value, int) else float(f"{value:.15g}")  # a spreadsheet has 15 digits
    exact = Decimal(str(stored)) * (100 if "%" in pattern else 1)
    if fraction := re.search(r"[?#0] ?/ ?([?#]+|[1-9][0-9]*)", pattern):
        denominator = fraction[1]
        if denominator.isdigit():  # as in `?/8`
            ratio = Fraction(round(exact * int(denominator)), int(denominator))
        else:  # `?/??` allows two digits
            ratio = Fraction(exact).limit_denominator(10 ** len(denominator) - 1)
        return (stored, False) if ratio == exact else (str(ratio), True)
    shown = exact
    if digits := re.search(r"(?=\.?[0#?])(?:[0#?,]*[0#?])?(?:\.([0#?]*))?(,*)(e[-+])?", pattern):
        decimals, commas, scientific = digits.groups(default="")
        scaled = exact.scaleb(-3 * len(commas))  # each comma after the digits stands for a thousand
        exponent = scaled.adjusted() if scientific else 0
        last_place = Decimal(1).scaleb(exponent - len(decimals))
        with localcontext(prec=700):  # enough for any float
            shown = scaled.quantize(last_place, ROUND_HALF_UP)
    if "%" in pattern:
        return f"{shown.normalize():f}%", shown != exact
    return (stored, False) if shown == exact else (float(shown), True)


def shown_time(value: datetime.date | datetime.time | datetime.timedelta, number_format: str) -> str:
    """A time or a duration in its cell's layout, such as `3:30`. A date is written year first."""
    pattern = _pattern(number_format)
    if isinstance(value, datetime.date) or re.search("[dy]", pattern):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, datetime.time):
        seconds = value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6
    else:
        seconds = value.total_seconds()

    def shown(part: str) -> str:
        if part == "am/pm":
            return " AM" if seconds % 86400 < 43200 else " PM"
        if part.startswith("."):
            return f"{seconds % 1:.{len(part) - 1}f}"[1:]
        letters = part.strip("[]")
        length, cycle = {"h": (3600, 24), "m": (60, 60), "s": (1, 60)}[letters[0]]
        count = int(seconds // length)
        if not part.startswith("["):  # `[h]` counts on past 24
            count %= cycle
        if letters[0] == "h" and "am/pm" in pattern:
            count = count % 12 or 12
        return str(count).zfill(len(letters))

    parts = [shown(part) for part in _TIME_PART.findall(pattern)]
    return "".join(f":{part}" if part.isdigit() else part for part in parts).removeprefix(":") or str(value)
