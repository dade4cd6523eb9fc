"""Flags that several commands share. A command takes a whole group as one argument."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from executor.decoding import FAST
from store.settings import FLAGS, Setting

if TYPE_CHECKING:
    from agents.experiments.spec import Data, Grid
    from agents.models.catalog import Machine

T = TypeVar("T")

# It is no row of the table, since only the settings that it stands for are recorded.
_FAST_FLAGS = " ".join(f"--{name} {value}" for name, value in FAST.items())
_FAST = Setting("fast", "decoding", "switch", False, help=f"Short for {_FAST_FLAGS}. Approximate.")


def value_flag(metavar: str, text: str, **limits: Any) -> Any:
    """A flag that takes a value. `limits` are Typer's, such as `min`."""
    return typer.Option(metavar=metavar, help=text, show_default=False, **limits)


def _switch(name: str, text: str) -> Any:
    return typer.Option(name, help=text, show_default=False)


def _parameter(row: Setting) -> inspect.Parameter:
    option: Any = (
        Annotated[bool | None, _switch(row.flag, row.help)]
        if row.kind == "switch"
        else Annotated[list[str] | None, value_flag(row.metavar, row.help)]
    )
    return inspect.Parameter(row.key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)


@dataclass(init=False)
class ConditionFlags:
    """A flag for each row of the table of settings, and ``--fast``."""

    __signature__ = inspect.Signature([_parameter(row) for row in (*FLAGS.values(), _FAST)])

    def __init__(self, **given: list[str] | bool | None) -> None:
        self._given = given

    def grid(self, benchmark: list[str] | None = None) -> "Grid":
        """The flags that were given. Repeating one is the same as a comma list."""
        from agents.experiments.spec import flag_grid

        flags = {"benchmark": benchmark, **self._given}
        return flag_grid({key: ",".join(value) if isinstance(value, list) else value for key, value in flags.items()})

    def last(self) -> "Grid":
        """The flags of a command that runs one condition, where a flag that is repeated replaces its earlier value."""
        return ConditionFlags(
            **{key: value[-1:] if isinstance(value, list) else value for key, value in self._given.items()}
        ).grid()

    @property
    def repeated(self) -> list[str]:
        return [FLAGS[key].flag for key, given in self._given.items() if isinstance(given, list) and len({*given}) > 1]


@dataclass(frozen=True, slots=True)
class DataFlags:
    benchmark: Annotated[
        list[str] | None,
        value_flag(
            "NAME",
            "gsm8k, math500, humaneval, mbpp, livecodebench, countdown, sudoku, dart5, arc-challenge, aime24, "
            "mini-math or mini-math-hard.",
        ),
    ] = None
    data: Annotated[str | None, value_flag("FILE", "A local copy of the benchmark or, alone, your own problems.")] = (
        None
    )
    split: Annotated[
        str | None,
        value_flag("NAME", "train, validation or test. Default: a benchmark's test split, or all of your file."),
    ] = None
    limit: Annotated[int | None, value_flag("N", "A seeded sample. A larger one contains a smaller.")] = None
    since: Annotated[str | None, value_flag("DATE", "livecodebench's contests from this day on, as in 2025-01-31.")] = (
        None
    )
    until: Annotated[str | None, value_flag("DATE", "livecodebench's contests up to this day.")] = None
    grader: Annotated[
        str | None, value_flag("KIND", "numeric, math, choice, exact, code, stdio or file.py:function.")
    ] = None
    problem_column: Annotated[str | None, value_flag("NAME", "The column with the problems. A,B joins two.")] = None
    gold_column: Annotated[str | None, value_flag("NAME", "The column with the right answers.")] = None
    id_column: Annotated[str | None, value_flag("NAME", "The column with the ids.")] = None
    encoding: Annotated[str | None, value_flag("NAME", "Of your files, such as cp1250. Default: detected.")] = None
    no_header: Annotated[bool | None, _switch("--no-header", "Columns have no names, and go by number from 1.")] = None

    def settings(self) -> "Data":
        from agents.experiments.spec import data_of

        return data_of({key: value for key, value in asdict(self).items() if key != "benchmark"}, "")


@dataclass(frozen=True, slots=True)
class MachineFlags:
    device: Annotated[str, value_flag("NAME", "auto (default), cpu, cuda, cuda:N or mps.")] = "auto"
    dtype: Annotated[str, value_flag("NAME", "auto (bfloat16 on an accelerator, else float32), or one of those.")] = (
        "auto"
    )
    batch_size: Annotated[int | None, value_flag("N", "Default: what free memory allows.")] = None
    deterministic: Annotated[
        bool, _switch("--deterministic", "No text depends on a batch's other members, even in bf16.")
    ] = False
    compile: Annotated[bool, _switch("--compile", "Compile the network with torch.compile.")] = False
    workers: Annotated[int | None, value_flag("N", "One executor on each of N GPUs, through Ray.")] = None
    ray_address: Annotated[str | None, value_flag("ADDRESS", "Use this Ray cluster's GPUs.")] = None
    trust_remote_code: Annotated[bool, _switch("--trust-remote-code", "Let an hf: model run its own code.")] = False

    def machine(self) -> "Machine":
        from agents.models.catalog import Machine

        return Machine(**asdict(self))


@dataclass(frozen=True, slots=True)
class SpendingFlags:
    dry_run: Annotated[
        bool, _switch("--dry-run", "Show the work and its cost. Nothing is loaded, called or stored.")
    ] = False
    max_cost: Annotated[float | None, value_flag("USD", "Stop before this command's spending could pass this.")] = None
    batch_api: Annotated[bool, _switch("--batch-api", "Buy Anthropic plans at half price. It can take a day.")] = False
    skip_unavailable: Annotated[
        bool, _switch("--skip-unavailable", "Do what your keys and devices allow, and list the rest.")
    ] = False


def with_groups(command: Callable[..., T]) -> Callable[..., T]:
    """Show Typer each group's fields in its place, and hand the command the group."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in parameters.items() if is_dataclass(each.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [
        member for name, each in parameters.items() for member in (members[name].values() if name in groups else [each])
    ]

    @functools.wraps(command)
    def flattened(**given: Any) -> T:
        made = {name: group(**{key: given.pop(key) for key in members[name]}) for name, group in groups.items()}
        return command(**given, **made)

    flattened.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])  # type: ignore[attr-defined]
    flattened.__annotations__ = {each.name: each.annotation for each in flat}
    return flattened
