"""Running model-written code: under bubblewrap, or bare where the user has opted in."""

import contextlib
import functools
import importlib.util
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO

from agents.grading.verdict import GraderFault
from agents.grading.workers import CHILDREN, PARALLEL, stop

CPU_LIMIT_S = 5
WALL_LIMIT_S = 20  # for code that sleeps; far above the first, so that a busy machine changes no verdict
MEMORY_BYTES = 2**30
OUTPUT_BYTES = 2**20  # of what is printed, and of each file written
SCRATCH_BYTES = 2**24

_WITHOUT_SANDBOX = (
    "If this machine is itself a throwaway container, or you trust the code, `thinkfirst regrade --allow-unsandboxed` "
    "grades it here, with your files and network in its reach."
)
_SLOTS = threading.Semaphore(PARALLEL)
_KILLED = (-9, 137)  # SIGKILL, which is how the processor limit ends a program: bare, and as bubblewrap reports it


@dataclass(frozen=True, slots=True)
class Program:
    """A solution and its tests."""

    readings: Sequence[str]  # of the solution; the first that compiles is run
    tests: str
    context: Sequence[str] = ()  # run first where they compile: the problem's own code, and the reply's helpers
    prose_follows: bool = False  # the solution had no fence, so words may follow it


def sandbox_status() -> tuple[bool, str]:
    """Whether model-written code can be run in a sandbox here, found by running some; if not, why and what to do."""
    jail, detail = _find_jail(shutil.which("bwrap"))
    return (True, detail) if jail else (False, f"{detail} {_WITHOUT_SANDBOX}")


def run_program(program: Program) -> str:
    """Run in the sandbox if there is one, and else bare: the caller must have the user's consent to that.

    Returns "passed", "assertion", "syntax", "timeout", "exited" or "raised NAME".
    """
    with _SLOTS:
        return _run(_jail(), program)


@contextlib.contextmanager
def started(child: str, stdin: IO[bytes], stdout: IO[bytes], stderr: IO[bytes], channel: int) -> Iterator[None]:
    """Keep a program of `children` running in a sandbox of its own, or bare as `run_program` would.

    It inherits the descriptor `channel`, whose number is its argument.
    """
    with _SLOTS, _process(_jail(), child, stdin, stdout, stderr, [channel]):
        yield


@functools.cache
def numpy_folder() -> Path:
    """The folder in which NumPy is installed. The sandbox shows NumPy, and nothing else from there."""
    spec = importlib.util.find_spec("numpy")
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent.parent


def _jail() -> list[str]:
    if sys.platform == "win32":
        raise GraderFault("Code cannot be graded on Windows, which lacks the resource limits. Regrade under WSL.")
    return _find_jail(shutil.which("bwrap"))[0] or []


def _python() -> Path:
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def _visible_paths() -> list[str]:
    """Python, NumPy and the folders of libraries. The rest of /usr may hold an application's data, or our cache."""
    prefixes = [Path("/"), Path("/usr"), Path("/usr/local"), Path(sys.base_prefix), Path(sys.base_prefix).resolve()]
    paths = [prefix / name for prefix in prefixes for name in ("lib", "lib64")]
    paths += [_python(), numpy_folder() / "numpy", numpy_folder() / "numpy.libs"]
    paths += map(Path, ("/etc/ld.so.cache", "/nix/store", "/usr/share/zoneinfo"))
    return [str(path) for path in dict.fromkeys(paths) if not any(other in path.parents for other in paths)]


@functools.cache
def _find_jail(bwrap: str | None) -> tuple[list[str] | None, str]:
    """The bubblewrap command that works here, or None, with a sentence for the user."""
    if sys.platform != "linux":
        return None, "The sandbox, bubblewrap, needs Linux. Run `thinkfirst regrade` on a Linux machine."
    if bwrap is None:
        return None, "bubblewrap is not installed. Install it: `apt install bubblewrap`, or from conda-forge."
    visible = _visible_paths()
    failure = ""
    for size in (["--size", str(SCRATCH_BYTES)], []):  # older versions cannot cap the scratch folder as a whole
        jail = [bwrap, "--unshare-all", "--die-with-parent", "--new-session", "--as-pid-1", "--cap-drop", "ALL"]
        jail += ["--dev", "/dev", *size, "--tmpfs", "/tmp", "--chdir", "/tmp"]
        jail += [word for path in visible for word in ("--ro-bind-try", path, path)]
        jail += ["--remount-ro", "/dev", "--remount-ro", "/"]
        try:
            outcome = _run(jail, Program(["answer = 42"], "assert answer == 42"))
        except GraderFault as error:
            outcome = str(error)
        if outcome == "passed":
            return jail, f"bubblewrap ({bwrap}) works."
        failure = outcome
    return None, (
        f"bubblewrap is installed but does not work here. {failure} It needs user namespaces, which containers may "
        "forbid. Ubuntu 24.04 forbids them until the AppArmor profile bwrap-userns-restrict is loaded: `apt install "
        "apparmor-profiles`, copy it from /usr/share/apparmor/extra-profiles to /etc/apparmor.d, and run "
        "`apparmor_parser -r` on it. Or run `thinkfirst regrade` on another machine."
    )


@contextlib.contextmanager
def _process(
    jail: list[str], child: str, stdin: IO[bytes], stdout: IO[bytes], stderr: IO[bytes], inherited: Sequence[int] = ()
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a program of `children` in an empty folder, and end it afterwards with all that it started."""
    source = (CHILDREN / child).read_text("utf-8")
    command = [*jail, str(_python()), "-s", "-S", "-P", "-B", "-c", source, *map(str, inherited)]
    environment = {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "OMP_NUM_THREADS": "1"}
    if libraries := os.environ.get("LD_LIBRARY_PATH"):  # some builds of Python do not start without it
        environment["LD_LIBRARY_PATH"] = libraries
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        process = subprocess.Popen(
            command,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            pass_fds=inherited,
            cwd=folder,
            env=environment,
            start_new_session=True,
        )
        try:
            yield process
        finally:
            stop(process)


def _run(jail: list[str], program: Program) -> str:
    """Run `children/program.py` under this command, which may be empty, and return the outcome."""
    marker = secrets.token_hex(16)
    limits = {"cpu_s": CPU_LIMIT_S, "wall_s": WALL_LIMIT_S, "memory_bytes": MEMORY_BYTES, "output_bytes": OUTPUT_BYTES}
    try:
        with tempfile.TemporaryFile() as job, tempfile.TemporaryFile() as output:
            job.write(json.dumps({**asdict(program), **limits, "marker": marker}).encode())
            job.seek(0)
            with (
                _process(jail, "program.py", job, output, output) as process,
                contextlib.suppress(subprocess.TimeoutExpired),
            ):
                process.wait(WALL_LIMIT_S + 2)  # the program's own alarm comes first
            output.seek(0)
            said = output.read(OUTPUT_BYTES).decode(errors="replace")
    except OSError as error:
        raise GraderFault(f"Python could not be started to run the code: {error}.") from None
    outcomes = [line.removeprefix(f"{marker} ") for line in said.splitlines() if line.startswith(marker)]
    if not outcomes:
        cause = " ".join(said.split())[-200:] or f"status {process.returncode}"
        raise GraderFault(f"Python could not be started to run the code: {cause}.")
    if outcomes[-1] != "started":
        return outcomes[-1]
    return "timeout" if process.returncode in (*_KILLED, -signal.SIGXCPU) else "exited"
