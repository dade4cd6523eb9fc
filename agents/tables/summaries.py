"""Lines of totals, which people put under and between the rows of a sheet."""

import logging
import math
import re
from dataclasses import replace

from agents.tables.table import Row, Table, cell_text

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
_KEPT = "was kept as a problem, though %r may be a summary"

_log = logging.getLogger(__name__)


def without_summaries(table: Table, problem: str | None, label: str | None) -> Table:
    """The table less rows such as `Total`, with a notice. `problem` and `label` are its columns of texts and ids."""

    def cell(row: Row, column: str | None) -> str:
        return cell_text(row.values.get(column or ""))

    def heading(row: Row) -> str:
        text = cell(row, problem)
        counted = _NUMBER.fullmatch(text) and not _NUMBER.fullmatch(cell(table.rows[0], problem))  # the problems
        return text if text and not counted else cell(row, label) or cell(row, table.columns[0])

    def adds_up(column: str) -> bool:
        *above, total = (cell(row, column) for row in table)
        if total in above or not all(_NUMBER.fullmatch(text) for text in (*above, total)):
            return False
        whole = sum(map(float, above))
        return math.isclose(float(total), whole) or abs(float(total) - whole / len(above)) < 0.0051

    last = table.rows[-1]
    # A label has few words, asks nothing, and is not the next of a series such as q1, q2.
    shapes = [re.sub(r"\d+", "", heading(row)) for row in table.rows[-3:]]
    labelled = len(shapes) == 3 and _LABEL.fullmatch(heading(last)) and shapes[1] != shapes[2]
    summed = labelled and any(adds_up(column) for column in table.columns if column != label)
    worded = _MAYBE_SUMMARY.fullmatch(heading(last))
    found = {row.line for row in table if _SUMMARY.fullmatch(heading(row))}
    if summed and worded:
        found.add(last.line)
    elif (summed or worded) and last.line not in found:
        _log.warning(f"%s {_KEPT}.", table.where(last), heading(last))
    rest = tuple(row for row in table if row.line not in found)
    if not found or not rest:
        return table
    # In a list of words to translate or define, `total` is a word like any other.
    words = sum(cell(row, problem).isalpha() and len(cell(row, problem)) > 1 for row in rest) * 2 > len(rest)
    outcome = _KEPT if words else "was skipped: %r is a summary"
    for row in table:
        if row.line in found:
            _log.warning(f"%s {outcome}.", table.where(row), heading(row))
    return table if words else replace(table, rows=rest)
