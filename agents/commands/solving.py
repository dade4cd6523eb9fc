"""``solve``: one problem. And ``graph``: the path that it takes."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

import typer

from agents.commands.evaluating import ExperimentArgument
from agents.commands.flags import ConditionFlags, MachineFlags, with_groups
from agents.commands.progress import prints_to_stderr, resumable
from store import InputError
from store.canvas import Piece
from store.commands.output import Db, Json, console, notice, plain, print_json, visible

_FRAME_S = 0.05  # or a small model would fill its canvas before the eye could follow


@with_groups
def solve(
    context: typer.Context,
    problem: Annotated[str, typer.Argument(help="The problem's text, or - to read it from stdin.", show_default=False)],
    *,
    plan: Annotated[str | None, typer.Option(metavar="TEXT", help="Your own plan, in place of a planner's.")] = None,
    answer: Annotated[str | None, typer.Option(metavar="GOLD", help="The right answer, to grade against.")] = None,
    grader: Annotated[
        str | None, typer.Option(metavar="KIND", help="Default: numeric for a number, else math.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="Of stdin, such as cp1250. Default: detected.")
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Show the canvas filling in.")] = False,
    settings: ConditionFlags,
    machine: MachineFlags,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Plan and solve one problem. Models that you do not name are chosen for this machine."""
    from agents.experiments.solving import solve_problem
    from store.commands.canvas import replay
    from store.commands.views import print_trace

    text = _read_stdin(encoding) if problem == "-" else problem
    with resumable(context), prints_to_stderr(), _watching(watch) as (on_step, shown):
        trace, run, called, caveat = solve_problem(
            text,
            settings.last(),
            machine.machine(),
            db,
            plan=plan,
            gold=answer,
            grader=grader,
            on_step=on_step,
        )
    if settings.repeated:
        notice(f"Only the last {' and the last '.join(settings.repeated)} was used. Use eval to try several.")
    if not called and not trace.error:
        notice("This result was stored already, so no model was called.")
    if watch and not shown and not trace.error:  # a stored trace, or no terminal to draw on
        if not (trace.generation and trace.generation.details.get("commit_steps")):
            notice("There is no canvas to watch: the executor is autoregressive.", "yellow")
        elif not as_json:
            replay(trace)
    if as_json:
        print_json(trace.to_json() | ({"caveat": caveat} if caveat else {}))
    else:
        if caveat:
            console().print(plain(caveat, "yellow"))
        print_trace(trace, run)
    if trace.error:
        notice(f"Error: {trace.error}", "red")
        raise typer.Exit(1)


@with_groups
def graph(
    *, experiment: ExperimentArgument = None, settings: ConditionFlags, db: Db = None, as_json: Json = False
) -> None:
    """Print the graph that these flags or this experiment would run, as Mermaid. With neither, the paper's."""
    from agents.experiments.prepare import drawings

    with prints_to_stderr():
        drawn = drawings(experiment, settings.grid(), db)
    titled = [f"{mermaid}%% {name}\n" if len(drawn) > 1 else mermaid for name, mermaid in drawn]
    if as_json:
        print_json({"mermaid": drawn[0][1], "graphs": [{"name": name, "mermaid": each} for name, each in drawn]})
    else:
        typer.echo(visible("\n".join(titled)))


def _read_stdin(encoding: str | None) -> str:
    from pathlib import Path

    from agents.data.problems import MAX_PROBLEM_LENGTH
    from agents.data.tables.encodings import decode

    most = 4 * MAX_PROBLEM_LENGTH  # bytes: UTF-8 takes up to four a character
    content = sys.stdin.buffer.read(most + 1)
    if len(content) > most:
        raise InputError(f"The problem on stdin is longer than {MAX_PROBLEM_LENGTH:,} characters, which is the limit.")
    return decode(content, Path("stdin"), encoding)


@contextmanager
def _watching(watch: bool) -> Iterator[tuple[Callable[[Sequence[Piece]], None] | None, list[bool]]]:
    """A callback that draws each step on the terminal, and a list that grows by one with each."""
    from rich.live import Live

    from store.commands.canvas import canvas_view

    out = console(stderr=True)
    shown: list[bool] = []
    if not (watch and out.is_terminal):
        yield None, shown
        return
    live = Live(console=out, auto_refresh=False, redirect_stdout=False)

    def draw(pieces: Sequence[Piece]) -> None:
        shown.append(True)
        live.start()
        live.update(canvas_view(pieces, f"Step {len(shown)}"), refresh=True)
        time.sleep(_FRAME_S)

    try:
        yield draw, shown
    finally:
        live.stop()
