"""Importing this has each SQL statement compiled once, where every command of every test would compile it anew."""

from sqlalchemy.util import LRUCache

from store.database import Database

_COMPILED = LRUCache(2000)
with Database.in_memory() as _first:
    _DIALECT = _first._engine.dialect  # the dialect object is part of the key of a compiled statement
_start_engine = Database._start_engine


def _start_sharing_engine(database, uri):
    _start_engine(database, uri)
    database._engine.dialect = _DIALECT
    database._engine.update_execution_options(compiled_cache=_COMPILED)


Database._start_engine = _start_sharing_engine
