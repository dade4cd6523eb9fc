"""Finds what a file of the user's code depends on, so that a stored result is not reused after that has changed.

Files are found by watching the code as it runs (`watching`). Imports and environment variables are found by reading
its source. Installed packages, the system's files and hidden files such as ``.env`` do not count.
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
from types import FrameType
from typing import Any

from executor.loading.files import remembered_sha256, sha256
from store.keys import digest

# An input's name is a file's path, a path with a star for a list of files, or one of these prefixes and the rest.
BESIDE = "{folder}/"  # a file, by its path from the code's folder, so that the two can be moved together
VARIABLE = "$"  # an environment variable
MISSING = "missing"  # the state of an input that does not exist
# Secrets, and facts of the machine or the job. A change in these must not buy plans again.
_IGNORED_VARIABLES = re.compile(
    r"(^|_)((API)?KEYS?|TOKEN|SECRET|PASS(WORD|WD)?|AUTH|CREDENTIALS?|PROXY|HOME|RANK)($|_(ID|FILE)$)"
    r"|^(SLURM|PBS|CUDA|OMP|XDG)_|^(PATH|PWD|USER|HOSTNAME|TMPDIR)$",
    re.IGNORECASE,
)
_LARGE_BYTES = 2**24  # the hash of a larger file, such as a model's weights, is remembered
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
    """What the code in `file` has read and written."""

    file: Path
    read: dict[str, str] = field(default_factory=dict)  # each input's name, and its state when it was read
    written: set[str] = field(default_factory=set)  # its own logs and caches, which are no input even if it reads them

    def note(self, path: Path, *, writes: bool = False) -> None:
        """Record that the code read or wrote a file, unless the file does not count."""
        if path.suffix == ".pyc" and not writes:
            path = Path(source_from_cache(str(path)))
        if not self._counts(path):
            return
        name = self._name(path)
        if writes:
            folder_listing = str(Path(name).with_name("*"))  # which a new file changes
            self.written |= {name, folder_listing}
        else:
            self.read[name] = self.state(name)

    def path(self, name: str) -> Path:
        """Where the file of this name is."""
        return self.file.parent / name.removeprefix(BESIDE) if name.startswith(BESIDE) else Path(name)

    def state(self, name: str) -> str:
        """A hash of what the input holds now, or `MISSING`."""
        if name.startswith(VARIABLE):
            value = os.environ.get(name.removeprefix(VARIABLE))
            return MISSING if value is None else hashlib.sha256(os.fsencode(value)).hexdigest()[:16]
        path = self.path(name)
        if "*" in name:
            matches = glob.glob(str(path), recursive=True)  # noqa: PTH207 - pathlib takes no absolute pattern
            return digest(sorted(Path(match).name for match in matches))[:16]
        try:
            if not path.is_file():
                return MISSING
            with unwatched():
                is_large = path.stat().st_size > _LARGE_BYTES
                return (remembered_sha256(path) if is_large else sha256(path))[:16]
        except OSError:
            return MISSING

    def changed(self) -> list[str]:
        """The names of the inputs that no longer hold what the code read."""
        read = dict(self.read)  # another thread may add to it
        return [name for name, then in read.items() if name not in self.written and self.state(name) != then]

    def _name(self, path: Path) -> str:
        if not path.is_absolute():
            return str(path)
        return BESIDE + Path(os.path.relpath(path, self.file.parent)).as_posix()

    def _counts(self, path: Path) -> bool:
        if path == self.file or "__pycache__" in path.parts or not is_users(path):
            return False
        return not any(map(_is_hidden, Path(self._name(path)).parts))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") and name != ".."


def is_users(path: Path) -> bool:
    """Whether a file is the user's own, and not part of thinkfirst, Python, an installed package or the system."""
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


