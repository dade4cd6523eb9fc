"""The look that all figures share, and turning one into PNG, SVG or PDF."""

from __future__ import annotations

import io
import logging
import math
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from stats.report.blocks import COLUMN, CONTINUED, PAGE, Figure, split_into_pages, unnumbered
from stats.report.point_labels import place_point_labels, point_labels
from stats.tables import one_line

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import FigureBase

TALLEST = 7.4  # inches: with its caption, a figure then fits on a page
INK, QUIET = "#1f2933", "#66717e"
# Blue and vermilion stay apart under the common kinds of colour blindness.
TONES = {"better": "#2673b0", "worse": "#d1591f", "inconclusive": "#a9c0d4", "baseline": "#c5c9ce"}
SERIES = ("#2673b0", "#d1591f", "#1b9470", "#b5649a", "#d99a00", "#56b4e9", "#1f2933", "#8c6d31")
_MARKERS = "os^Dv<>Xp"  # one more than the colours, so that 72 series all look different
_LINE = 0.17  # inches

Legend = Mapping[str, Mapping[str, Any]]
Panel = tuple[str, Callable[["Axes"], None]]  # its heading, and what draws it

_STYLE: dict[str, Any] = {
    "text.parse_math": False,  # a user's `$` is a dollar sign
    "font.size": 8,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.titlesize": 8,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": QUIET,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e9ec",
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "svg.fonttype": "none",
    "svg.hashsalt": "thinkfirst",
    "pdf.fonttype": 42,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
}
_UNDATED: dict[str, dict[str, Any]] = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}}
_log = logging.getLogger(__name__)


def label(text: str, width: int = 36) -> str:
    """Wrap a name to fit in a figure. A name of more than about four lines loses its middle."""
    text = one_line(text)
    if len(text) > 4 * width:
        text = f"{text[: 2 * width]}…{text[1 - 2 * width :]}"
    return textwrap.fill(text, width, break_on_hyphens=False)


def lines_in(text: str, width: int = 36) -> int:
    """How many lines `label` makes."""
    return 1 + label(text, width).count("\n")


def series_style(at: int) -> dict[str, Any]:
    """A colour and a marker, so that series stay apart in grey too."""
    return {"color": SERIES[at % len(SERIES)], "marker": _MARKERS[at % len(_MARKERS)], "markersize": 4}


def log_scale(axes: Axes, values: Sequence[float]) -> None:
    """Make the x axis logarithmic, with plain numbers for ticks. If a value is zero, it is linear up to the next."""
    from matplotlib.ticker import NullLocator

    positive = [value for value in values if value > 0] or [1]
    low, high = min(positive), max(positive)
    has_zero = min(values) <= 0
    if has_zero:
        axes.set_xscale("symlog", linthresh=low, linscale=0.4)
    else:
        axes.set_xscale("log")
    digits = (1,) if high > 300 * low else (1, 2, 5) if high > 4 * low else (1, 1.5, 2, 3, 5, 7)
    powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 1)
    ticks = [digit * 10.0**power for power in powers for digit in digits]
    ticks = [tick for tick in ticks if low / 1.3 <= tick <= high * 1.3]
    if len(ticks) < 2:
        ticks = [float(f"{low:.2g}"), float(f"{high:.2g}")]
    axes.set_xticks([0, *ticks] if has_zero else ticks)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_locator(NullLocator())


def continued(id_: str, title: str, page: int) -> tuple[str, str]:
    """The id and the title of a figure's page, counted from 0."""
    return (f"{id_}-{page + 1}", title + CONTINUED) if page else (id_, title)


def paneled(
    id_: str, title: str, caption: str, panels: Sequence[Panel], key: Legend, height: float = 2.1
) -> list[Figure]:
    """Panels two to a row, on as many pages as they need. A lone one is a column wide.

    A heading that they all share would be a title, and goes to the caption.
    """
    across, width = (2, PAGE) if len(panels) > 1 else (1, COLUMN)
    if len({name for name, _ in panels}) == 1:
        caption, panels = f"{panels[0][0]}. {caption}", [("", each) for _, each in panels]
    height += _LINE * max(lines_in(name, 42) for name, _ in panels)
    draw = partial(_draw_panels, across)
    return [
        Figure(*continued(id_, title, at), caption, height * ((len(page) + 1) // 2), partial(draw, page), key, width)
        for at, page in enumerate(split_into_pages(panels, lambda _: 1, 2 * max(1, TALLEST // height)))
    ]


def _draw_panels(across: int, panels: Sequence[Panel], canvas: FigureBase) -> None:
    for at, (name, draw) in enumerate(panels, 1):
        axes = canvas.add_subplot((len(panels) + 1) // 2, across, at)
        draw(axes)
        axes.set_title(label(name, 42))


def _key_layout(figure: Figure) -> tuple[list[str], int, float]:
    """The legend's names, its number of columns, and its height."""
    names = [label(name, int(13 * figure.width)) for name in figure.key]
    longest = max((len(line) for name in names for line in name.splitlines()), default=0)
    columns = max(1, min(len(names), int(figure.width / (0.5 + 0.062 * longest))))
    lines = math.ceil(sum(1 + name.count("\n") for name in names) / columns)
    margin = 0.1 if names else 0
    return names, columns, _LINE * lines + margin


def render(figures: Sequence[Figure], format_: str) -> bytes:
    """One image with no title, or several figures under headings. The user's own matplotlib settings play no part."""
    from matplotlib import style
    from matplotlib.figure import Figure as Canvas
    from matplotlib.lines import Line2D

    several, keys = len(figures) > 1, list(map(_key_layout, figures))
    heading = 0.3 if several else 0
    heights = [figure.height + key_height + heading for figure, (_, _, key_height) in zip(figures, keys, strict=True)]
    out = io.BytesIO()
    with style.context(["default", _STYLE]), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        canvas = Canvas(figsize=(max(figure.width for figure in figures), sum(heights)), layout="constrained")
        grid = canvas.add_gridspec(len(figures), 1, height_ratios=heights)
        for at, (figure, (names, columns, _)) in enumerate(zip(figures, keys, strict=True)):
            part = canvas.add_subfigure(grid[at]) if several else canvas
            if several:
                part.suptitle(label(unnumbered(figure.title), 80), fontweight="bold")
            figure.draw(part)
            if names:
                lines = [Line2D([], [], **each) for each in figure.key.values()]
                part.legend(lines, names, loc="outside lower center", ncols=columns, columnspacing=1.2)
        if labelled := [axes for axes in canvas.axes if point_labels(axes)]:
            canvas.draw_without_rendering()
            canvas.set_layout_engine("none")
            for axes in labelled:
                place_point_labels(axes)
        canvas.savefig(out, format=format_, dpi=min(300, 30_000 / sum(heights)), metadata=_UNDATED.get(format_))
    if format_ != "svg" and any("Glyph" in str(each.message) for each in caught):
        _log.warning("The figures' font lacks some characters of your names, which show as boxes. SVG keeps them.")
    return out.getvalue()
