"""Which tokens of a stored solution were on its canvas from the start, and why."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

# Pinned by a graph; pinned as part of a plan, so that no answer is read from it; or kept from an earlier solution.
TokenOrigin = Literal["pinned", "plan", "kept"]


class GivenPiece(NamedTuple):
    """The text of a token that the canvas started with."""

    text: str
    origin: TokenOrigin


Piece = str | GivenPiece | None
"""One position of a canvas, as it is shown: a token that was written, one that was given, or a mask."""


def origins_in(details: Mapping[str, Any]) -> dict[int, TokenOrigin]:
    """The origin of each given position, from a generation's details."""
    origins: dict[int, TokenOrigin] = {}
    origins.update(dict.fromkeys(details.get("kept", ()), "kept"))
    origins.update(dict.fromkeys(details.get("pinned", ()), "pinned"))
    origins.update(dict.fromkeys(details.get("pinned_plan", ()), "plan"))  # these are listed as pinned too
    return origins
