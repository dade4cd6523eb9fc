"""How each text in a table of results ended: by itself, at the token limit, or because the service stopped it."""

import re
from typing import Literal

from agents.tables import Row, Table, cell_text, find_column
from agents.tables.columns import plain_name
from agents.tables.table import cell_list

Ending = Literal["end", "length", "failed"]

# vLLM writes the first two side by side, and then `stop_reason` holds the token or the string that it stopped at.
_REASON_NAMES = (("finish_reason", "finish_reasons"), "stop_reason", "done_reason")
# The words of providers, and those that people's own scripts use.
_ENDED = re.compile(r"stop(?:ped|_sequence|_string|_token)?|end(?:ed|_turn)?|eos(?:_token)?|completed?|finished|done")
_CUT = re.compile(r"(?:model_|max_)?length|max_(?:output_|new_)?tokens|limit|truncated|model_context_window_exceeded")
_TRUNCATED: dict[str, Ending] = {
    "true": "length",
    "yes": "length",
    "1": "length",
    "false": "end",
    "no": "end",
    "0": "end",
}
_UNSAID = ("none", "null", "nan", "na", "unknown")
_WORD = re.compile(r"(?:\w+\.)?([a-z][a-z_ -]+)")  # also as a client prints it: FinishReason.MAX_TOKENS


def ending_column(table: Table) -> str | None:
    """The column of finish reasons, else one that says of each text whether it is `truncated`."""
    return find_column(table, (*_REASON_NAMES, ("truncated", "is_truncated")))


def read_ending(row: Row, column: str | None) -> Ending | None:
    """None where the row does not say. As in `eval`, a reason that is not known to be good is a failure."""
    cell = row.values.get(column or "")
    said = cell_text(next(iter(cell_list(cell) or ()), cell)).lower()
    if "truncated" in plain_name(column or ""):
        return _TRUNCATED.get(said)
    word = _WORD.fullmatch(said)
    if word is None or said in _UNSAID:
        return None
    reason = re.sub("[ -]", "_", word[1])
    return "end" if _ENDED.fullmatch(reason) else "length" if _CUT.fullmatch(reason) else "failed"
