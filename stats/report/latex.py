"""Tables and figures as floats for a two-column paper. Footnote marks stand for verdicts, warnings and run ids."""

import math
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace

from stats.report.blocks import COLUMN, Figure, Report, split_into_pages, unnumbered
from stats.report.rows import P_COLUMN, RUNS_COLUMN, VERDICT_COLUMN
from stats.tables import Cell, RowGroup, Table, one_line

# Sizes in ems of \footnotesize, on the tightest of the usual pages: ACL's, whose column is 7.7 cm at 11 pt.
_COLUMN, _PAGE, _GAP, _CHARACTER, _NARROWEST = 24.5, 50.0, 0.7, 0.5, 7.0
_LINES = 52  # of a table, its notes among them, on one page
_STACK = r"\def\stacked#1#2{\begin{tabular}[t]{@{}r@{}}#1\\{\scriptsize#2}\end{tabular}}"

# What pdflatex can print only as mathematics. Each character is followed by its command.
_MATHEMATICS = (
    r"α\alpha β\beta γ\gamma δ\delta ε\varepsilon ϵ\epsilon ζ\zeta η\eta θ\theta ι\iota κ\kappa λ\lambda μ\mu ν\nu "
    r"ξ\xi π\pi ρ\rho σ\sigma τ\tau υ\upsilon φ\varphi ϕ\phi χ\chi ψ\psi ω\omega Γ\Gamma Δ\Delta Θ\Theta Λ\Lambda "
    r"Ξ\Xi Π\Pi Σ\Sigma Φ\Phi Ψ\Psi Ω\Omega ×\times ·\cdot −- ≤\leq ≥\geq ≠\neq ≈\approx ∼\sim ∞\infty ∈\in ∅\emptyset "
    r"√\surd ⇒\Rightarrow ↔\leftrightarrow ℓ\ell ₀_0 ₁_1 ₂_2 ₃_3"
)
_ESCAPES = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*`"}  # after \\ or before one another, these mean something else
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "–": "--", "\0": r"\allowbreak{}"}
    | {entry[0]: f"${entry[1:]}$" for entry in _MATHEMATICS.split()}
)


@dataclass(frozen=True, slots=True)
class _Entry:
    """A cell in plain text, as it is printed."""

    text: str
    marks: str
    note: str

    def width(self, stacked: bool) -> float:
        above, below = _CHARACTER * (len(self.text) + 0.7 * len(self.marks)), 0.85 * _CHARACTER * len(self.note)
        return max(above, below) if stacked else above + below


@dataclass(frozen=True, slots=True)
class _Layout:
    """Where a table goes, and how wide each column is. A column of words that is narrower than its words wraps."""

    room: float
    stacked: bool  # intervals go under their figures, not after them
    widths: Sequence[float]
    wrapped: Sequence[bool]
    gap: float  # between columns


def escaped(text: str) -> str:
    """Any text as LaTeX that prints it. A long word, such as a model's id, may break."""
    text = re.sub(r"\S{16,}", lambda word: re.sub(r"[-/_:@.,](?=.)|\w{12}", "\\g<0>\0", word[0]), one_line(text))
    # \0 marks where a word may break, and \1 keeps two hyphens from becoming a dash.
    return re.sub(r"-(?=-)", "-\1", text).translate(_ESCAPES).replace("\1", "{}")


def figure(block: Figure, suffix: str) -> str:
    """The float for an exported image, with its caption."""
    size = r"width=\linewidth,height=0.85\textheight,keepaspectratio"
    body = [
        rf"\includegraphics[{size}]{{{block.id}.{suffix}}}",
        rf"\caption{{{escaped(unnumbered(block.title))}. {escaped(block.caption)}}}\label{{fig:{block.id}}}",
    ]
    return "% Needs \\usepackage{graphicx}\n" + _float("figure" if block.width <= COLUMN else "figure*", body)


def table(report: Report, block: Table) -> str:
    """A ``booktabs`` float, a column wide if it fits one. A table that is taller than a page becomes several."""
    tested = bool(block.tested) or block.id == "table-primary"
    if block.matrix:
        block = replace(block.matrix, id=block.id, title=block.title)
    kept = [at for at, name in enumerate(block.columns) if name not in (VERDICT_COLUMN, RUNS_COLUMN)]
    rows = [(group, row) for group in block.groups for row in group.rows]
    kept = [at for at in kept if any(row[at].text or row[at].note for _, row in rows)]
    numeric = [block.numeric[at] for at in kept]
    headers, columns = zip(*(_column(block, at, [row[at] for _, row in rows]) for at in kept), strict=True)
    layout = _layout(headers, columns, numeric)
    notes = _notes(report, block, tested)
    across = layout.room / _CHARACTER  # characters in a line

    def starts_group(at: int) -> bool:
        return at == 0 or rows[at - 1][0] is not rows[at][0]

    def lines(at: int) -> float:
        """The height of a row, with that of its group's heading if it is the group's first."""
        height = _row_height([column[at] for column in columns], layout, numeric)
        if starts_group(at):
            return height + 0.5 + math.ceil(len(rows[at][0].title) / across)
        return height

    spec = "".join(map(_column_spec, layout.widths, layout.wrapped, numeric))
    top = " & ".join(_header(text, right) for text, right in zip(headers, numeric, strict=True))
    floats = []
    for number, page in enumerate(split_into_pages(range(len(rows)), lines, max(20, _LINES - len(notes) / across))):
        title = escaped(unnumbered(block.title))
        if number == 0:
            caption = rf"\caption{{{title}.}}\label{{tab:{block.id}}}"
        else:
            caption = rf"\addtocounter{{table}}{{-1}}\caption{{{title} (continued).}}"
        body = [caption, rf"\footnotesize\setlength{{\tabcolsep}}{{{layout.gap / 2:.2f}em}}\smallskip"]
        if layout.stacked:
            body.append(_STACK)
        body += [
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{@{{}}{spec}@{{}}}}",
            r"\toprule",
            rf"{top} \\",
        ]
        for at in page:
            if at == page[0] or starts_group(at):
                body += [r"\midrule", _heading(block, rows[at][0], layout)]
            cells = (_cell(column[at], right, layout.stacked) for column, right in zip(columns, numeric, strict=True))
            body.append(" & ".join(cells) + r" \\")
        body += [r"\bottomrule", r"\end{tabular}}", rf"\par\smallskip{{\scriptsize\raggedright {notes}\par}}"]
        floats.append(_float("table" if layout.room == _COLUMN else "table*", body))
    return "% Needs \\usepackage{array,booktabs,graphicx}\n" + "\n".join(floats)


def _row_height(entries: Sequence[_Entry], layout: _Layout, numeric: Sequence[bool]) -> int:
    """The number of lines in a row's tallest entry."""
    heights = []
    for entry, width, is_figure in zip(entries, layout.widths, numeric, strict=True):
        if is_figure:
            heights.append(2 if entry.note and layout.stacked else 1)
        else:
            heights.append(math.ceil(entry.width(stacked=False) / width))
    return max(heights)


def _column_spec(width: float, wraps: bool, numeric: bool) -> str:
    if wraps:
        return rf">{{\raggedright\arraybackslash}}p{{{width:.1f}em}}"
    return "r" if numeric else "l"


def _float(kind: str, body: Sequence[str]) -> str:
    return "\n".join([rf"\begin{{{kind}}}[tp]", r"\centering", *body, rf"\end{{{kind}}}", ""])


def _column(block: Table, at: int, cells: Sequence[Cell]) -> tuple[str, list[_Entry]]:
    """A column's header and entries. A percent sign that all its figures have moves to the header."""
    figures = [cell.text for cell in cells if cell.value is not None]
    percent = block.numeric[at] and bool(figures) and all(text.endswith("%") for text in figures)
    entries = []
    for cell in cells:
        text, note = cell.text, cell.note if cell.latex_note is None else cell.latex_note
        if block.columns[at] == P_COLUMN and cell.value is not None:
            text = "<0.001" if cell.value < 0.001 else f"{cell.value:.3f}"
        if cell.interval:
            note = re.sub(r"^(\S+) to (\S+)$", r"[\1, \2]", note.replace("%", "").replace("+", ""))
        elif note:
            note = f"({note})"
        entries.append(_Entry(text.removesuffix("%") if percent else text, block.marked(cell), note))
    return f"{block.headers[at]} (%)" if percent else block.headers[at], entries


def _layout(headers: Sequence[str], columns: Sequence[Sequence[_Entry]], numeric: Sequence[bool]) -> _Layout:
    """Choose the first layout that fits.

    One column of the page is tried before its whole width, and intervals beside their figures before intervals under
    them. `squeeze` is the share of their natural width that columns of words must keep.
    """
    for room, stacked, squeeze in ((_COLUMN, False, 1), (_COLUMN, True, 0.7), (_PAGE, False, 0.7), (_PAGE, True, 0)):
        natural = [
            max(_CHARACTER * max(map(len, _header_lines(header))), *(each.width(stacked and right) for each in column))
            for header, column, right in zip(headers, columns, numeric, strict=True)
        ]
        words = sum(width for width, right in zip(natural, numeric, strict=True) if not right)
        left = room - _GAP * (len(natural) - 1) - (sum(natural) - words)
        if left >= squeeze * words and (squeeze == 0 or left >= 0):
            break
    share = min(1, left / (words or 1))
    widths = [
        width if right else max(min(width, _NARROWEST), share * width)
        for width, right in zip(natural, numeric, strict=True)
    ]
    wrapped = [width < whole for width, whole in zip(widths, natural, strict=True)]
    return _Layout(room, stacked, widths, wrapped, min(1.4, _GAP + max(0, left - words) / len(widths)))


def _header_lines(header: str) -> list[str]:
    """A short header on one line, and a longer one on two or more."""
    width = min(18, max(12, len(header) // 2 + 4))
    return textwrap.wrap(header, width, break_on_hyphens=len(header) > 24) or [""]


def _header(text: str, numeric: bool) -> str:
    if text in ("n", P_COLUMN[1:]):
        return f"{text[:-1]}${text[-1]}$"
    if not numeric:
        return escaped(text)
    lines = list(map(escaped, _header_lines(text)))
    return r"\begin{tabular}[b]{@{}r@{}}" + r"\\".join(lines) + r"\end{tabular}" if lines[1:] else lines[0]


def _heading(block: Table, group: RowGroup, layout: _Layout) -> str:
    whole = sum(layout.widths) + layout.gap * (len(layout.widths) - 1)
    fits = _CHARACTER * len(group.title) <= whole
    spec = "l" if fits else rf">{{\raggedright\arraybackslash}}p{{{whole:.1f}em}}"
    text = rf"\textit{{{escaped(group.title)}}}{_raised(block.marked(group))}"
    return rf"\multicolumn{{{len(layout.widths)}}}{{@{{}}{spec}@{{}}}}{{{text}}} \\"


def _cell(entry: _Entry, numeric: bool, stacked: bool) -> str:
    write = _number if numeric else escaped
    text = write(entry.text) + _raised(entry.marks)
    if not entry.note:
        return text
    note = write(entry.note).replace("{[}", "[").replace("{]}", "]")
    if not numeric and _CHARACTER * len(entry.note) <= _NARROWEST:  # in a column that wraps, it goes to a line whole
        note = note.replace(" ", "~")
    return rf"\stacked{{{text}}}{{{note}}}" if stacked and numeric else rf"{text} {{\scriptsize {note}}}"


def _number(text: str) -> str:
    """Escape a figure, with real minus signs, powers of ten and infinity."""
    text = re.sub(r"(\d\.?\d*)e\+?(-?)0*(\d+)", r"$\1\\times10^{\2\3}$", escaped(text))
    text = re.sub(r"(?<![\w{-])-(?=\d|inf)", "$-$", text)
    return re.sub(r"\binf\b", r"$\\infty$", text).replace(r"\textless{}", "$<$")


def _raised(marks: str) -> str:
    return rf"\textsuperscript{{{marks}}}" if marks else ""


def _notes(report: Report, block: Table, tested: bool) -> str:
    """The footnotes, then how to read the table."""
    cells = [cell for group in block.groups for row in group.rows for cell in row]
    notes = []
    if any(cell.interval for cell in cells):
        notes.append(f"Brackets hold {report.level} intervals over problems, not adjusted.")
        if any("lift" in name.lower() for name in block.headers):
            notes.append("Lifts are percentage points.")
    if tested:
        notes.append(f"Tests are paired, with Holm's adjustment {report.adjustment}.")
    notes += block.notes
    return " ".join([*(_raised(mark) + escaped(flag) for flag, mark in block.marks.items()), *map(escaped, notes)])