@contextmanager
def unwatched() -> Iterator[None]:
    """Note nothing that this block reads."""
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
    if event not in _EVENTS:
        return
    watchers = _WATCHING.get()
    if not watchers:
        return
    caller = sys._getframe(1)
    with suppress(OSError, TypeError, ValueError), unwatched():  # a file descriptor, for one, is no path
        path = Path(os.fsdecode(arguments[1] if event == "os.rename" else arguments[0]))
        if event == "pathlib.Path.glob":
            path /= arguments[1]
        if event in _LISTINGS:
            # Imports list folders too, and the working folder gains files with every command.
            by_user = caller.f_code.co_name == "iterdir" or _runs_users_code(caller)
            if not by_user or path.resolve() == Path.cwd():
                return
            path /= "*"
        opens_to_write = event == "open" and bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
        for inputs in watchers:
            inputs.note(path, writes=opens_to_write or event == "os.rename")


def _runs_users_code(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return not file.startswith("<") and is_users(Path(file))


def imported_modules(source: str | bytes, file: Path, search: Sequence[str]) -> dict[str, Path]:
    """The user's modules that this code imports, directly or through each other, by name. None of them is run."""
    found: dict[str, Path] = {}
    waiting = list(_import_names(source, ""))
    while waiting:
        parts = waiting.pop().split(".")
        if parts[0] in sys.stdlib_module_names:
            continue
        folders = list(search)
        for depth in range(1, len(parts) + 1):
            name = ".".join(parts[:depth])
            spec = PathFinder.find_spec(parts[depth - 1], folders)
            if spec is None:
                break
            if spec.origin is None:  # a folder with no __init__.py
                folders = [str(Path(folder, parts[depth - 1])) for folder in folders]
                continue
            path, folders = Path(spec.origin), list(spec.submodule_search_locations or ())
            if not is_users(path):
                break
            if name not in found and path != file and path.suffix == ".py":
                found[name] = path
                package = name if folders else name.rpartition(".")[0]
                waiting += _import_names(path.read_bytes(), package)
    return found


def hashes_of(modules: dict[str, Path]) -> dict[str, str]:
    return {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in modules.items()}


def named_files(code_files: Iterable[Path]) -> Iterator[Path]:
    """A guess at the files that this code reads: its string constants that name a file which it does not write."""
    for file in code_files:
        tree = _parsed(file.read_bytes())
        texts = [text for text in _texts(tree) - _names_written(tree) if 0 < len(text) < 200 and "\0" not in text]
        for start in (Path(), file.parent):
            # os.path answers False for a text that can be no path, where pathlib raises.
            subfolders = [start / text for text in texts if os.path.isdir(start / text)]  # noqa: PTH112
            for folder in (start, *subfolders):
                yield from (folder / text for text in texts if os.path.isfile(folder / text))  # noqa: PTH113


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
    return [VARIABLE + name for name in sorted(names) if not _IGNORED_VARIABLES.search(name)]


def _texts(tree: ast.AST) -> set[str]:
    """The string constants in a piece of code."""
    return {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def _names_written(tree: ast.AST) -> set[str]:
    """The texts in calls that write a file, and in the variables that those calls use."""
    texts: set[str] = set()
    variables: set[str] = set()
    for call in filter(_writes_a_file, ast.walk(tree)):
        texts |= _texts(call)
        variables |= {node.id for node in ast.walk(call) if isinstance(node, ast.Name)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) in variables:
            texts |= _texts(node)
    return texts


def _writes_a_file(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return False
    function = ast.unparse(node.func)
    if function.endswith("open"):
        return bool(_texts(node) & {"a", "a+", "ab", "w", "w+", "wb"})
    return function.endswith(("write_text", "write_bytes"))


def _parsed(source: str | bytes) -> ast.AST:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):  # importing it will say what is wrong
        return ast.parse("")


def _import_names(source: str | bytes, package: str) -> Iterator[str]:
    """The full dotted name of everything that this code imports. Relative imports start from `package`."""
    for node in ast.walk(_parsed(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package.rsplit(".", node.level - 1)[0] if node.level else ""
            yield from (".".join(filter(None, (above, node.module, alias.name))) for alias in node.names)
