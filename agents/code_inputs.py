"""What a file of the user's code depends on: the modules that it imports, the files that it opens, its variables.

Installed packages, the system's files and hidden files such as ``.env`` do not count.
"""

import ast
import glob
import hashlib
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from executor.loading.files import remembered_sha256, sha256
from store.keys import digest

BESIDE = "{folder}/"  # starts the name of a file that is found from the code's folder, so that both can be moved
VARIABLE = "$"  # starts the name of an environment variable
MISSING = "missing"
# Secrets, and facts of the machine or the job. A change in these must not buy plans again.
_NO_SETTING = re.compile(
    r"(^|_)((API)?KEYS?|TOKEN|SECRET|PASS(WORD|WD)?|AUTH|CREDENTIALS?|PROXY|HOME|RANK)($|_(ID|FILE)$)"
    r"|^(SLURM|PBS|CUDA|OMP|XDG)_|^(PATH|PWD|USER|HOSTNAME|TMPDIR)$",
    re.IGNORECASE,
)
_LARGE_BYTES = 2**24  # a larger file, such as a model's weights, is read only once
_NOT_THE_USERS = (
    *(Path(__file__).resolve().parents[1] / package for package in ("agents", "executor", "stats", "store")),
    *(Path(sysconfig.get_path(part)) for part in ("stdlib", "platstdlib")),
    *map(Path, ("/dev", "/etc", "/proc", "/run/secrets", "/sys", "/usr/lib", "/usr/share", "/var/run")),
)
_LISTINGS = ("os.listdir", "os.scandir")
_EVENTS = {"open", "os.rename", "glob.glob", "pathlib.Path.glob", *_LISTINGS}
_WATCHING: ContextVar[Sequence["Inputs"]] = ContextVar("watching", default=())


@dataclass(slots=True)
class Inputs:
    """The files that the code in `file` has opened, by name. A name with a star stands for a list of files."""

    file: Path
    read: dict[str, str] = field(default_factory=dict)  # with a hash of what each held
    written: set[str] = field(default_factory=set)  # its own logs and caches, which are no input even if it reads them

    def note(self, path: Path, *, writes: bool = False) -> None:
        if path.suffix == ".pyc" and not writes:
            path = Path(source_from_cache(str(path)))
        name = BESIDE + Path(os.path.relpath(path, self.file.parent)).as_posix() if path.is_absolute() else str(path)
        hidden = any(part.startswith(".") and part != ".." for part in Path(name).parts)
        if hidden or path == self.file or "__pycache__" in path.parts or not is_users(path):
            return
        if writes:
            self.written |= {name, str(Path(name).with_name("*"))}  # and so is the list of that folder's files
        else:
            self.read[name] = self.state(name)

    def path(self, name: str) -> Path:
        return self.file.parent / name.removeprefix(BESIDE) if name.startswith(BESIDE) else Path(name)

    def state(self, name: str) -> str:
        """A hash of what the file holds now."""
        if name.startswith(VARIABLE):
            value = os.environ.get(name.removeprefix(VARIABLE))
            return MISSING if value is None else hashlib.sha256(os.fsencode(value)).hexdigest()[:16]
        path = self.path(name)
        if "*" in name:
            return digest(sorted(Path(each).name for each in glob.glob(str(path), recursive=True)))[:16]  # noqa: PTH207
        try:
            if not path.is_file():
                return MISSING
            with _unwatched():
                return (remembered_sha256(path) if path.stat().st_size > _LARGE_BYTES else sha256(path))[:16]
        except OSError:
            return MISSING

    def changed(self) -> list[str]:
        """The files that no longer hold what the code read."""
        return [name for name, then in dict(self.read).items() if name not in self.written and self.state(name) != then]


def is_users(path: Path) -> bool:
    path = path.absolute()
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return not installed and not any(path.is_relative_to(folder) for folder in _NOT_THE_USERS)


@contextmanager
def watching(inputs: Inputs) -> Iterator[None]:
    """Note the files that this task opens, and the tasks and `asyncio.to_thread` calls that it starts."""
    _start_listening()
    token = _WATCHING.set((*_WATCHING.get(), inputs))
    try:
        yield
    finally:
        _WATCHING.reset(token)


