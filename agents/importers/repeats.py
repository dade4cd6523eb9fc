"""Tables with a row for each sample of a problem, and no column of seeds, as human-eval and evalplus write them."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from agents.benchmarks.unshown import holds_a_part
from agents.importers.result_rows import SAMPLE
from agents.tables import Row, Table, cell_text
from agents.tables.columns import plain_name
from store import InputError

_COUNTS_SAMPLES = re.compile(
    r"(?:sample|completion|generation|repeat|rollout|trial|attempt|rep)(?:id|idx|index|no|num|number)?"
)
# What a run yields. In a small file, each problem may have the same values of these by chance.
_OUTCOME = re.compile(r"result|status|error|reason|answer|pred|extract|token|time|latency|cost|score|reward|failtests")

_log = logging.getLogger(__name__)


def with_repeats_numbered(table: Table, found: Mapping[str, str | None]) -> Table:
    """Where every problem has several rows, each row with its position among them under `SAMPLE`.

    A table in which only some problems repeat, or whose repeats are mere copies, is left as it is.
    """
    if found["seed"] or SAMPLE in table.columns:
        return table
    naming = [name for name in table.columns if name in (found["id"], found["problem"]) or holds_a_part(name)]
    by_problem: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    for row in table:
        by_problem[tuple(cell_text(row.values.get(name)) for name in naming)].append(row)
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
    _log.warning(
        "%s has several rows for each problem. Each position becomes a run with a seed of its own.", table.path
    )
    rows = (Row(row.line, {**row.values, SAMPLE: at}) for rows in groups for at, row in enumerate(rows))
    return replace(table, columns=(*table.columns, SAMPLE), rows=tuple(rows))


def _condition_column(table: Table, groups: Sequence[Sequence[Row]], found: Mapping[str, str | None]) -> str | None:
    """A column such as `model`, in which most problems have the same few values. Its rows must not be pooled."""
    if (plan := found["plan"]) and all(
        len({not cell_text(row.values.get(plan)) for row in rows}) > 1 for rows in groups
    ):
        return plan
    for column in table.columns:
        name = plain_name(column)
        outcome = _OUTCOME.search(name) and not name.startswith("max")
        if column in found.values() or _COUNTS_SAMPLES.fullmatch(name) or outcome:
            continue
        patterns = Counter(tuple(sorted(cell_text(row.values.get(column)) for row in rows)) for rows in groups)
        ((usual, count),) = patterns.most_common(1)
        if len(set(usual)) > 1 and count * 2 > len(groups):
            return column
    return None
