"""Tables as Markdown, LaTeX and CSV. In each of them, users' and models' text stays text."""

import csv
import io
import math
import re
from collections.abc import Sequence

from stats.cells import Cell
from stats.report.blocks import ReportTable
from store.commands.output import visible
from store.spreadsheet import guard

_MARKDOWN = re.compile(r"[\\`*_{}\[\]<>|#!~$&@^]|:(?=//|\w+:)|(?<=www)\.")
_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*`"}  # after \\ or before one another, these mean something else
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "×": r"$\times$", "·": r"$\cdot$"}
)


def _one_line(text: str) -> str:
    return " ".join(visible(text).split())


def _remarks(table: ReportTable) -> list[str]:
    return [*table.findings, *(f"Warning: {warning}" for warning in table.warnings), *table.notes]


def markdown(table: ReportTable) -> str:
    """A GitHub table under its title, with its remarks after it."""

    def escaped(text: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", _one_line(text))

    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    lines = [f"### {escaped(table.title)}", "", line(list(map(escaped, table.headers)))]
    lines.append(line(["---:" if numeric else "---" for numeric in table.numeric]))
    for group in table.groups:
        lines.append(line([f"**{escaped(group.title)}**", *[""] * (len(table.columns) - 1)]))
        lines += [line([escaped(cell.inline) for cell in row]) for row in group.rows]
    remarks = (re.sub(r"^(\d*)([-+=]|(?<=\d)[.)])", r"\1\\\2", escaped(remark)) for remark in _remarks(table))
    return "\n\n".join(["\n".join(lines), *remarks]) + "\n"


def latex(table: ReportTable) -> str:
    """A table that can run over pages, to be read with ``\\input``."""

    def escaped(text: str) -> str:
        return re.sub(r"-(?=-)", "-{}", _one_line(text).translate(_LATEX))

    def cell(value: Cell, numeric: bool) -> str:
        text, note = escaped(value.text), escaped(value.note)
        if not note:
            return text
        if numeric:
            return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{text}\\{{\scriptsize {note}}}\end{{tabular}}"
        return rf"{text}\newline{{\scriptsize {note}}}"

    if any(table.numeric):  # the widths of the columns of words, as shares of the line
        widths = [0.13 if len(table.columns) > 7 else 0.2, *[0.11] * (len(table.columns) - 1)]
    else:
        widths = [0.9 / len(table.columns)] * len(table.columns)
    columns = "".join(
        "r" if numeric else rf">{{\raggedright\arraybackslash}}p{{{width:.2f}\linewidth}}"
        for numeric, width in zip(table.numeric, widths, strict=True)
    )
    headers = [
        rf"\shortstack[r]{{{_two_lines(escaped(text))}}}" if numeric else escaped(text)
        for text, numeric in zip(table.headers, table.numeric, strict=True)
    ]
    caption = escaped(re.sub(r"^Table \d+\. ", "", table.title))  # LaTeX numbers it
    lines = [
        r"% Needs \usepackage{array,booktabs,longtable}",
        r"{\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"\begin{{longtable}}{{{columns}}}",
        rf"\caption{{{caption}}}\label{{tab:{table.id}}}\\",
        *(rf"\toprule {' & '.join(headers)} \\ \{end}" for end in ("endfirsthead", "endhead")),
    ]
    for group in table.groups:
        lines += [r"\midrule", rf"\multicolumn{{{len(table.columns)}}}{{l}}{{\textbf{{{escaped(group.title)}}}}} \\*"]
        lines += [" & ".join(map(cell, row, table.numeric)) + r" \\" for row in group.rows]
    lines += [r"\bottomrule", r"\end{longtable}", *(rf"\noindent {escaped(each)}\par" for each in _remarks(table)), "}"]
    return "\n".join(lines) + "\n"


def _two_lines(header: str) -> str:
    words = header.split(" ")
    half = (len(words) + 1) // 2
    return r"\\".join(filter(None, (" ".join(words[:half]), " ".join(words[half:]))))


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
