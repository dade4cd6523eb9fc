"""The look that all figures share, and turning one into PNG, SVG or PDF."""

from __future__ import annotations

import io
import logging
import textwrap
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from stats.report.blocks import Figure
from store.commands.output import visible

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import FigureBase

WIDTH = 7.2  # inches
INK, QUIET = "#1f2933", "#66717e"
# Blue and vermilion stay apart under the common kinds of colour blindness.
TONES = {"better": "#2673b0", "worse": "#d1591f", "inconclusive": "#a9c0d4", "baseline": "#c5c9ce"}
SERIES = ("#2673b0", "#d1591f", "#1b9470", "#b5649a", "#d99a00", "#56b4e9", "#1f2933", "#8c6d31")

_STYLE: dict[str, Any] = {
    "text.parse_math": False,  # a user's `$` is a dollar sign
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.titlesize": 9,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": QUIET,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e9ec",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "svg.fonttype": "none",
    "svg.hashsalt": "thinkfirst",
    "pdf.fonttype": 42,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
}
_UNDATED: dict[str, dict[str, Any]] = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}}
_log = logging.getLogger(__name__)


def label(text: str, width: int = 36) -> str:
    """A name as a figure can hold it: on two lines at most, its middle marked as left out if need be."""
    text = " ".join(visible(text).split())
    if len(text) > 2 * width - 8:
        text = f"{text[: width - 5]}…{text[5 - width :]}"
    return textwrap.fill(text, width, break_on_hyphens=False)


def panel_rows(count: int) -> int:
    """How many rows `panels` makes."""
    return (count + 1) // 2


def panels(canvas: FigureBase, count: int) -> list[Axes]:
    """Axes, two to a row, at fixed margins: measuring the labels of many panels would take most of a report's time."""
    whole = canvas.get_figure(root=True)
    assert whole is not None
    rows, height = panel_rows(count), canvas.get_window_extent().height / whole.get_dpi()
    above = 0.7 if canvas.get_suptitle() else 0.4  # inches
    margins = {"left": 0.09, "right": 0.98, "bottom": 0.5 / height, "top": 1 - above / height}
    grid = canvas.add_gridspec(rows, min(count, 2), wspace=0.24, hspace=0.48, **margins)
    return [canvas.add_subplot(grid[divmod(at, 2)]) for at in range(count)]


def render(figures: Sequence[Figure], format_: str, *, titled: bool = True) -> bytes:
    """One image of the figures, each under the one before. The user's own matplotlib settings play no part."""
    from matplotlib import style
    from matplotlib.figure import Figure as Canvas

    heights = [figure.height + 0.3 * titled for figure in figures]
    out = io.BytesIO()
    with style.context(["default", _STYLE]), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        layout: Any = "none" if all(figure.paneled for figure in figures) else "constrained"
        canvas = Canvas(figsize=(WIDTH, sum(heights)), layout=layout)
        grid = canvas.add_gridspec(len(figures), 1, height_ratios=heights)
        for at, figure in enumerate(figures):
            part = canvas.add_subfigure(grid[at])
            if titled:
                where: dict[str, Any] = {"y": 1 - 0.08 / heights[at]} if layout == "none" else {}
                part.suptitle(label(figure.title, 80), fontweight="bold", fontsize=10, **where)
            figure.draw(part)
        canvas.savefig(out, format=format_, dpi=min(200, 30_000 / sum(heights)), metadata=_UNDATED.get(format_))
    if format_ != "svg" and any("Glyph" in str(each.message) for each in caught):
        _log.warning("The figures' font lacks some characters of your names, which show as boxes. SVG keeps them.")
    return out.getvalue()
