"""Loads the user's own code, which is named as ``FILE.py:NAME`` or given as a Python object.

`plugin_of` reads and identifies the code without running it. `Plugin.load` runs its file, once for each version.
"""

from __future__ import annotations

import importlib
import inspect
import re
import sys
import threading
import traceback
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib.util import cache_from_source, decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from agents.code_inputs import VARIABLE, Inputs, hashes_of, imported_modules, named_files, named_variables, watching
from store import InputError
from store.keys import digest
from store.location import user_path

IN_PYTHON = "python:"  # starts the recorded name of what was given as an object
_DRY_RUN = ContextVar("dry_run", default=False)
_LOADED: dict[tuple[str, str], tuple[ModuleType, Inputs]] = {}  # by file and digest
_LOADING = threading.RLock()
_ADDED_FOLDERS: list[str] = []  # the folders of loaded files, which we have put on sys.path


@contextmanager
def dry_run(on: bool = True) -> Iterator[None]:
    """While this is on, as in a dry run, no code of the user's is loaded."""
    token = _DRY_RUN.set(on)
    try:
        yield
    finally:
        _DRY_RUN.reset(token)


def is_dry_run() -> bool:
    return _DRY_RUN.get()


def split_spec(spec: str) -> tuple[Path, str] | None:
    """The file and the name in ``FILE.py:NAME``, if the text has that form."""
    match = re.fullmatch(r"(.+\.py):(\w+)", spec)
    return (user_path(match[1]).resolve(), match[2]) if match else None


def is_code(value: object) -> bool:
    """Whether a setting's value, as given or as recorded, stands for the user's own code."""
    return isinstance(value, Plugin) or bool(re.match(rf"{IN_PYTHON}|.+\.py(:[\w@]*)?$", str(value)))


@dataclass(frozen=True)
class Plugin:
    """A planner, corruption, order or graph. It carries its file's text, so a Ray worker needs no copy of the file."""

    name: str  # as recorded: without the folder, so that moving the file changes no key
    digest: str  # of its text and of the user's modules that it imports
    file: str
    source: str | None = field(default=None, compare=False, repr=False)
    given: Any = field(default=None, compare=False, repr=False)
    object_id: int = 0
    # An object may depend on anything in its process, so what it gives holds for one command only.
    command: str = field(default_factory=lambda: uuid.uuid4().hex[:12], compare=False, repr=False)
    replies: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)  # a planner's replies, by problem

    def __str__(self) -> str:
        return self.name

    def __deepcopy__(self, memo: object) -> Plugin:
        return self

    @property
    def __call__(self) -> Any:
        """A property, so that a traceback goes from the caller straight to the user's function."""
        return self.load()

    @property
    def identity(self) -> dict[str, str]:
        return {"model": self.name, "fingerprint": self.digest}

    @property
    def is_object(self) -> bool:
        return self.source is None

    @property
    def file_digest(self) -> str:
        """The digest of its own text alone, by which release 0.1 knew it."""
        return digest(self.source)[:12]

    @property
    def inputs(self) -> Inputs:
        """What it has read so far in this process. Asking loads its file."""
        self.load()
        return Inputs(Path(self.file)) if self.is_object else _LOADED[self.file, self.digest][1]

    @property
    def spec(self) -> str:
        """How the user named it, with the whole path."""
        return self.name if self.source is None else f"{self.file}:{self.name.rpartition(':')[2]}"

    def load(self) -> Any:
        """Return the function or graph. Its file is run once, as it stood when its digest was taken."""
        if self.source is None:
            return self.given
        assert not is_dry_run()
        try:
            module = _run(self.file, self.source, self.digest)
        except (Exception, SystemExit) as error:
            raise InputError(self.fault("The file of", error)) from None
        name = self.name.rpartition(":")[2]
        found = getattr(module, name, None)
        if not (callable(found) or _builder(found)):
            raise InputError(f"{self.file} defines no function or graph called {name}. Check the name.")
        return found

    def fault(self, role: str, error: BaseException) -> str:
        """One line on an exception, with the last line of the user's own that it passed through."""
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == self.file]
        where = f" at {self.file}:{lines[-1]}" if lines else ""
        return f"{role} {self.name} failed{where}: {type(error).__name__}: {' '.join(str(error).split())}"


