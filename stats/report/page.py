"""The report as one HTML file, which asks for nothing else and runs no script."""

import base64
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from stats.report.blocks import Example, Figure, Report, ReportTable
from stats.report.plots import render
from store.commands.output import visible


def page(report: Report) -> str:
    """The whole page. Figures are SVG inside ``img``, where nothing in them can run or fetch."""
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: visible(value) if type(value) is str else value,
    )
    environment.filters["image"] = _image
    for name, kind in {"table": ReportTable, "figure": Figure, "example": Example}.items():
        environment.tests[name] = lambda block, kind=kind: isinstance(block, kind)
    source = files("stats.report").joinpath("templates/report.html").read_text("utf-8")
    return environment.from_string(source).render(report=report)


def _image(figure: Figure) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(render([figure], 'svg')).decode()}"
