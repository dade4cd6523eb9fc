"""Runs a model's program on one input after another, under limits. It is never told the expected outputs.

The argument is a socket's descriptor. The job comes over it in `marshal`'s format, and then an empty line for each
test. The input is on stdin and the output goes to stdout, both of them files that the grader resets between tests.
The reply to each test is a line: "done", "syntax", "timeout", "crashed", "exited" or "raised NAME".

Starting Python is most of the cost of a short test, so slow modules are imported only where they are needed.
"""

from __future__ import annotations

import atexit
import builtins
import gc
import io
import marshal
import os
import resource
import sys
from types import CodeType, ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Iterator
    from importlib.machinery import ModuleSpec
    from typing import Any
else:
    import _signal as signal  # the same functions, without the import of `enum`

_RECURSION_LIMIT = _DIGITS_LIMIT = 50_000
_NEW_PROCESS = ("os.fork", "os.forkpty", "os.exec", "os.posix_spawn", "os.system", "subprocess.Popen")


def main() -> None:
    requests = os.fdopen(int(sys.argv[1]), "rb")
    job = marshal.load(requests)
    sys.set_int_max_str_digits(_DIGITS_LIMIT)
    code = _compile(job["code"])
    module = _prepared_module(_needed(job["imports"], code) if code else "", job["numpy_folder"])
    _reply("started")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    gc.freeze()  # or each child would copy this process's memory in its first collection
    for _ in requests:
        if code is None:
            _reply("syntax")
        elif child := os.fork():
            _reply(_outcome(os.waitpid(child, 0)[1], is_script=not job["function"]))
        else:
            _confine(job)
            try:
                if job["function"]:
                    _answer_calls(code, module, job, requests)
                else:
                    _run_script(code, module)
            except Exception as error:
                _reply(f"raised {type(error).__name__}")
            finally:
                os._exit(0)


def _reply(outcome: str) -> None:
    os.write(_CHANNEL, f"{outcome}\n".encode())


def _outcome(status: int, *, is_script: bool) -> str:
    if not os.WIFSIGNALED(status):
        return "done" if is_script else "exited"  # a script's exit status does not count
    return "timeout" if os.WTERMSIG(status) == signal.SIGPROF else "crashed"


def _needed(imports: dict[str, set[str]], code: CodeType) -> str:
    """Those of the import statements that define a name which the code looks up. The rest would only take time."""
    names, blocks = set(), [code]
    for block in blocks:
        names |= set(block.co_names)
        blocks += [inner for inner in block.co_consts if isinstance(inner, CodeType)]
    can_hide_names = names & {"eval", "exec", "globals", "locals", "vars"}
    return "\n".join(statement for statement, defined in imports.items() if can_hide_names or defined & names)


def _prepared_module(imports: str, numpy_folder: str) -> ModuleType:
    """The module in which a program runs, with the imports that LiveCodeBench gives it."""

    class NumpyFinder:
        """Of the installed packages, only NumPy can be imported."""

        @staticmethod
        def find_spec(name: str, path: object, target: object = None) -> ModuleSpec | None:
            if name != "numpy":
                return None
            from importlib.machinery import PathFinder

            return PathFinder.find_spec(name, [numpy_folder])

    sys.meta_path.append(NumpyFinder)
    vars(builtins).update(exit=sys.exit, quit=sys.exit)
    module = ModuleType("solution")
    exec(imports, vars(module))
    del sys.argv[1:]
    return module


def _compile(source: str) -> CodeType | None:
    """The program, or None if it is not Python.

    LiveCodeBench runs a script as a function's body. So one that needs that, for `return` or `nonlocal`, gets it.
    """
    for build in (_as_script, _as_function):
        try:
            return build(source)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
    return None


def _as_script(source: str) -> CodeType:
    return compile(source, "solution", "exec", dont_inherit=True)


