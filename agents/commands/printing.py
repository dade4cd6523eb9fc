"""Keeping stdout for a command's result, whatever the user's own code prints."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

_STDOUT, _STDERR = 1, 2


@contextmanager
def prints_to_stderr(on: bool = True) -> Iterator[None]:
    """Send to stderr all that is printed, by Python, by a compiled library or by a child process."""
    if not on:
        yield
        return
    sys.stdout.flush()
    kept = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, _STDOUT)
        os.close(kept)
