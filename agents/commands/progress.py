"""What the terminal shows during long work: progress, an interruption, and what the user's own code prints."""

from __future__ import annotations

import os
import shlex
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import typer

from store.commands.output import console, duration, notice

_LINE_EVERY_S = 30.0  # in a log file, where a bar cannot be redrawn
_STDOUT, _STDERR = 1, 2  # file descriptors
_interrupts: list[int] = []  # the signals that have come inside `interruptible`


class Meter:
    """A bar on a terminal, and a line now and then in a log. Time left is from the rate of the new work alone."""

    def __init__(self, total: int, stored: int) -> None:
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
        from rich.table import Column

        self._total, self._stored = total, stored
        self._started = self._last_line = time.monotonic()
        out = console(stderr=True)
        status = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
        columns = (BarColumn(bar_width=14), MofNCompleteColumn(), status)
        self._bar = Progress(
            *columns, console=out, transient=True, expand=True, disable=not out.is_terminal, redirect_stdout=False
        )
        self._task = self._bar.add_task("starting", total=total)

    def __enter__(self) -> Meter:
        if _interrupts:  # Python drops an exception in a finaliser, and so do some libraries while they are imported
            raise KeyboardInterrupt
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def update(self, done: int, new: int, status: str, name: str = "") -> None:
        """Show that ``done`` problems are finished, of which ``new`` needed a model."""
        now = time.monotonic()
        left = max(0, self._total - self._stored - new)
        eta = f", {duration(round((now - self._started) / new * left))} left" if new and left else ""
        text = f"{status}{eta}  {name}".rstrip()
        self._bar.update(self._task, completed=done, description=text)
        if self._bar.disable and now - self._last_line >= _LINE_EVERY_S:
            self._last_line = now
            notice(f"{done}/{self._total} {text}")


@contextmanager
def interruptible() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C. Either is also noted, so that no `Meter` starts work after one that was swallowed."""

    def interrupt(number: int, frame: object) -> None:
        _interrupts.append(number)
        raise KeyboardInterrupt

    handled = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, interrupt) for number in handled}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        _interrupts.clear()


@contextmanager
def resumable(context: typer.Context) -> Iterator[None]:
    """On Ctrl-C or SIGTERM, say how to go on."""
    try:
        with interruptible():
            yield
    except KeyboardInterrupt:
        notice(f"Interrupted. All finished work is stored. To resume: {this_command(context)}", "yellow")
        raise


def this_command(context: typer.Context) -> str:
    """The command line that is running, as the user could type it again."""
    program = [Path(sys.executable).name, sys.argv[0]] if sys.argv[0].endswith("cli.py") else ["thinkfirst"]
    return shlex.join([*program, *(context.obj or ())])


@contextmanager
def prints_to_stderr(on: bool = True) -> Iterator[None]:
    """Send to stderr all that is printed, by Python, by a compiled library or by a child process."""
    if not on:
        yield
        return
    sys.stdout.flush()
    real_stdout = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(real_stdout, _STDOUT)
        os.close(real_stdout)
