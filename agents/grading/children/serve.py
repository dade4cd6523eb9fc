"""A worker: calls one function of one file for each JSON line on stdin, and answers with a JSON line."""

import contextlib
import importlib.util
import inspect
import json
import os
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

MEMORY_BYTES = 2 * 2**30


def main() -> None:
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):  # the function may print or read, and must not touch the conversation
        os.dup2(nothing, stream)

    def reply(**message: object) -> None:
        replies.write(json.dumps(message, default=_plain) + "\n")
        replies.flush()

    start = json.loads(requests.readline())
    sys.path[:] = start["sys_path"]
    _limit(start["wall_s"], None)
    try:
        function = _load(Path(start["file"]), start["function"])
        parameters = inspect.signature(function).parameters.values()
    except BaseException as error:  # whatever the file raises, sys.exit included, is reported as its fault
        return reply(error=_describe(error, start["file"]))
    _limit(0, None)
    reply(value=[[p.name, p.kind.name, p.default is p.empty] for p in parameters])
    for line in requests:
        request = json.loads(line)
        _limit(request["wall_s"], request["cpu_s"])
        try:
            reply(value=function(**request["arguments"]))
        except BaseException as error:
            reply(error=_describe(error, start["file"]))
        _limit(0, None)
    return None


def _load(file: Path, name: str) -> Callable[..., Any]:
    sys.path.append(str(file.parent))  # last, so that a neighbour named like a library does not hide it
    sys.dont_write_bytecode = True  # cached bytecode would miss an edit made within the same second
    spec = importlib.util.spec_from_file_location(f"grader_{file.stem}", file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        raise LookupError(f"it defines no function {name!r}")
    return function


def _limit(wall_s: float, cpu_s: float | None) -> None:
    """Timers whose signals end the process even inside C code, and even if the parent has been killed."""
    if sys.platform == "win32":
        return
    import resource

    signal.setitimer(signal.ITIMER_REAL, wall_s and wall_s + 1)  # after the parent's own
    signal.setitimer(signal.ITIMER_PROF, cpu_s or 0)
    if cpu_s:
        with contextlib.suppress(ValueError, OSError):  # macOS, or a lower limit that is already set
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))


def _plain(value: Any) -> object:
    """NumPy's scalars as Python's, and anything else as text."""
    return value.item() if hasattr(value, "item") else repr(value)


def _describe(error: BaseException, file: str) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return " ".join(f"{type(error).__name__}: {error}".split())[:300] + (f" (line {lines[-1]})" if lines else "")


if __name__ == "__main__":
    main()
