"""Runs, traces and generations in one SQLite file."""

from store.errors import InputError, StoreError

__all__ = ["InputError", "StoreError"]
