"""Runs, traces and generations in one SQLite file."""

from store.errors import InputError, RunFailed, StoreError

VERSION = "0.1.0"

__all__ = ["VERSION", "InputError", "RunFailed", "StoreError"]
