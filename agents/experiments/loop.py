"""Running async work from synchronous code, in a script or in a notebook whose own loop is already running."""

import asyncio
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
_DEAF_S = 10.0  # how long the loop has to take notice of an interrupt


def run_async(work: Coroutine[Any, Any, T]) -> T:
    """Run on a loop in a thread of its own. An interrupt cancels the work and waits for it; a second does not wait."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    heard = threading.Event()
    ended = threading.Event()

    def turn() -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(asyncio.wait([task]))
        finally:
            ended.set()
            heard.set()

    threading.Thread(target=turn, name="thinkfirst-loop", daemon=True).start()
    try:
        while not ended.wait(0.2):  # an endless wait cannot be interrupted on Windows
            pass
    except KeyboardInterrupt:
        with suppress(RuntimeError):  # the loop has just closed
            loop.call_soon_threadsafe(task.cancel)
            loop.call_soon_threadsafe(heard.set)
        if not heard.wait(_DEAF_S):  # the user's code is in a loop that never awaits
            raise
        ended.wait()
        if not task.cancelled():
            task.exception()
        raise
    return task.result()
