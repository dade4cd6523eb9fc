"""Labels for the points of a plot, each in the nearest place that is clear of the others."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.text import Annotation
    from matplotlib.transforms import Bbox

_GID = "point-label"
_DISTANCES = (4, 9, 15, 23, 33, 46, 62)  # from a point to its label's edge, in printer's points
_DEGREES = (0, 180, 45, 135, 315, 225, 90, 270, 20, 160, 340, 200, 70, 110, 250, 290)
_NEAR = 5  # a label that is further from its point gets a line to it
# What a place costs beyond its distance, for each thing that the label would lie on.
_ON_TEXT_OR_POINT, _ON_LINE = 1000, 14


def add_point_label(axes: Axes, text: str, x: float, y: float, colour: str) -> None:
    """Add a label, which `place_point_labels` moves once the figure has its final size."""
    style = {"textcoords": "offset points", "ha": "center", "va": "center", "fontsize": 6.5, "color": colour}
    backing = {"facecolor": "white", "edgecolor": "none", "alpha": 0.75, "pad": 0.4}
    axes.annotate(text, (x, y), (0, 0), gid=_GID, in_layout=False, bbox=backing, zorder=2.5, **style)  # type: ignore[arg-type]


def point_labels(axes: Axes) -> list[Annotation]:
    """The labels that `add_point_label` added."""
    from matplotlib.text import Annotation

    return [text for text in axes.texts if isinstance(text, Annotation) and text.get_gid() == _GID]


def place_point_labels(axes: Axes) -> None:
    """Move each label to its best place, in turn. All boxes here are in pixels."""
    from matplotlib.path import Path
    from matplotlib.transforms import Bbox

    pixels = axes.figure.dpi / 72  # in a printer's point
    labels = point_labels(axes)
    spots = [axes.transData.transform(each.xy) for each in labels]
    taken = [Bbox([spot, spot]).padded(3 * pixels) for spot in spots]
    lines = [line.get_transform().transform_path(line.get_path()) for line in axes.lines if line.get_linestyle() == "-"]

    def cost(box: Bbox) -> float:
        inside = axes.bbox.contains(*box.min) and axes.bbox.contains(*box.max)
        covered = box.count_overlaps(taken) + (0 if inside else 1)
        crossed = sum(line.intersects_bbox(box, filled=False) for line in lines)
        return _ON_TEXT_OR_POINT * covered + _ON_LINE * crossed

    for label, (x, y) in zip(labels, spots, strict=True):
        size = label.get_window_extent().padded(0.7 * pixels)
        places = [
            (distance, _box_beside(x, y, size, distance * pixels, math.radians(degrees)))
            for distance in _DISTANCES
            for degrees in _DEGREES
        ]
        distance, box = min(places, key=lambda place: place[0] + cost(place[1]))
        label.xyann = ((box.x0 + box.width / 2 - x) / pixels, (box.y0 + box.height / 2 - y) / pixels)
        taken.append(box)
        if distance > _NEAR:
            leader = [(x, y), (min(max(x, box.x0), box.x1), min(max(y, box.y0), box.y1))]
            lines.append(Path(leader))
            xs, ys = axes.transData.inverted().transform(leader).T
            axes.plot(xs, ys, color=label.get_color(), linewidth=0.4, scalex=False, scaley=False)


def _box_beside(x: float, y: float, size: Bbox, distance: float, angle: float) -> Bbox:
    """A box of this size whose edge or corner is `distance` from the point, in the direction of `angle`."""
    from matplotlib.transforms import Bbox

    across, up = math.cos(angle), math.sin(angle)
    longer = max(abs(across), abs(up))
    left = x + distance * across + (across / longer - 1) * size.width / 2
    bottom = y + distance * up + (up / longer - 1) * size.height / 2
    return Bbox.from_bounds(left, bottom, size.width, size.height)
