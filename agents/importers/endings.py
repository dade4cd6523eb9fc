"""How each text in a table of results ended: by itself, at the token limit, or because the service stopped it."""

import re
from typing import Literal

from agents.importers.scores import read_score
from agents.tables import Row, Table, cell_text, find_column
from agents.tables.columns import plain_name
from agents.tables.table import cell_list

Ending = Literal["end", "length", "failed"]

# vLLM writes the first two side by side, and then `stop_reason` holds the token or the string that it stopped at.
_REASON_NAMES = (("finish_reason", "finish_reasons"), "stop_reason", "done_reason")
# The words of providers, and those that people's own scripts use, as `plain_name` spells them.
_ENDED = re.compile(r"stop(?:ped|sequence|string|token)?|end(?:ed|turn)?|eos(?:token)?|completed?|finished|done")
_CUT = re.compile(r"(?:model|max)?length|max(?:output|new)?tokens|limit|truncated|modelcontextwindowexceeded")
_UNSAID = ("none", "null", "nan", "na", "unknown")


def ending_column(table: Table) -> str | None:
    """The column of finish reasons, else one that says of each text whether it is `truncated`."""
    return find_column(table, (*_REASON_NAMES, ("truncated", "is_truncated")))


def read_ending(table: Table, row: Row, column: str | None) -> Ending | None:
    """None where the row does not say. As in `eval`, a reason that is not known to be good is a failure."""
    cell = row.values.get(column or "")
    cell = next(iter(cell_list(cell) or ()), cell)
    if "truncated" in plain_name(column or ""):
        cut = read_score(cell, table.where(row), f"Correct it, or rename the column {column!r}.")
        return None if cut is None else "length" if cut else "end"
    reason = plain_name(cell_text(cell)).removeprefix("finishreason")  # as a client prints it: FinishReason.STOP
    if (
        reason in _UNSAID or not reason[:1].isalpha() or cell_text(cell).startswith("<")
    ):  # a token's id, or a stop string
        return None
    return "end" if _ENDED.fullmatch(reason) else "length" if _CUT.fullmatch(reason) else "failed"
