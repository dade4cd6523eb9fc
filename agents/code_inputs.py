"""Finds what a file of the user's code depends on, so that a stored result is not reused after that has changed.

Files are found by watching the code as it runs (`watching`). Imports and environment variables are found by reading
its source. Installed packages, the system's files, hidden files such as ``.env``, and the settings and caches that
libraries keep in hidden folders do not count.
"""

import ast
import glob
import hashlib
import os
import re
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, wraps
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
EXISTS = "?"  # whether a file or folder exists, whatever it holds
MISSING = "missing"  # the state of an input that does not exist
# A change in a secret, or in a fact of the machine or the job, must not buy plans again.
_SECRET_VARIABLE = re.compile(
    r"(^|_)((API)?KEYS?|TOKEN|SECRET|PASS(WORD|WD)?|AUTH|CREDENTIALS?)($|_(ID|FILE)$)", re.IGNORECASE
)
_MACHINE_FACT = re.compile(
    r"(^|_)(PROXY|HOME|RANK)($|_(ID|FILE)$)|^(SLURM|PBS|CUDA|OMP|XDG)_|^(PATH|PWD|USER|HOSTNAME|TMPDIR)$", re.IGNORECASE
)
_SECRET_FILE = re.compile(r"\.env|\.?((api[_-]?)?keys?|tokens?|secrets?|passwords?|credentials?)", re.IGNORECASE)
_TOOL_FOLDERS = {".cache", ".git", ".venv"}  # wherever they are; so is every hidden folder in the home folder
_LARGE_BYTES = 2**24  # the hash of a larger file, such as a model's weights, is remembered
_NOT_THE_USERS = (
    *(Path(__file__).resolve().parents[1] / package for package in ("agents", "executor", "stats", "store")),
    *(Path(sysconfig.get_path(part)) for part in ("stdlib", "platstdlib")),
    *map(Path, ("/dev", "/etc", "/proc", "/run/secrets", "/sys", "/usr/lib", "/usr/share", "/var/run")),
)
_LISTINGS = ("os.listdir", "os.scandir")
_EVENTS = {"open", "os.rename", "glob.glob", "pathlib.Path.glob", *_LISTINGS}
_WATCHING: ContextVar[Sequence["_Watch"]] = ContextVar("watching", default=())


@dataclass(slots=True)
class Inputs:
    """What the code in `file` has read and written."""

    file: Path
    read: dict[str, str] = field(default_factory=dict)  # each input's name, and its state when it was read
    written: set[str] = field(default_factory=set)  # its own logs and caches, which are no input even if it reads them

    def note(self, path: Path, *, writes: bool = False, by_user: bool = False) -> None:
        """Record a read or a write, unless the file does not count. `by_user` means that no library opened it."""
        if path.suffix == ".pyc" and not writes:
            path = Path(source_from_cache(str(path)))
        if not self._counts(path, by_user):
            return
        name = self._name(path)
        if writes:
            folder_listing = str(Path(name).with_name("*"))  # which a new file changes
            self.written |= {name, folder_listing}
        else:
            self.read[name] = self.state(name)

    def note_existence(self, path: Path) -> str | None:
        """Record that the code asked whether a path exists. Return the input's name, or None if it does not count."""
        if path == self.file or _holds_secrets(path) or not is_users(path):
            return None
        name = EXISTS + self._name(path)
        self.read[name] = self.state(name)
        return name

    def path(self, name: str) -> Path:
        """Where the file of this name is."""
        return self.file.parent / name.removeprefix(BESIDE) if name.startswith(BESIDE) else Path(name)

    def state(self, name: str) -> str:
        """A hash of what the input holds now, or `MISSING`."""
        if name.startswith(VARIABLE):
            value = os.environ.get(name.removeprefix(VARIABLE))
            return MISSING if value is None else hashlib.sha256(os.fsencode(value)).hexdigest()[:16]
        if name.startswith(EXISTS):
            return "present" if os.access(self.path(name.removeprefix(EXISTS)), os.F_OK) else MISSING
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

    def _counts(self, path: Path, by_user: bool) -> bool:
        if path == self.file or "__pycache__" in path.parts or not is_users(path):
            return False
        parts = Path(self._name(path)).parts
        if not any(map(_is_hidden, parts)):
            return True
        if _is_hidden(path.name) or _holds_secrets(path):
            return False
        return by_user or not (_TOOL_FOLDERS.intersection(parts) or self._is_in_home_settings(path))

    def _is_in_home_settings(self, path: Path) -> bool:
        """Whether a file is under a hidden folder of the home folder, such as ``~/.aws``, and the code is not."""
        home = Path(os.path.expanduser("~"))  # noqa: PTH111 - pathlib raises for a user with no home
        for folder in path.absolute().parents:
            if folder.parent == home and _is_hidden(folder.name):
                return not self.file.is_relative_to(folder)
        return False


def _is_hidden(name: str) -> bool:
    return name.startswith(".") and name != ".."


