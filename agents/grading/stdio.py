"""Programs that are judged by their output for given inputs, by the rules of LiveCodeBench (Jain et al. 2024).

A program reads stdin and prints, unless the problem names a function to call. Outputs are compared here, outside
the sandbox, so the program cannot read what is expected of it.
"""

import contextlib
import functools
import importlib
import json
import marshal
import re
import socket
import tempfile
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from itertools import zip_longest
from typing import IO

from agents.grading import sandbox
from agents.grading.answers import spoken_text
from agents.grading.stored_tests import Case, check_stored, stored_cases
from agents.grading.verdict import GraderFault, Judgement, Submission
from agents.grading.workers import START_LIMIT_S
from agents.thinking import after_thinking

CPU_LIMIT_S = 6  # for each test. LiveCodeBench counts these seconds on the clock.
WALL_LIMIT_S = 30  # for code that sleeps; far above the first, so that a busy machine changes no verdict
MEMORY_BYTES = 4 * 2**30
OUTPUT_BYTES = 2**26

# LiveCodeBench imports these for every program. The order decides between equal names: `pow` must be the built-in.
_MODULES = (
    *("string", "re", "datetime", "collections", "heapq", "bisect", "copy", "math", "random", "statistics"),
    *("itertools", "functools", "operator", "io", "sys", "json"),
)
_STARRED = (*_MODULES, "builtins", "typing")
_LINE = re.compile(r"^.*$", re.MULTILINE)
_WORD = re.compile(r"\S+")
_WHOLE_JSON_LENGTH = 2**20  # up to this, an expected result is parsed whole, which can take thirty times its memory
_LIST_MARKS = re.compile(r"[\[\],\s]*")
_FAILURES = ("syntax", "timeout", "crashed", "exited", "raised")
_REASONS = {"passed": None, "wrong-output": "wrong-answer", "timeout": "timeout"}


def judge(submission: Submission) -> Judgement:
    """Run the reply's program on each test in turn, until one fails."""
    code = program_of(submission)
    if code is None:
        return Judgement(None, "none", "no-answer")
    check_tests(submission)
    outcome = _run_tests(code, str(submission.fields.get("entry_point") or ""), _cases(submission))
    return Judgement(code, f"fence+{outcome.replace(' ', '-')}", _REASONS.get(outcome, "code-error"))


def program_of(submission: Submission) -> str | None:
    """The lines between the last two lines that have a fence, in what follows the model's thinking."""
    lines = (after_thinking(spoken_text(submission)[0]) or "").split("\n")
    fences = [number for number, line in enumerate(lines) if "```" in line]
    if len(fences) < 2:
        return None
    return "\n".join(lines[fences[-2] + 1 : fences[-1]]).rstrip() or None


def has_tests(submission: Submission) -> bool:
    """Whether the problem has inputs and outputs, in its fields or in the cache."""
    return bool(_given_cases(submission) or _stored_names(submission))


def check_tests(submission: Submission) -> None:
    """Raise `GraderFault` if some of the problem's tests are missing from the cache."""
    for name in _stored_names(submission):
        check_stored(name)


def same_output(printed: str, expected: str) -> bool:
    """Whether each line is the same, as text or as exact numbers, apart from the space around it."""
    printed, expected = printed.strip(), expected.strip()
    if printed == expected:
        return True
    if printed.count("\n") != expected.count("\n"):
        return False
    return all(map(_same_line, _pieces(_LINE, printed), _pieces(_LINE, expected)))


def _same_line(printed: str, expected: str) -> bool:
    if printed.strip() == expected.strip():
        return True
    pairs = zip_longest(_pieces(_WORD, printed), _pieces(_WORD, expected), fillvalue="missing")
    try:
        return all(Decimal(given) == Decimal(wanted) for given, wanted in pairs)
    except InvalidOperation:
        return False


def _pieces(pattern: re.Pattern[str], text: str) -> Iterator[str]:
    """One at a time, since a list of short lines or words takes twenty times the memory of its text."""
    return (match[0] for match in pattern.finditer(text))


def _same_result(returned: str, expected: str) -> bool:
    """Whether a function's result equals the expected one. Both are JSON."""
    if returned and returned == expected:
        return True
    try:
        if len(expected) > _WHOLE_JSON_LENGTH:
            return _same_long_result(returned, expected)
        wanted = json.loads(expected, parse_int=_whole_number)
    except (ValueError, RecursionError):
        raise GraderFault(f"A test expects {expected[:60]!r}, but a function's result must be JSON.") from None
    # An escaped character takes up to 12 places. A longer result is wrong, and could take gigabytes to parse.
    if len(returned) > 12 * len(expected) + 1000:
        return False
    try:
        return bool(json.loads(returned, parse_int=_whole_number) == wanted)
    except (ValueError, RecursionError):
        return False


def _same_long_result(returned: str, expected: str) -> bool:
    """Compare up to the first difference. Raises `ValueError` if the expected text is not JSON before that."""
    given = _items(returned)
    for wanted in _items(expected):
        try:
            if next(given) != wanted:
                return False
        except (ValueError, RecursionError):
            return False
    return True


