"""The user's own grader, `file.py:function`. It runs in a worker, with the user's rights and no sandbox."""

import hashlib
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agents.code_inputs import Inputs, hashes_of, named_files
from agents.grading.answers import find_answer, spoken_text
from agents.grading.verdict import GraderFault, Judgement, Submission
from agents.grading.workers import WorkerPool
from agents.plugins import add_folder, drop_bytecode, imports_of, is_dry_run
from agents.plugins import split_spec as split_kind
from store import InputError
from store.keys import digest

__all__ = ["load_user_grader", "restart_user_graders", "split_kind"]

WALL_LIMIT_S = 30.0
OFFERED = ("completion", "gold", "problem", "fields", "answer")

_LOADED: dict[tuple[Path, str], "UserGrader"] = {}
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
        _LOADED[file, function] = UserGrader(file, function, version, source)
        return _LOADED[file, function]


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


class UserGrader:
    """A function that asks for what it needs by its parameters' names, and returns a bool, a score or a dict."""

    def __init__(self, file: Path, function: str, version: str, source: bytes) -> None:
        self.version, self.source = version, source
        self._label = f"The grader {file}:{function}"
        self.workers = WorkerPool(file, function, self._label)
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
                f"name: for example `def {function}(completion, gold)`."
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
