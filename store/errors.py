"""The errors that the command line turns into one line."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something the user gave cannot be used. The message names the cause and the way out."""


class StoreError(RuntimeError):
    """The database could not be written or read just now (a full disk, a lock). What it held is safe."""


class RunFailed(RuntimeError):
    """Work stopped for a reason that is not the input's fault. What was finished is stored."""


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among the known ones, with the nearest as a suggestion."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {', '.join(choices)}."
    return InputError(f"Unknown {what}: {name!r}. {hint}")
