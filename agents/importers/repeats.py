"""Tables of results with several samples of each problem. Each sample is numbered, and becomes a seed."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from agents.data.own_files import holds_part_of_problem
from agents.data.tables import DataTable, Row
from agents.data.tables.table import cell_list, plain_name
from store import InputError

SAMPLE = "sample number"  # the column that is added here

_COUNTS_SAMPLES = re.compile(
    r"(?:sample|completion|generation|repeat|rollout|trial|attempt|rep)(?:id|idx|index|no|num|number)?"
)
# What a run yields. In a small file, each problem may have the same values of these by chance.
_OUTCOME = re.compile(r"result|status|error|reason|answer|pred|extract|token|time|latency|cost|score|reward|failtests")


log = logging.getLogger(__name__)


def with_row_per_sample(table: DataTable, found: Mapping[str, str | None]) -> DataTable:
    """If rows hold lists of completions or verdicts, make a row for each, with its position under `SAMPLE`."""
    columns = [column for part in ("completion", "correct", "plan", "seed", "ending") if (column := found[part])]
    if not columns:
        return table
    leading = columns[0]  # the column that says how many samples a row has
    spelled_out = [column for column in columns if _spells_out_lists(table, column, found["gold"])]

    def samples_in(row: Row, column: str) -> list[Any]:
        """The samples in a cell. There are none if it is not a flat list."""
        cell = row.get(column)
        if column in spelled_out and not isinstance(cell, list):
            cell = cell_list(cell) or []
            if column == found["completion"] and not all(isinstance(item, str) for item in cell):
                return []  # a completion such as "[1, 2]" is one answer
        if not isinstance(cell, list) or any(isinstance(item, list | dict) for item in cell):
            return []
        return cell

    most = max(len(samples_in(row, leading)) for row in table)
    if most < 2:
        return table
    rows = []
    for row in table:
        lists = {column: samples for column in columns if (samples := samples_in(row, column))}
        lists.setdefault(leading, [row.get(leading) or None])
        count = len(lists[leading])
        if uneven := [column for column, samples in lists.items() if len(samples) != count]:
            raise InputError(
                f"{table.where(row)} has {count} sample(s) in {leading!r} and {len(lists[uneven[0]])} in "
                f"{uneven[0]!r}. Give each sample one of both."
            )
        shared = dict(row.values)
        if found["correct"] and count > 1:
            shared[found["correct"]] = None  # one verdict for several samples is that of their vote, or of the best
        for position in range(count):
            own = {column: samples[position] for column, samples in lists.items()}
            seed = own.get(found["seed"] or "", position)
            rows.append(Row(row.line, {**shared, **own, SAMPLE: seed}))
    log.warning("%s has %d samples a row in %r. Each becomes a run with a seed of its own.", table.path, most, leading)
    return replace(table, columns=(*table.columns, SAMPLE), rows=tuple(rows))


def _spells_out_lists(table: DataTable, column: str, gold_column: str | None) -> bool:
    """Whether every cell is a list of samples written as text, as in a CSV file."""
    if table.rows[0].text(gold_column).startswith(("[", "(")):  # the answers themselves are lists
        return False
    return all(cell_list(row.get(column)) for row in table if row.get(column) is not None)


def with_repeats_numbered(table: DataTable, found: Mapping[str, str | None]) -> DataTable:
    """If every problem has several rows, give each row its position among them under `SAMPLE`.

    A table in which only some problems repeat, or whose repeats are mere copies, is left as it is.
    """
    if found["seed"] or SAMPLE in table.columns:
        return table
    naming = [name for name in table.columns if name in (found["id"], found["problem"]) or holds_part_of_problem(name)]
    by_problem: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    for row in table:
        by_problem[tuple(row.text(name) for name in naming)].append(row)
    groups = list(by_problem.values())
    copies = all(row.values == rows[0].values for rows in groups for row in rows)
    if copies or min(map(len, groups)) < 2 or (len(groups) == 1 and not found["completion"]):
        return table
    if condition := _condition_column(table, groups, found):
        raise InputError(
            f"{table.path} has several rows for each problem, which {condition!r} tells apart. If they are runs of "
            "different conditions, save each in a file of its own. If they are samples of one, number them in a column "
            "and give --seed-column."
        )
    log.warning("%s has several rows for each problem. Each position becomes a run with a seed of its own.", table.path)
    rows = (Row(row.line, {**row.values, SAMPLE: at}) for rows in groups for at, row in enumerate(rows))
    return replace(table, columns=(*table.columns, SAMPLE), rows=tuple(rows))


def _condition_column(table: DataTable, groups: Sequence[Sequence[Row]], found: Mapping[str, str | None]) -> str | None:
    """A column such as `model`, in which most problems have the same few values. Its rows must not be pooled."""
    if all(_has_rows_with_and_without(rows, found["plan"]) for rows in groups):
        return found["plan"]
    for column in table.columns:
        name = plain_name(column)
        outcome = _OUTCOME.search(name) and not name.startswith("max")
        if column in found.values() or _COUNTS_SAMPLES.fullmatch(name) or outcome:
            continue
        patterns = Counter(tuple(sorted(row.text(column) for row in rows)) for rows in groups)
        usual, count = patterns.most_common(1)[0]
        if len(set(usual)) > 1 and count * 2 > len(groups):
            return column
    return None


def _has_rows_with_and_without(rows: Sequence[Row], column: str | None) -> bool:
    texts = [row.text(column) for row in rows]
    return any(texts) and not all(texts)