def plugin_of(value: Any) -> Plugin:
    """Make a plugin of ``FILE.py:NAME``, a function or a LangGraph graph. A file is read and compiled, but not run."""
    if isinstance(value, Plugin):
        return value
    return _plugin_of_file(value) if isinstance(value, str) else _plugin_of_object(value)


def _plugin_of_object(value: Any) -> Plugin:
    unnamed = "graph" if _builder(value) else type(value).__name__
    name = getattr(getattr(value, "func", value), "__name__", unnamed)  # a partial has its function's name
    file = source = ""
    users_function = next((function for function in _functions(value) if not _is_ours(function)), None)
    if users_function:
        file = users_function.__code__.co_filename
        with suppress(OSError, TypeError, SyntaxError):  # typed at a prompt, or not written in Python
            source = inspect.getsource(users_function)
    return Plugin(IN_PYTHON + name.strip("<>"), digest(source)[:12], file, given=value, object_id=id(value))


def _plugin_of_file(spec: str) -> Plugin:
    named = split_spec(spec)
    if named is None:
        raise InputError(f"{spec} names no function. Write it as FILE.py:NAME.")
    path, name = named
    try:
        source = decode_source(path.read_bytes())
        compile(source, str(path), "exec", dont_inherit=True)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except (SyntaxError, ValueError) as error:
        line = f":{error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        raise InputError(f"{path}{line} is not valid Python in UTF-8: {getattr(error, 'msg', error)}.") from None
    imports = hashes_of(imports_of(path, source))
    version = digest([source, imports] if imports else source)[:12]
    return Plugin(f"{path.name}:{name}", version, str(path), source)


def imports_of(file: Path, source: str | bytes) -> dict[str, Path]:
    """The user's modules that a file imports, by name."""
    importlib.invalidate_caches()
    search = [folder for folder in sys.path if folder not in _ADDED_FOLDERS]
    return imported_modules(source, file, [*search, str(file.parent)])


def add_folder(folder: Path) -> None:
    """Let code import its neighbours, rather than those of the same name beside other code that was loaded."""
    if str(folder) in _ADDED_FOLDERS or str(folder) not in sys.path:
        _ADDED_FOLDERS[:] = dict.fromkeys([str(folder), *_ADDED_FOLDERS])
        usual = [each for each in sys.path if each not in _ADDED_FOLDERS]
        sys.path[:] = [*usual, *_ADDED_FOLDERS]  # last, so that a stats.py beside it does not hide ours
    neighbours = [path.name for path in folder.glob("*.py")]
    other_folders = [other for other in _ADDED_FOLDERS if other != str(folder)]
    _forget_modules({Path(other, name) for other in other_folders for name in neighbours})


def drop_bytecode(modules: dict[str, Path]) -> None:
    """Delete these modules' bytecode. Python reuses it after an edit in the same second that keeps the size."""
    for path in modules.values():
        with suppress(OSError):
            Path(cache_from_source(str(path))).unlink()


def forget_edited_code() -> None:
    """Have a file run anew if what it imported or read has changed, as it may between two cells of a notebook."""
    with _LOADING:
        for key, (_, inputs) in list(_LOADED.items()):
            if inputs.changed():
                _forget_loaded(key)


def _forget_loaded(key: tuple[str, str]) -> None:
    """Forget one version of a file, and the modules that it imported."""
    _, inputs = _LOADED.pop(key)
    _forget_modules({inputs.path(name).resolve() for name in inputs.read})


