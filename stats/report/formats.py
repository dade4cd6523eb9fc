"""What ``--output``, ``--to``, ``--x`` and ``--series`` ask for, checked before any work."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from store.errors import InputError, unknown
from store.location import user_path
from store.settings import FLAGS, row_for

FIGURE_FORMATS = ("png", "svg", "pdf")
REPORT_FORMATS = ("html", "markdown", "latex", "csv", *FIGURE_FORMATS)
SUFFIXES = {name: f".{name}" for name in REPORT_FORMATS} | {"markdown": ".md", "latex": ".tex"}
BENCHMARK = "benchmark"  # no setting, but as good an axis as any
COSTS = ("flops", "cost", "seconds")  # what a problem cost, which is measured and not set
_BY_SUFFIX = {suffix: name for name, suffix in SUFFIXES.items()} | {".htm": "html"}


@dataclass(frozen=True, slots=True)
class Destination:
    """One file in one format, or a folder with a file for each table and figure."""

    path: Path
    formats: tuple[str, ...]
    folder: bool


@dataclass(frozen=True, slots=True)
class Axis:
    """The setting or cost to draw accuracy along, and the setting to draw a series for each value of."""

    x: str
    series: str | None = None
    log: bool = False


def axis_of(x: str | None, series: str | None, log: bool) -> Axis | None:
    """Check ``--x``, ``--series`` and ``--log-x``. Returns None if the user asked for no axis."""
    if x is None:
        if series is not None or log:
            flag = "--log-x" if log else "--series"
            raise InputError(f"{flag} does nothing without --x. Name the setting to draw along, as in --x steps.")
        return None
    axis = Axis(_setting(x, (BENCHMARK, *COSTS)), None if series is None else _setting(series, (BENCHMARK,)), log)
    if axis.x == axis.series:
        raise InputError(f"--x and --series both name {axis.x}. Leave out --series, or give it another setting.")
    return axis


def _setting(spelling: str, others: Sequence[str]) -> str:
    name = spelling.strip().lower().removeprefix("--")
    if row := row_for(name):
        return row.name
    if name not in others:
        raise unknown("setting", spelling, [*others, *FLAGS])
    return name


def destination(
    output: Path, to: str | None, allowed: Sequence[str], *, bare_is_folder: bool = False, one_part: bool = False
) -> Destination:
    """Work out where to write, and in which formats, from ``--output`` and ``--to``.

    A known suffix makes `output` one file of that format. The first of `allowed` is the default format. `one_part` says
    that there is only one table or figure to write, so that a single CSV or image file can hold it.
    """
    path = user_path(output)
    formats = tuple(dict.fromkeys(_format(name, allowed) for name in to.split(","))) if to is not None else ()
    implied = None if path.is_dir() else _BY_SUFFIX.get(path.suffix.lower())
    if implied is None:
        folder = path.is_dir() or bare_is_folder or formats not in ((), allowed[:1])
        found = Destination(path, formats or (allowed[0],), folder)
    elif implied not in allowed or formats not in ((), (implied,)):
        wanted = ", ".join(formats) or " or ".join(allowed)
        raise InputError(f"{path} is named as {implied}, not {wanted}. Change its suffix, or give --output a folder.")
    elif not one_part and (implied == "csv" or (implied in FIGURE_FORMATS and "html" in allowed)):
        parts = "tables" if implied == "csv" else "figures"
        raise InputError(f"{path} cannot hold a report's several {parts}. Give --to {implied}, and --output a folder.")
    else:
        found = Destination(path, (implied,), folder=False)
    if found.folder and path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file, and several are to be written. Give --output a folder.")
    if not found.folder and not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: its folder does not exist. Give --output another path.")
    return found


def _format(name: str, allowed: Sequence[str]) -> str:
    name = name.strip().lower()
    name = _BY_SUFFIX.get(f".{name}", name)
    if name not in allowed:
        raise unknown("format", name, allowed)
    return name