def _holds_secrets(path: Path) -> bool:
    """Whether a file, or the hidden folder that it is in, has a name such as ``api-key.txt`` or ``.secrets``."""
    folder = path.parent.name
    return bool(_SECRET_FILE.fullmatch(path.stem) or (_is_hidden(folder) and _SECRET_FILE.fullmatch(folder)))


def is_users(path: Path) -> bool:
    """Whether a file is the user's own, and not part of thinkfirst, Python, an installed package or the system."""
    path = path.absolute()
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return not installed and not any(path.is_relative_to(folder) for folder in _NOT_THE_USERS)


@dataclass(frozen=True, slots=True)
class _Watch:
    """One `watching` block."""

    inputs: Inputs
    tested: dict[str, str] = field(default_factory=dict)  # the first answer to each test of existence in the block


@contextmanager
def watching(inputs: Inputs) -> Iterator[None]:
    """Note the files that this block reads, also in the tasks, threads and thread pools that it gives work to."""
    _start_listening()
    watch = _Watch(inputs)
    try:
        with _watched_by((*_WATCHING.get(), watch)):
            yield
    finally:
        # What appeared or vanished while the code ran is its own work, such as a folder for its logs.
        inputs.written |= {name for name, then in dict(watch.tested).items() if inputs.state(name) != then}


def unwatched() -> AbstractContextManager[None]:
    """Note nothing that this block, or a thread that it starts, reads."""
    return _watched_by(())


@contextmanager
def _watched_by(watches: Sequence[_Watch]) -> Iterator[None]:
    token = _WATCHING.set(watches)
    try:
        yield
    finally:
        _WATCHING.reset(token)


@cache
def _start_listening() -> None:
    """Python reports opened files as audit events. It has none for the other things, so their functions are wrapped."""
    sys.addaudithook(_on_event)
    _wrap(threading.Thread, "start", _watch_started_thread)
    _wrap(ThreadPoolExecutor, "submit", _watch_submitted_work)
    for name in ("exists", "isfile", "isdir"):
        _wrap(os.path, name, _watch_existence_test)
    for name in ("exists", "is_file", "is_dir"):
        _wrap(Path, name, _watch_existence_test)


def _wrap(owner: Any, name: str, while_watching: Callable[..., Any]) -> None:
    """Inside a `watching` block, send calls of a function to `while_watching`, which gets the function first."""
    original = getattr(owner, name)

    @wraps(original)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        if arguments and _WATCHING.get():
            return while_watching(original, *arguments, **options)
        return original(*arguments, **options)

    if owner is os.path:
        wrapper.__module__ = os.path.__name__  # where pickle will look for it
    setattr(owner, name, wrapper)


def _still_watched(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, to be run in another thread under this thread's watches."""
    watches = _WATCHING.get()

    def run(*arguments: Any, **options: Any) -> Any:
        with _watched_by(watches):
            return function(*arguments, **options)

    return run


def _watch_started_thread(start: Callable[..., Any], thread: Any, /) -> Any:
    thread.run = _still_watched(thread.run)
    return start(thread)


def _watch_submitted_work(submit: Callable[..., Any], pool: Any, work: Any, /, *arguments: Any, **options: Any) -> Any:
    work = _still_watched(work)
    with unwatched():  # the pool's threads will also do work for others
        return submit(pool, work, *arguments, **options)


def _watch_existence_test(test: Callable[..., Any], path: Any, /, *arguments: Any, **options: Any) -> Any:
    caller, watches = sys._getframe(2), _WATCHING.get()  # the frame between is the wrapper's
    with unwatched():
        if _runs_users_code(caller):  # libraries look for many files
            with suppress(OSError, TypeError, ValueError):
                for watch in watches:
                    if name := watch.inputs.note_existence(Path(os.fsdecode(path))):
                        watch.tested.setdefault(name, watch.inputs.read[name])
        return test(path, *arguments, **options)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    """Python calls this for every audit event. An exception here would be raised in the user's code."""
    if event not in _EVENTS:
        return
    watches = _WATCHING.get()
    if not watches:
        return
    caller = sys._getframe(1)
    with suppress(OSError, TypeError, ValueError), unwatched():  # a file descriptor, for one, is no path
        path = Path(os.fsdecode(arguments[1] if event == "os.rename" else arguments[0]))
        if event == "pathlib.Path.glob":
            path /= arguments[1]
        if event in _LISTINGS:
            # Imports list folders too, and the working folder gains files with every command.
            listed_by_user = caller.f_code.co_name == "iterdir" or _runs_users_code(caller)
            if not listed_by_user or path.resolve() == Path.cwd():
                return
            path /= "*"
        opens_to_write = event == "open" and bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
        by_user = _runs_users_code(_outside_pathlib(caller))
        for watch in watches:
            watch.inputs.note(path, writes=opens_to_write or event == "os.rename", by_user=by_user)


def _outside_pathlib(frame: FrameType) -> FrameType:
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in ("pathlib", "glob"):
        frame = frame.f_back
    return frame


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
    ignored = {name for name in names if _SECRET_VARIABLE.search(name) or _MACHINE_FACT.search(name)}
    return [VARIABLE + name for name in sorted(names - ignored)]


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
