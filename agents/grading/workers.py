"""Calling a function in another process, which is the only way to stop one for certain from any thread."""

import atexit
import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from agents.grading.verdict import GraderFault

CHILDREN = Path(__file__).resolve().parent / "children"
START_LIMIT_S = 120.0
PARALLEL = min(os.cpu_count() or 1, 4)


class OutOfTime(Exception):
    """A call used up its processor time."""


def stop(process: subprocess.Popen[Any]) -> None:
    """End a process that leads its own session, with all that it started, and wait for it."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class _Worker:
    """One process that runs `children/serve.py`, and the pipes to it."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.parameters: list[tuple[str, str, bool]] = []
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", str(CHILDREN / "serve.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the parent, which lets calls in flight finish
            )
        except OSError as error:
            raise GraderFault(f"{label} could not be started: {error}.") from None

    def ask(self, message: Mapping[str, Any], wall_s: float) -> Any:
        """Send one JSON line and return the value in the reply. The process is ended if none comes in time."""
        assert self.process.stdin is not None and self.process.stdout is not None
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            stop(self.process)

        timer = threading.Timer(wall_s, expire)
        timer.daemon = True
        timer.start()
        try:
            self.process.stdin.write(json.dumps({**message, "wall_s": wall_s}, default=str).encode() + b"\n")
            self.process.stdin.flush()
            line = self.process.stdout.readline()
        except (OSError, ValueError):  # it has died, or was closed at exit
            line = b""
        finally:
            timer.cancel()
        if not line.endswith(b"\n"):
            status = self.process.wait()
            if sys.platform == "win32":
                out_of_time = expired.is_set() and message.get("cpu_s")  # no processor timer there
            else:
                out_of_time = status == -signal.SIGPROF
            if out_of_time:
                raise OutOfTime
            cause = f"gave no result within {wall_s:g} s" if expired.is_set() else f"died with status {status}"
            raise GraderFault(f"{self.label} {cause}.")
        reply = json.loads(line)
        if "error" in reply:
            raise GraderFault(f"{self.label} failed with {reply['error']}.")
        return reply["value"]

    def close(self) -> None:
        if self.process.returncode is None:
            stop(self.process)
        for pipe in (self.process.stdin, self.process.stdout):
            with contextlib.suppress(OSError):
                assert pipe is not None
                pipe.close()


class WorkerPool:
    """A few processes that serve one function. They start when needed and end with this process."""

    def __init__(self, file: Path, function: str, label: str) -> None:
        self._file, self._function, self._label = file, function, label
        self._slots = threading.Semaphore(PARALLEL)
        self._lock = threading.Lock()
        self._idle: list[_Worker] = []
        self._all: set[_Worker] = set()
        self._owner = os.getpid()
        atexit.register(self.close)

    def call(self, arguments: Mapping[str, Any], wall_s: float, cpu_s: float | None = None) -> Any:
        """The function's result. Raises `OutOfTime` past `cpu_s`, and `GraderFault` past `wall_s` or on an error.

        Processor time is the limit that counts against an answer, so that a busy machine changes no verdict.
        """
        with self._worker() as worker:
            return worker.ask({"arguments": arguments, "cpu_s": cpu_s}, wall_s)

    def parameters(self) -> list[tuple[str, str, bool]]:
        """The function's parameters: name, kind as `inspect` calls it, and whether it is required."""
        with self._worker() as worker:
            return worker.parameters

    def close(self) -> None:
        """End every worker. A later call starts another."""
        with self._lock:
            workers, self._all, self._idle = self._all, set(), []
        if self._owner == os.getpid():  # after a fork, the workers are the parent's
            for worker in workers:
                worker.close()

    @contextlib.contextmanager
    def _worker(self) -> Iterator[_Worker]:
        """Lend an idle worker, or a new one. One whose call fails is not used again."""
        with self._slots:
            with self._lock:
                if self._owner != os.getpid():  # after a fork, the workers are the parent's
                    self._owner, self._all, self._idle = os.getpid(), set(), []
                for dead in [worker for worker in self._idle if worker.process.poll() is not None]:
                    self._idle.remove(dead)
                    self._all.remove(dead)
                    dead.close()
                fresh = not self._idle
                worker = _Worker(self._label) if fresh else self._idle.pop()
                self._all.add(worker)
            try:
                if fresh:
                    start = {"file": str(self._file), "function": self._function, "sys_path": [*filter(None, sys.path)]}
                    worker.parameters = worker.ask(start, START_LIMIT_S)
                yield worker
            except BaseException:
                worker.close()
                with self._lock:
                    self._all.discard(worker)
                raise
            with self._lock:
                if worker in self._all:
                    self._idle.append(worker)
