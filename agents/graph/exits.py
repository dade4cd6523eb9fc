"""Ending a graph that will not end well by itself, without ending the process."""

import asyncio
from collections.abc import Coroutine
from typing import Any


class GraphEnded(BaseException):
    """The problem's error. It is no ``Exception``, so that a graph's own loop of retries does not catch it."""


def contain_exits() -> None:
    """From now on, ``sys.exit`` in a task of the running loop raises ``GraphEnded``. asyncio would stop the loop."""
    asyncio.get_running_loop().set_task_factory(_task)


def _task(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> asyncio.Task[Any]:
    task = asyncio.Task(without_exit(work), loop=loop, **options)
    task.add_done_callback(lambda _: work.close())  # if it was cancelled before it began, nothing awaited it
    return task


async def without_exit(work: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await work
    except SystemExit as error:
        raise GraphEnded(f"It called sys.exit({error.code!r}).").with_traceback(error.__traceback__) from None