def _forget_modules(files: set[Path]) -> None:
    endings = tuple({file.name for file in files})  # of thousands of modules, few are worth making a Path for
    for name, module in list(sys.modules.items()):
        file = _file_of(module)
        if name != "__main__" and file.endswith(endings) and Path(file) in files:
            del sys.modules[name]
            drop_bytecode({name: Path(file)})


def _file_of(module: object) -> str:
    """A module's file, or "" if it has none. Plain `getattr` could make a lazy module load itself."""
    try:
        file = object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return ""
    return file if isinstance(file, str) else ""


def _run(file: str, source: str, version: str) -> ModuleType:
    """Run a file as a module, unless this version of it has been run already."""
    with _LOADING:
        if (file, version) in _LOADED:
            return _LOADED[file, version][0]
        module = ModuleType(f"thinkfirst_plugin_{digest([file, source])}")
        module.__file__ = file
        sys.modules[module.__name__] = module  # dataclasses and LangGraph look a class's module up
        for earlier_version in [key for key in _LOADED if key[0] == file]:
            _forget_loaded(earlier_version)
        inputs = Inputs(Path(file))
        _prepare_imports(source, inputs)
        with watching(inputs):
            exec(compile(source, file, "exec", dont_inherit=True), vars(module))
        # A variable that the file set itself, as load_dotenv does, is no input.
        inputs.written |= {name for name in inputs.changed() if name.startswith(VARIABLE)}
        _LOADED[file, version] = module, inputs
        return module


def _prepare_imports(source: str, inputs: Inputs) -> None:
    """Have a file import the current text of its neighbours, and note the inputs that watching would miss."""
    imports = imports_of(inputs.file, source)
    for variable in named_variables([source, *(path.read_bytes() for path in imports.values())]):
        inputs.read[variable] = inputs.state(variable)
    add_folder(inputs.file.parent)
    if any(name in sys.modules and _may_be_stale(sys.modules[name], path) for name, path in imports.items()):
        for name in imports:
            sys.modules.pop(name, None)
    drop_bytecode({name: path for name, path in imports.items() if _edited_lately(path)})
    imported_earlier = [path for name, path in imports.items() if name in sys.modules]
    for path in (*imports.values(), *named_files(imported_earlier)):
        inputs.note(path)


def _may_be_stale(module: ModuleType, path: Path) -> bool:
    """Whether a module that is imported already may not be what this file holds."""
    if Path(_file_of(module)) != path:
        return True
    watched = any(inputs.path(name) == path for _, inputs in _LOADED.values() for name in list(inputs.read))
    return not watched and _edited_lately(path)


def _edited_lately(path: Path) -> bool:
    """Whether a file may have changed since this process started."""
    import psutil

    return bool(path.stat().st_mtime > psutil.Process().create_time() - 2)  # which is only roughly known


def _builder(value: Any) -> Any:
    """The ``StateGraph`` of a graph, compiled or not; None for anything else."""
    builder = getattr(value, "builder", value)
    return builder if hasattr(builder, "add_conditional_edges") else None


def _graph_functions(graph: Any) -> Iterator[Any]:
    """The functions of a graph's nodes and branches."""
    runnables = [node.runnable for node in graph.nodes.values()]
    for branches in graph.branches.values():
        runnables += [branch.path for branch in branches.values()]
    for runnable in runnables:
        yield getattr(runnable, "func", None) or getattr(runnable, "afunc", None) or runnable


def _functions(value: Any) -> Iterator[Any]:
    """The plain functions inside a graph, a partial, a method or a callable object."""
    if graph := _builder(value):
        for part in _graph_functions(graph):
            yield from _functions(part)
    elif inspect.isfunction(value):
        yield value
    elif inner := getattr(value, "func", None) or getattr(value, "__func__", None) or _call_method(value):
        yield from _functions(inner)


def _is_ours(function: Any) -> bool:
    return str(function.__module__).startswith("agents.")


def _call_method(value: object) -> Any:
    method = inspect.getattr_static(type(value), "__call__", None)
    return method if inspect.isfunction(method) else None
