"""Writing a report, or figures alone, to a file or a folder."""

import base64
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from stats import tables
from stats.report import latex
from stats.report.blocks import Figure, Report, WorkedExample
from stats.report.formats import FIGURE_FORMATS, SUFFIXES, Destination
from stats.report.plots import render
from stats.tables import Table
from store import InputError
from store.commands.output import visible
from store.files import replacing


def page(report: Report) -> str:
    """Draw the whole report as HTML. Figures are SVG inside ``img``, where nothing in them can run or fetch."""
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: visible(value) if type(value) is str else value,
    )
    environment.filters["image"] = _image
    for name, kind in {"table": Table, "figure": Figure, "example": WorkedExample}.items():
        environment.tests[name] = lambda block, kind=kind: isinstance(block, kind)
    source = files("stats.report").joinpath("templates/report.html").read_text("utf-8")
    return environment.from_string(source).render(report=report)


def _image(figure: Figure) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(render([figure], 'svg')).decode()}"


def write_report(report: Report, to: Destination, database: Path) -> list[Path]:
    """Write each format, and return the files. A single Markdown or LaTeX file takes all the tables."""
    writers: dict[str, Callable[[Table], str]] = {
        "markdown": tables.markdown,
        "latex": partial(latex.table, report),
        "csv": tables.spreadsheet,
    }
    image = next((name for name in ("pdf", "png") if name in to.formats), None)
    written = []
    for name in to.formats:
        if name == "html":
            written += _write({"report": page(report).encode()}, name, to, database)
        elif name in writers:
            parts = {table.id: writers[name](table).encode() for table in report.tables}
            if name == "latex" and image:
                parts |= {figure.id: latex.figure(figure, image).encode() for figure in report.figures}
            written += _write(parts if to.folder else {"": b"\n".join(parts.values())}, name, to, database)
    if not report.figures and set(to.formats) <= set(FIGURE_FORMATS):
        raise InputError("These runs support no figure. Ask for their tables, as with --to html.")
    return written + write_figures(report.figures, to, database)


def write_figures(figures: Sequence[Figure], to: Destination, database: Path) -> list[Path]:
    """Write a file for each figure in a folder, or all of them, one under another, in a single file."""
    parts = {figure.id: [figure] for figure in figures} if to.folder else {"": list(figures)}
    written = []
    for name in to.formats:
        if name in FIGURE_FORMATS:
            images = {stem: render(part, name) for stem, part in parts.items()}
            written += _write(images, name, to, database)
    return written


def _write(contents: Mapping[str, bytes], format_: str, to: Destination, database: Path) -> list[Path]:
    if to.folder:
        try:
            to.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the folder {to.path}: {error.strerror}. Give --output another.") from None
    paths = [to.path / f"{stem}{SUFFIXES[format_]}" if to.folder else to.path for stem in contents]
    for path, content in zip(paths, contents.values(), strict=True):
        with replacing(path, database) as file:
            file.write(content)
    return paths