def imported_modules(source: str | bytes, file: Path, search: Sequence[str]) -> dict[str, Path]:
    """The user's modules that this code imports, directly or through each other, by name. None of them is run."""
    found: dict[str, Path] = {}
    waiting = list(_import_names(source, ""))
    while waiting:
        parts, folders = waiting.pop().split("."), list(search)
        for depth in range(1, len(parts) + 1):
            name, spec = ".".join(parts[:depth]), PathFinder.find_spec(parts[depth - 1], folders)
            if spec is None or parts[0] in sys.stdlib_module_names:
                break
            if spec.origin is None:  # a folder with no __init__.py
                folders = [str(Path(folder, parts[depth - 1])) for folder in folders]
                continue
            path, folders = Path(spec.origin), list(spec.submodule_search_locations or ())
            if not is_users(path):
                break
            if name not in found and path != file and path.suffix == ".py":
                found[name] = path
                waiting += _import_names(path.read_bytes(), name if folders else name.rpartition(".")[0])
    return found


def hashes_of(modules: dict[str, Path]) -> dict[str, str]:
    return {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in modules.items()}


def named_files(code_files: Iterable[Path]) -> Iterator[Path]:
    """The files whose names stand in this code, but for those that it writes: a guess, for code not watched."""
    for file in code_files:
        tree = _parsed(file.read_bytes())
        texts = [text for text in _texts(tree) - _names_written(tree) if 0 < len(text) < 200 and "\0" not in text]
        for start in (Path(), file.parent):
            folders = [start, *(start / text for text in texts if os.path.isdir(start / text))]  # noqa: PTH112
            yield from (folder / text for folder in folders for text in texts if os.path.isfile(folder / text))  # noqa: PTH113


def named_variables(sources: Iterable[str | bytes]) -> list[str]:
    """The environment variables that this code reads by name, as `Inputs` calls them."""
    names = set()
    for node in (node for source in sources for node in ast.walk(_parsed(source))):
        match node:
            case (
                ast.Subscript(value=reader, slice=ast.Constant(str(name)), ctx=ast.Load())
                | ast.Call(func=reader, args=[ast.Constant(str(name)), *_])
                | ast.Compare(left=ast.Constant(str(name)), comparators=[reader])
            ) if ast.unparse(reader).endswith(("environ", "environ.get", "environ.setdefault", "getenv")):
                names.add(name)
    return [VARIABLE + name for name in sorted(names) if not _NO_SETTING.search(name)]


def _texts(tree: ast.AST) -> set[str]:
    return {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def _names_written(tree: ast.AST) -> set[str]:
    """The texts in calls that write a file, and in the variables that those calls use."""
    writes = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Call)
        if (called := ast.unparse(node.func)).endswith(("write_text", "write_bytes"))
        or (called.endswith("open") and _texts(node) & {"a", "a+", "ab", "w", "w+", "wb"})
    ]
    variables = {node.id for call in writes for node in ast.walk(call) if isinstance(node, ast.Name)}
    assigned = [
        node for node in ast.walk(tree) if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) in variables
    ]
    return {text for node in (*writes, *assigned) for text in _texts(node)}


def _parsed(source: str | bytes) -> ast.AST:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):  # importing it will say what is wrong
        return ast.parse("")


def _import_names(source: str | bytes, package: str) -> Iterator[str]:
    for node in ast.walk(_parsed(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package.rsplit(".", node.level - 1)[0] if node.level else ""
            yield from (".".join(filter(None, (above, node.module, alias.name))) for alias in node.names)


@contextmanager
def _unwatched() -> Iterator[None]:
    token = _WATCHING.set(())
    try:
        yield
    finally:
        _WATCHING.reset(token)


@cache
def _start_listening() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    """Python calls this for every audit event. An exception here would be raised in the user's code."""
    if event not in _EVENTS or not (watchers := _WATCHING.get()):
        return
    caller = sys._getframe(1).f_code
    with suppress(OSError, TypeError, ValueError), _unwatched():  # a descriptor, for one, is no path
        path = Path(os.fsdecode(arguments[1 if event == "os.rename" else 0]))
        if event == "pathlib.Path.glob":
            path /= arguments[1]
        if event in _LISTINGS:
            # Imports list folders too, and the working folder gains files with every command.
            by_user = caller.co_name == "iterdir" or (
                caller.co_filename[0] != "<" and is_users(Path(caller.co_filename))
            )
            if not by_user or path.resolve() == Path.cwd():
                return
            path /= "*"
        writes = event == "os.rename" or (event == "open" and bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)))
        for inputs in watchers:
            inputs.note(path, writes=writes)
