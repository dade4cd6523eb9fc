"""Scores as other tools and people write them."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from agents.tables import cell_text
from agents.tables.columns import listed
from agents.tables.table import shorten
from store import InputError

# With Inspect's letters, and the words that a spreadsheet in another language writes for TRUE and FALSE.
_RIGHT = "true t yes y correct right pass passed c ✓ ✔ wahr vrai verdadero verdadeiro vero waar"
_WRONG = "false f no n incorrect wrong fail failed i ✗ ✘ falsch faux falso onwaar"
_WORDS = dict.fromkeys(_RIGHT.split(), 1.0) | dict.fromkeys(_WRONG.split(), 0.0)
_FAILED_TESTS = re.compile(r"time(?:d )?out|failed:.*", re.DOTALL)  # as evalplus and human-eval write them
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none")  # as R, spreadsheets and pandas write an empty cell
_NUMBER = re.compile(r"(\+?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?)\s*(%?)")


def read_score(value: object, where: str, way_out: str) -> float | None:
    """A score from 0 to 1, or None for an empty value."""
    text = cell_text(value)
    if text.lower() in _MISSING:
        return None
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _FAILED_TESTS.fullmatch(text.lower()):
        return 0.0
    if number := _NUMBER.fullmatch(text.lower()):
        score = float(number[1].replace(",", ".")) / (100 if number[2] else 1)
        if score <= 1:
            return score
    raise InputError(f"{where}: {shorten(text)} is not true, false or a score from 0 to 1. {way_out}")


def choose(path: Path, what: str, found: Sequence[str], asked: str | None, flag: str) -> str | None:
    """The filter, metric or scorer that was asked for; else a file's first, with a notice if it has others."""
    if asked is not None and asked not in found:
        has = f"It has {listed(found)}" if found else f"It names none: leave out {flag}"
        raise InputError(f"{path} has no {what} {asked!r}. {has}.")
    if asked is None and len(found) > 1:
        logging.getLogger(__name__).warning(
            "%s has several %ss (%s): took %r. %s chooses another.", path, what, listed(found), found[0], flag
        )
    return asked or next(iter(found), None)
