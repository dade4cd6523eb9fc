"""Runs a model's code and then its tests, under limits. The job is JSON on stdin.

The only output is the job's secret marker and an outcome. Code that exits early, with any status, never writes it.
"""

import ast
import contextlib
import importlib
import json
import os
import random
import resource
import signal
import sys
from typing import Any

_NEW_PROCESS = ("os.fork", "os.forkpty", "os.exec", "os.posix_spawn", "os.system", "subprocess.Popen")


def main() -> None:
    job = json.load(sys.stdin)
    channel, write, leave = os.dup(1), os.write, os._exit

    def finish(outcome: str) -> None:
        write(channel, f"{job['marker']} {outcome}\n".encode())
        leave(0)

    _confine(job)
    signal.signal(signal.SIGALRM, lambda *_: finish("timeout"))
    signal.alarm(job["wall_s"])
    write(channel, f"{job['marker']} started\n".encode())
    try:
        finish(_run(job))
    except AssertionError:
        finish("assertion")
    except BaseException as error:  # SystemExit too
        finish(f"raised {type(error).__name__}")


def _confine(job: dict[str, Any]) -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    output = os.open("output", os.O_WRONLY | os.O_CREAT)  # a file, so that the limit on file size caps it
    os.dup2(output, 1)
    os.dup2(output, 2)
    for limit, value in (
        (resource.RLIMIT_CPU, job["cpu_s"]),
        (resource.RLIMIT_AS, job["memory_bytes"]),
        (resource.RLIMIT_FSIZE, job["output_bytes"]),
        (resource.RLIMIT_NPROC, 64),
        (resource.RLIMIT_CORE, 0),
    ):
        with contextlib.suppress(ValueError, OSError):  # macOS, or a lower limit that is already set
            resource.setrlimit(limit, (value, value))

    def refuse_processes(event: str, _: object) -> None:
        if event in _NEW_PROCESS:  # the kernel does not hold root to RLIMIT_NPROC
            raise PermissionError(event)

    sys.addaudithook(refuse_processes)


def _run(job: dict[str, Any]) -> str:
    solution = next(filter(None, (_parse(source, job["prose_follows"]) for source in job["readings"])), None)
    if solution is None:
        return "syntax"
    module = sys.modules["solution"] = type(sys)("solution")  # not __main__, so that a demo under that guard is idle
    scope = vars(module)
    for tree in filter(None, map(_parse, job["context"])):
        with contextlib.suppress(Exception):  # a problem in words may happen to parse
            exec(compile(tree, "context", "exec"), scope)
    _define(solution, scope)
    random.seed(0)  # some tests draw their inputs
    before = dict(scope)
    if _names_given(ast.parse(job["tests"])) & set(scope):
        scope = dict(scope)  # the tests' own `check` must not replace a helper of the solution's
    if "unittest" in job["tests"]:  # its `main` would look for the tests in another module, and then exit
        vars(importlib.import_module("unittest"))["main"] = lambda *_, **__: None
    exec(compile(job["tests"], "tests", "exec"), scope)
    for name, test in list(scope.items()):
        if test is before.get(name):
            continue
        code = getattr(test, "__code__", None)
        if isinstance(test, type):
            _run_test_class(test)
        elif name.startswith("test") and code and not code.co_argcount:
            test()
    return "passed"


def _run_test_class(tests: type) -> None:
    """Run a class of tests, written for `unittest` or for pytest. Any other class is left alone."""
    unittest = sys.modules.get("unittest")
    if unittest and issubclass(tests, unittest.TestCase):
        result = unittest.TestResult()
        unittest.defaultTestLoader.loadTestsFromTestCase(tests).run(result)
        if not result.wasSuccessful():
            raise RuntimeError if result.errors else AssertionError
    elif tests.__name__.startswith("Test"):
        for name in [name for name in dir(tests) if name.startswith("test") and callable(getattr(tests, name))]:
            instance = tests()
            if hasattr(instance, "setup_method"):
                instance.setup_method()
            getattr(instance, name)()


def _names_given(tests: ast.Module) -> set[str]:
    """The names that the tests define or assign at their top level."""
    names = {node.name for node in tests.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    targets = [target for node in tests.body if isinstance(node, ast.Assign) for target in node.targets]
    return names | {target.id for target in targets if isinstance(target, ast.Name)}


def _define(solution: ast.Module, scope: dict[str, Any]) -> None:
    """Run the solution. A demo under its last definition may ask for input, or fail checks of its own."""
    kinds = (ast.FunctionDef, ast.ClassDef)
    end = max((at for at, node in enumerate(solution.body, 1) if isinstance(node, kinds)), default=len(solution.body))
    exec(compile(ast.Module(solution.body[:end], []), "solution", "exec"), scope)
    with contextlib.suppress(AssertionError, EOFError):
        exec(compile(ast.Module(solution.body[end:], []), "solution", "exec"), scope)


def _parse(source: str, prose_follows: bool = False) -> ast.Module | None:
    """The code without its own top-level prints and asserts, which are examples; None if it is not Python."""
    try:
        tree = ast.parse(source)
        compile(tree, "solution", "exec")  # `return` outside a function parses, but does not compile
    except SyntaxError as error:
        lines, kept = source.split("\n"), (error.lineno or 1) - 1
        if prose_follows and 0 < kept < len(lines) and lines[kept][:1].strip():
            return _parse("\n".join(lines[:kept]))
        return None
    except ValueError:  # a NUL, or half of a character
        return None
    tree.body = [node for node in tree.body if not _is_example(node)]
    return tree


def _is_example(node: ast.stmt) -> bool:
    match node:
        case ast.Assert() | ast.Expr(ast.Call(ast.Name("print"))):
            return True
    return False


if __name__ == "__main__":
    main()