def _as_function(source: str) -> CodeType:
    import ast

    statements = ast.parse(source).body
    imports = [node for node in statements if isinstance(node, ast.Import | ast.ImportFrom)]
    wrapper = ast.parse("def _script(): pass\n_script()")
    assert isinstance(wrapper.body[0], ast.FunctionDef)
    wrapper.body[0].body += [node for node in statements if node not in imports]
    return compile(ast.Module([*imports, *wrapper.body], []), "solution", "exec", dont_inherit=True)


def _confine(job: dict[str, Any]) -> None:
    limits = {resource.RLIMIT_AS: job["memory_bytes"], resource.RLIMIT_FSIZE: job["output_bytes"]}
    for limit, value in {**limits, resource.RLIMIT_NPROC: 64, resource.RLIMIT_CORE: 0}.items():
        try:
            resource.setrlimit(limit, (value, value))
        except (ValueError, OSError):  # macOS, or a lower limit that is already set
            continue
    sys.addaudithook(_refuse_processes)
    sys.setrecursionlimit(_RECURSION_LIMIT)
    if "random" in sys.modules:
        sys.modules["random"].seed(0)  # so that grading again gives the same verdict
    signal.setitimer(signal.ITIMER_PROF, job["cpu_s"])


def _refuse_processes(event: str, _: object) -> None:
    if event in _NEW_PROCESS:  # the kernel does not hold root to RLIMIT_NPROC
        raise PermissionError(event)


def _run_script(code: CodeType, prepared: ModuleType) -> None:
    """Run a script, and then those steps of Python's exit that can still print. The rest is slower than most tests."""
    sys.modules["grader"], sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    vars(sys.modules["__main__"]).update(vars(prepared), __name__="__main__")
    try:  # noqa: SIM105 (contextlib is slow to import)
        exec(code, vars(sys.modules["__main__"]))
    except SystemExit:
        pass
    if "threading" in sys.modules:
        sys.modules["threading"]._shutdown()  # waits for the script's threads
    atexit._run_exitfuncs()
    _flush([each for each in gc.get_objects() if type(each) in (io.TextIOWrapper, io.BufferedWriter)])
    del sys.modules["__main__"]
    gc.collect()  # an object may print as it is deleted
    _flush([sys.stdout, sys.__stdout__])


def _flush(streams: list[Any]) -> None:
    for stream in streams:
        try:
            stream.flush()
        except (ValueError, AttributeError):  # it is closed, or is the script's own stand-in for a file
            continue


def _answer_calls(code: CodeType, module: ModuleType, job: dict[str, Any], requests: Iterator[bytes]) -> None:
    """Call one function for every test, with a JSON argument from each line of the input, and write its result."""
    import json

    inputs, results = os.dup(0), os.dup(1)
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)  # what the function prints is not its answer
    sys.modules["solution"] = module
    exec(code, vars(module))
    function = getattr(module.Solution() if "class Solution" in job["code"] else module, job["function"])
    while True:
        signal.setitimer(signal.ITIMER_PROF, 0)
        with os.fdopen(os.dup(inputs), "rb") as file:
            arguments = [json.loads(line) for line in file if line.strip()]
        signal.setitimer(signal.ITIMER_PROF, job["cpu_s"])
        result = function(*arguments)
        signal.setitimer(signal.ITIMER_PROF, job["cpu_s"])
        with os.fdopen(os.dup(results), "w") as output:
            output.write(_as_json(result))
        _reply("done")
        next(requests)


def _as_json(result: object) -> str:
    """A result as JSON. Empty if no JSON value equals it, as with a set, or a tuple inside a list."""
    import json

    if isinstance(result, tuple):
        result = list(result)
    try:
        text = json.dumps(result, default=lambda number: int(number) if int(number) == number else float(number))
        return text if json.loads(text) == result else ""
    except (TypeError, ValueError):
        return ""


if __name__ == "__main__":
    _CHANNEL = int(sys.argv[1])
    main()
