"""Reading a run's traces without holding them all, or a transaction, while they are worked on."""

from collections.abc import Iterator, Sequence

from store.database import Database
from store.trace import Trace, get_traces

PAGE_SIZE = 200


def pages(database: Database, trace_ids: Sequence[int]) -> Iterator[list[Trace]]:
    """The traces with these ids, in order, a page at a time."""
    for start in range(0, len(trace_ids), PAGE_SIZE):
        with database.read() as connection:
            page = get_traces(connection, trace_ids[start : start + PAGE_SIZE])
        yield page
