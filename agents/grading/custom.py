"""The user's own grader, with their rights and no sandbox. `file.py:function` runs in a worker, and an object here."""

import hashlib
import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agents.code_inputs import Inputs, hashes_of, named_files
from agents.grading.answers import find_answer, spoken_text
from agents.grading.verdict import GraderFault, Judgement, Submission
from agents.grading.workers import WorkerPool
from agents.plugins import add_folder, drop_bytecode, imports_of, is_dry_run, plugin_of
from agents.plugins import split_spec as split_kind
from store import InputError
from store.keys import digest

__all__ = ["function_grader", "grader_named", "load_user_grader", "restart_user_graders", "split_kind"]

WALL_LIMIT_S = 30.0
OFFERED = ("completion", "gold", "problem", "fields", "answer")

_LOADED: dict[tuple[Path, str], "UserGrader"] = {}
_FUNCTIONS: dict[str, "UserGrader"] = {}  # those passed to a call of the Python API that has not returned, by kind
_LOADING = threading.Lock()


def load_user_grader(file: Path, function: str) -> "UserGrader | UnloadedGrader":
    """The grader as the file now stands. Raises `InputError` if it cannot be used."""
    try:
        source = file.read_bytes()
    except OSError as error:
        raise InputError(f"The grader's file {file} cannot be read: {error.strerror}. Check the path.") from None
    with _LOADING:
        known = _LOADED.get((file, function))
        if known and known.source == source and not is_dry_run():
            return known
        imports, named = imports_of(file, source), Inputs(file)
        for path in named_files([file, *imports.values()]):  # such as a rubric, or a file of tolerances
            named.note(path)
        used = [hashes_of(imports), sorted(set(named.read.values()))]
        code = digest([source.hex(), *used]) if any(used) else hashlib.sha256(source).hexdigest()
        version = f"{file.name}:{function}@{code[:12]}"
        if is_dry_run():
            return UnloadedGrader(version)
        if known:
            known.workers.close()
        add_folder(file.parent)
        drop_bytecode(imports)
        label = f"The grader {file}:{function}"
        _LOADED[file, function] = UserGrader(WorkerPool(file, function, label), label, version, source)
        return _LOADED[file, function]


@contextmanager
def grader_named(grader: str | Callable[..., Any] | None) -> Iterator[str | None]:
    """The kind by which a grader goes. A function has one only inside this block."""
    if grader is None or isinstance(grader, str):
        yield grader
        return
    if not callable(grader):
        raise InputError(f"grader must be a name or a function, not {grader!r:.80}.")
    code = plugin_of(grader)
    label = f"The grader {code.name}"
    made = UserGrader(_InProcess(grader, label), label, f"{code.name}@{code.digest}")
    with _LOADING:
        kind = code.name
        while kind in _FUNCTIONS:  # another thread's function has the same name
            kind += "_"
        _FUNCTIONS[kind] = made
    try:
        yield kind
    finally:
        del _FUNCTIONS[kind]


def function_grader(kind: str) -> "UserGrader":
    """The grader that `grader_named` gave this kind."""
    if kind not in _FUNCTIONS:
        raise InputError(f"The grader {kind} was a Python object. Pass it again, or give --grader file.py:function.")
    return _FUNCTIONS[kind]


def restart_user_graders() -> None:
    """End the workers of earlier commands, which hold the modules and files as they stood then."""
    with _LOADING:
        while _LOADED:
            _LOADED.popitem()[1].workers.close()


@dataclass(frozen=True, slots=True)
class UnloadedGrader:
    """Stands for the user's function in a dry run, which runs none of their code. It objects to no gold."""

    version: str
    needs_gold: bool = False

    def judge(self, submission: Submission) -> Judgement:
        return Judgement(None, "function")


class _InProcess:
    """Calls a function as a `WorkerPool` would, but in this process, one call at a time and with no time limit."""

    def __init__(self, function: Callable[..., Any], label: str) -> None:
        self._function = function
        self._label = label
        self._lock = threading.Lock()

    def parameters(self) -> list[tuple[str, str, bool]]:
        found = inspect.signature(self._function).parameters.values()
        return [(each.name, each.kind.name, each.default is each.empty) for each in found]

    def call(self, arguments: Mapping[str, Any], wall_s: float) -> Any:
        try:
            with self._lock:
                result = self._function(**arguments)
        except Exception as error:
            raise GraderFault(f"{self._label} failed with {type(error).__name__}: {error}.") from error
        if isinstance(result, dict):
            return {key: _plain(value) for key, value in result.items()}
        return _plain(result)

    def close(self) -> None:
        """It holds nothing."""


def _plain(value: Any) -> Any:
    """NumPy's scalars as Python's."""
    return value.tolist() if hasattr(value, "tolist") else value


class UserGrader:
    """A function that asks for what it needs by its parameters' names, and returns a bool, a score or a dict."""

    def __init__(self, workers: WorkerPool | _InProcess, label: str, version: str, source: bytes = b"") -> None:
        self.version, self.source = version, source
        self._label = label
        self.workers = workers
        try:
            parameters = self.workers.parameters()
        except GraderFault as fault:
            raise InputError(f"{fault} Fix the file, or name another function.") from None
        self._sources: dict[str, str] = {}  # for each parameter, which of OFFERED it is given
        self.needs_gold = False
        for position, (name, kind, required) in enumerate(parameters):
            if kind == "VAR_KEYWORD":
                self._sources |= {offer: offer for offer in OFFERED if offer not in self._sources.values()}
            elif name in OFFERED and kind != "POSITIONAL_ONLY":
                self._sources[name] = name
            elif required and position < 2 and kind == "POSITIONAL_OR_KEYWORD":
                self._sources[name] = OFFERED[position]
            elif required:
                self._sources.clear()
                break
            self.needs_gold |= required and self._sources.get(name) == "gold"
        if not {"completion", "answer"} & set(self._sources.values()):
            self.workers.close()
            raise InputError(
                f"{self._label} must take `completion` or `answer`, and may take gold, problem and fields, all by "
                "name: for example `def grade(completion, gold)`."
            )

    def judge(self, submission: Submission) -> Judgement:
        """Call the function. An exception, a hang or a result of another type is a `GraderFault`."""
        mark = find_answer(submission)
        answer = mark.text if mark else None
        if answer is None and "completion" not in self._sources.values():
            return Judgement(None, "none", "no-answer")
        values = (
            spoken_text(submission)[0],
            submission.gold or None,
            submission.problem,
            dict(submission.fields),
            answer,
        )
        offers = dict(zip(OFFERED, values, strict=True))
        result: Any = self.workers.call({name: offers[offer] for name, offer in self._sources.items()}, WALL_LIMIT_S)
        details = result if isinstance(result, dict) else {"correct" if isinstance(result, bool) else "score": result}
        score = details.get("score", details.get("correct"))
        correct = details.get("correct", score == 1)
        if not isinstance(score, int | float) or not 0 <= score <= 1 or correct not in (True, False):
            raise GraderFault(
                f"{self._label} returned {repr(result)[:80]}. Return True or False, a score from 0 to 1, or a dict "
                'with "correct" or "score".'
            )
        if details.get("answer") is not None:
            answer = str(details["answer"])
        partial = float(score) if "score" in details else None
        return Judgement(answer, "function", None if correct else "wrong-answer", partial)
