"""Runs, traces and generations in one SQLite file."""

from store.errors import InputError, RunFailed, StoreError
from store.frames import runs, traces

VERSION = "0.3.0"

__all__ = ["VERSION", "InputError", "RunFailed", "StoreError", "runs", "traces"]
