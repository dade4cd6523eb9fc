"""Lines of totals, which people put under and between the rows of a sheet."""

import logging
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
_KEPT = "was kept as a problem, though %r may be a summary"

_log = logging.getLogger(__name__)


def without_summaries(table: Table, problem: str | None, label: str | None) -> Table:
    """The table less rows such as `Total`, with a notice. `problem` and `label` are its columns of texts and ids."""

    def cell(row: Row, column: str | None) -> str:
        return cell_text(row.values.get(column or ""))

    def heading(row: Row) -> str:
        return cell(row, problem) or cell(row, label) or cell(row, table.columns[0])

    if _MAYBE_SUMMARY.fullmatch(heading(last := table.rows[-1])) and not _SUMMARY.fullmatch(heading(last)):
        _log.warning(f"%s {_KEPT}.", table.where(last), heading(last))
    found = {row.line for row in table if _SUMMARY.fullmatch(heading(row))}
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
