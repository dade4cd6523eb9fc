"""The ``thinkfirst`` command: mounts each package's commands, and turns errors into one line."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Annotated

import typer

import executor
import store
from agents.commands import plans, training
from agents.commands.attention import attention
from agents.commands.bench import bench
from agents.commands.doctor import doctor
from agents.commands.evaluating import evaluate
from agents.commands.help import GroupedHelp
from agents.commands.importing import import_
from agents.commands.optimizing import optimize
from agents.commands.regrade import regrade
from agents.commands.serving import serve
from agents.commands.solving import graph, solve
from agents.commands.trust import trust
from stats.commands import stats
from stats.commands.report import report
from store.commands import browsing, exporting, housekeeping
from store.commands.output import notice

app = typer.Typer(
    name="thinkfirst",
    help="Plan-conditioned diffusion language models: plan, diffuse, store, compare.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _equal_answers(kind: str, answers: Sequence[str]) -> list[list[int]]:
    """Group equal answers as the graders do. It is passed to `stats`, which may not import `agents`."""
    from agents.grading.agreement import equal_answers  # loads the graders

    return equal_answers(kind, answers)


# Commands, in the order of --help.
app.command("solve", cls=GroupedHelp)(solve)
app.command("eval", cls=GroupedHelp)(evaluate)
app.add_typer(plans.app, name="plans")
app.add_typer(training.app, name="train")
app.command("optimize", cls=GroupedHelp)(optimize)
app.command("browse")(browsing.browse)
app.command("runs")(browsing.runs)
app.command("traces")(browsing.traces)
app.command("show")(browsing.show)
app.command("label")(browsing.label)
app.command("rename")(housekeeping.rename)
app.command("delete")(housekeeping.delete)
app.command("stats", context_settings={"obj": _equal_answers})(stats)
app.command("report")(report)
app.command("serve", cls=GroupedHelp)(serve)
app.command("attention", cls=GroupedHelp)(attention)
app.command("import")(import_)
app.command("export")(exporting.export)
app.command("regrade")(regrade)
app.command("bench")(bench)
app.command("doctor", cls=GroupedHelp)(doctor)
app.command("trust")(trust)
app.command("graph", cls=GroupedHelp)(graph)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"thinkfirst {store.VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks. May stand anywhere.")] = False,
) -> None:
    """`main` reads --debug itself, so that it can follow a command; it is declared here for the help."""


class _WarningPrinter(logging.Handler):
    """Prints the libraries' warnings as plain lines on stderr, each once."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._seen: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message not in self._seen:
            self._seen.add(message)
            notice(message, "yellow")


def _report(error: BaseException) -> int:
    """Print the one line for an error, and give the exit status."""
    if isinstance(error, KeyboardInterrupt | typer.Abort):
        return 130
    if isinstance(error, BrokenPipeError):  # the reader of a pipe, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    if hasattr(error, "format_message"):  # a usage error
        if message := error.format_message():
            if message.startswith("Usage:"):  # a whole page of help
                typer.echo(message)
            else:
                notice(f"Error: {message}", "red")
        return 2
    if isinstance(error, store.InputError | executor.InputError):
        notice(f"Error: {error}", "red")
        return 2
    if isinstance(error, store.StoreError | store.RunFailed | OSError):
        notice(f"Error: {error}", "red")
    else:
        notice(f"Error: {type(error).__name__}: {error} (--debug shows where)", "red")
    return 1


@cache
def _command() -> Callable[..., object]:
    """The application as a callable. It is cached, since Typer reads every command's signature to build it."""
    return typer.main.get_command(app)


def _collect_garbage_less_often() -> None:
    """Imports make a million objects that live to the end. Scanning them repeatedly takes a fifth of a short run."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. The status is 0 done, 1 failed, 2 bad input, 130 interrupted."""
    if argv is None:  # run as a program, not called from other code
        _collect_garbage_less_often()
    given = list(sys.argv[1:] if argv is None else argv)
    end = given.index("--") if "--" in given else len(given)
    arguments = [argument for argument in given[:end] if argument != "--debug"] + given[end:]
    debug = arguments != given
    handler = _WarningPrinter()
    loggers = [logging.getLogger(package) for package in ("agents", "executor", "stats", "store")]
    for logger in loggers:
        logger.addHandler(handler)
    try:
        status = _command()(arguments, prog_name="thinkfirst", standalone_mode=False, obj=arguments)
        sys.stdout.flush()
        return status if isinstance(status, int) else 0
    except (Exception, KeyboardInterrupt) as error:
        if debug:
            raise
        return _report(error)
    finally:
        for logger in loggers:
            logger.removeHandler(handler)


if __name__ == "__main__":
    sys.exit(main())
