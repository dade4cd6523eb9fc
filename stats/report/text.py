"""Tables as Markdown and CSV. In both, users' and models' text stays text."""

import csv
import io
import math
import re
from collections.abc import Sequence

from stats.report.blocks import ReportTable
from store.commands.output import visible
from store.spreadsheet import guard

_MARKDOWN = re.compile(r"[\\`*_{}\[\]<>|#!~$&@^]|:(?=//|\w+:)|(?<=www)\.")


def one_line(text: str) -> str:
    """Text as a table's cell can hold it."""
    return " ".join(visible(text).split())


def markdown(table: ReportTable) -> str:
    """A GitHub table under its title, with its remarks after it. Its matrix, if it has one, comes first."""
    parts = [f"### {_escaped(table.title)}"]
    if matrix := table.matrix:
        parts += [_grid(matrix, marked=True), *(_escaped(f"({mark}) {flag}") for flag, mark in matrix.marks.items())]
    remarks = [*table.findings, *(f"Warning: {warning}" for warning in table.warnings), *table.notes]
    plain = (re.sub(r"^(\d*)([-+=]|(?<=\d)[.)])", r"\1\\\2", _escaped(remark)) for remark in remarks)
    return "\n\n".join([*parts, _grid(table), *plain]) + "\n"


def _escaped(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", one_line(text))


def _grid(table: ReportTable, *, marked: bool = False) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    lines = [
        line(list(map(_escaped, table.headers))),
        line(["---:" if numeric else "---" for numeric in table.numeric]),
    ]
    for group in table.groups:
        title = _escaped(f"{group.title} {table.marked(group) * marked}")
        lines.append(line([f"**{title}**", *[""] * (len(table.columns) - 1)]))
        for row in group.rows:
            lines.append(line([_escaped(f"{cell.inline} {table.marked(cell) * marked}") for cell in row]))
    return "\n".join(lines)


def spreadsheet(table: ReportTable) -> str:
    """A row for each row. Figures are unrounded fractions, with their intervals and notes in columns of their own."""
    rows = [(group.title, row) for group in table.groups for row in group.rows]
    columns: dict[str, list[object]] = {"Group": [title for title, _ in rows]}
    for at, header in enumerate(table.headers):
        cells = [row[at] for _, row in rows]
        columns[header] = [cell.text if cell.value is None else cell.value for cell in cells]
        if any(cell.interval for cell in cells):
            columns[f"{header} low"] = [cell.interval[0] if cell.interval else "" for cell in cells]
            columns[f"{header} high"] = [cell.interval[1] if cell.interval else "" for cell in cells]
        if any(cell.note and not cell.interval for cell in cells):
            columns[f"{header} note"] = ["" if cell.interval else cell.note for cell in cells]
    out = io.StringIO()
    writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns)
    writer.writerows(map(_field, row) for row in zip(*columns.values(), strict=True))
    return out.getvalue()


def _field(value: object) -> object:
    return value if isinstance(value, int | float) and math.isfinite(value) else guard(visible(str(value)))
