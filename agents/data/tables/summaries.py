"""Finding the rows of totals and averages that people add under a table."""

import logging
import math
import re
from dataclasses import replace

from agents.data.tables.table import DataTable, Row

_SUMMARY = re.compile(
    r"\W*(?:(?:grand|sub|overall)[- ]?)?"
    r"(?:totals?|sum|summary|count|mean|average|avg\.?|median|overall|accuracy|summe|gesamt(?:summe|ergebnis)?"
    r"|mittelwert|durchschnitt|totale|total général|somme|moyenne|suma|promedio|totaal|razem|итого|всего"
    r"|合计|总计|合計|平均|Σ|∑)"
    r"(?: (?:score|accuracy|correct|questions|problems|rows))?(?: ?\([^()]{0,30}\))?[\s:*=]*",  # "Count." is a task
    re.IGNORECASE,
)
_MAYBE_SUMMARY = re.compile(r"(?:total|sum|average|mean|overall|number of)(?: [^\W\d]+){1,3}:?", re.IGNORECASE)
_LABEL = re.compile(r"[^\s?？+*/]{1,20}(?: [^\s?？+*/]{1,20}){0,3}")
_NUMBER = re.compile(r"-?[0-9]{1,30}(?:\.[0-9]+)?")

log = logging.getLogger(__name__)


def without_summaries(table: DataTable, text_column: str | None, id_column: str | None) -> DataTable:
    """Drop rows such as `Total`, with a notice. A row that only might be one is kept, also with a notice."""
    headings = [_heading(table, row, text_column, id_column) for row in table]
    summaries = {row.line for row, heading in zip(table, headings, strict=True) if _SUMMARY.fullmatch(heading)}

    last = table.rows[-1]
    number_columns = [column for column in table.columns if column != id_column]
    adds_up = _ends_with_label(headings) and any(_ends_with_sum_or_mean(table, column) for column in number_columns)
    named_like_summary = _MAYBE_SUMMARY.fullmatch(headings[-1])
    if adds_up and named_like_summary:
        summaries.add(last.line)
    elif (adds_up or named_like_summary) and last.line not in summaries:
        _warn_kept(table, last, headings[-1])

    others = tuple(row for row in table if row.line not in summaries)
    if not summaries or not others:
        return table
    # In a list of words to translate or define, `total` is a word like any other.
    texts = [row.text(text_column) for row in others]
    single_words = [text for text in texts if text.isalpha() and len(text) > 1]
    is_word_list = len(single_words) * 2 > len(others)
    for row, heading in zip(table, headings, strict=True):
        if row.line not in summaries:
            continue
        if is_word_list:
            _warn_kept(table, row, heading)
        else:
            log.warning("%s was skipped: %r is a summary.", table.where(row), heading)
    return table if is_word_list else replace(table, rows=others)


def _heading(table: DataTable, row: Row, text_column: str | None, id_column: str | None) -> str:
    """The cell in which a summary row would say `Total`."""
    text = row.text(text_column)
    # A number under a column of texts is a count of the problems.
    is_count = _NUMBER.fullmatch(text) and not _NUMBER.fullmatch(table.rows[0].text(text_column))
    if text and not is_count:
        return text
    return row.text(id_column) or row.text(table.columns[0])


def _ends_with_label(headings: list[str]) -> bool:
    """Whether the last heading has few words, asks nothing, and is not the next of a series such as q1, q2."""
    if len(headings) < 3 or not _LABEL.fullmatch(headings[-1]):
        return False
    return re.sub(r"\d+", "", headings[-2]) != re.sub(r"\d+", "", headings[-1])


def _ends_with_sum_or_mean(table: DataTable, column: str) -> bool:
    *above, last = (row.text(column) for row in table)
    if last in above or not all(_NUMBER.fullmatch(text) for text in (*above, last)):
        return False
    total = sum(float(text) for text in above)
    is_rounded_mean = abs(float(last) - total / len(above)) < 0.0051
    return math.isclose(float(last), total) or is_rounded_mean


def _warn_kept(table: DataTable, row: Row, heading: str) -> None:
    log.warning("%s was kept as a problem, though %r may be a summary.", table.where(row), heading)