def _items(text: str) -> Iterator[tuple[str, object]]:
    """The values in a JSON text's nested lists, one at a time, each with the brackets and commas before it."""
    decoder, at = json.JSONDecoder(parse_int=_whole_number), 0
    while match := _LIST_MARKS.match(text, at):
        marks = "".join(match[0].split())
        if match.end() == len(text):
            yield marks, ...  # the end, which no JSON value equals
            return
        value, at = decoder.raw_decode(text, match.end())
        yield marks, value


def _whole_number(digits: str) -> int | Decimal:
    """`int` refuses very long numbers, and `Decimal` takes three times its memory."""
    return int(digits) if len(digits) < 100 else Decimal(digits)


def _given_cases(submission: Submission) -> list[Case]:
    tests = submission.fields.get("test")
    if not isinstance(tests, list):
        return []
    if not all(isinstance(test, dict) and {"input", "output"} <= set(test) for test in tests):
        return []
    return [Case(str(test["input"]), str(test["output"])) for test in tests]


def _stored_names(submission: Submission) -> list[str]:
    names = submission.fields.get("stored_tests")
    return list(map(str, names)) if isinstance(names, list) else []


def _cases(submission: Submission) -> Iterator[Case]:
    yield from _given_cases(submission)
    for name in _stored_names(submission):
        yield from stored_cases(name)


@functools.cache
def _given_imports() -> dict[str, set[str]]:
    """LiveCodeBench's import statements in their order, each with the names that it is the last to define."""
    statement_of: dict[str, str] = {}
    for name in _STARRED:
        module = importlib.import_module(name)
        public = getattr(module, "__all__", [each for each in dir(module) if not each.startswith("_")])
        statement_of |= dict.fromkeys(public, f"from {name} import *")
    statement_of |= {name: f"import {name}" for name in _MODULES}
    names: dict[str, set[str]] = {f"from {name} import *": set() for name in _STARRED}
    for name, statement in statement_of.items():
        names.setdefault(statement, set()).add(name)
    return names


def _run_tests(code: str, function: str, cases: Iterator[Case]) -> str:
    """Return "passed", "wrong-output", or the failure that `children/stdio.py` reports."""
    job = {
        "code": code,
        "function": function,
        "imports": _given_imports(),
        "numpy_folder": str(sandbox.numpy_folder()),
        "cpu_s": CPU_LIMIT_S,
        "memory_bytes": MEMORY_BYTES,
        "output_bytes": OUTPUT_BYTES,
    }
    is_right = _same_result if function else same_output
    try:
        with _started(job) as runner:
            for case in cases:
                outcome, output = runner.run(case.input)
                if outcome != "done":
                    return outcome
                if not is_right(output, case.output):
                    return "wrong-output"
    except OSError as error:
        raise GraderFault(f"The code could not be run: {error}.") from None
    return "passed"


class _Runner:
    """The socket to a sandbox that runs one program, and the files that are its stdin and stdout."""

    def __init__(self, channel: socket.socket, replies: IO[bytes], stdin: IO[bytes], stdout: IO[bytes]) -> None:
        self._channel, self._replies, self._stdin, self._stdout = channel, replies, stdin, stdout

    def ask(self, request: bytes, wall_s: float) -> str:
        """Send a request and return the reply."""
        self._channel.settimeout(wall_s)
        try:
            self._channel.sendall(request)
            return self._replies.readline(100).decode(errors="replace").strip() or "exited"
        except TimeoutError:
            return "timeout"
        except ConnectionError:
            return "exited"

    def run(self, text: str) -> tuple[str, str]:
        """Run the program on this input. Returns the outcome and the output."""
        _rewrite(self._stdin, text.encode(errors="replace"))
        _rewrite(self._stdout, b"")
        outcome = self.ask(b"\n", WALL_LIMIT_S)
        if outcome != "done":
            # The program can write to the socket too, so it must not be able to claim a pass.
            return outcome if outcome.partition(" ")[0] in _FAILURES else "crashed", ""
        self._stdout.seek(0)
        return outcome, self._stdout.read().decode(errors="replace")


def _rewrite(file: IO[bytes], content: bytes) -> None:
    """Replace a file's content, and rewind it for the program, which shares its position."""
    file.seek(0)
    file.truncate()
    if file.write(content) != len(content):
        raise OSError("the temporary folder is full")
    file.seek(0)


@contextlib.contextmanager
def _started(job: dict[str, object]) -> Iterator[_Runner]:
    ours, theirs = socket.socketpair()
    with (
        ours,
        theirs,
        ours.makefile("rb") as replies,
        tempfile.TemporaryFile(buffering=0) as stdin,
        tempfile.TemporaryFile(buffering=0) as stdout,
        tempfile.TemporaryFile() as stderr,
        sandbox.started("stdio.py", stdin, stdout, stderr, channel=theirs.fileno()),
    ):
        theirs.close()  # so that the end of the process is the end of the replies
        runner = _Runner(ours, replies, stdin, stdout)
        if runner.ask(marshal.dumps(job), START_LIMIT_S) != "started":
            stderr.seek(0)
            cause = " ".join(stderr.read().decode(errors="replace").split())[-200:] or "it did not answer"
            raise GraderFault(f"Python could not be started to run the code: {cause}.")
        yield runner
