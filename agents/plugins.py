"""The user's own code: ``FILE.py:NAME``, or an object given in Python. Naming it runs none of it."""

from __future__ import annotations

import dis
import inspect
import re
import sys
import traceback
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, is_dataclass
from enum import Enum
from functools import cache, partial
from importlib.util import decode_source
from numbers import Number
from pathlib import Path
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

from store import InputError
from store.keys import digest
from store.location import user_path

IN_PYTHON = "python:"  # starts the recorded name of what was given as an object
_DORMANT = ContextVar("dormant", default=False)
_FIRST_SEEN: dict[int, tuple[object, str]] = {}  # holds each object, so that its id is not used again


@contextmanager
def dormant(on: bool = True) -> Iterator[None]:
    """While this is on, as in a dry run, no code of the user's is loaded."""
    token = _DORMANT.set(on)
    try:
        yield
    finally:
        _DORMANT.reset(token)


def is_dormant() -> bool:
    return _DORMANT.get()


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
    digest: str
    file: str
    source: str | None = field(default=None, compare=False, repr=False)
    given: Any = field(default=None, compare=False, repr=False)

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
    def spec(self) -> str:
        """How the user named it, with the whole path."""
        return self.name if self.source is None else f"{self.file}:{self.name.rpartition(':')[2]}"

    def load(self) -> Any:
        """The object. Its file is run once, as it stood when its digest was taken."""
        if self.source is None:
            return self.given
        assert not is_dormant()
        try:
            module = _run(self.file, self.source)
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
    """From ``FILE.py:NAME``, a function or a LangGraph graph. A file is read and compiled, but not run."""
    if isinstance(value, Plugin):
        return value
    if not isinstance(value, str):
        own = next((each for each in _functions(value) if not _is_ours(each)), None)
        name = getattr(getattr(value, "func", value), "__name__", "graph" if _builder(value) else type(value).__name__)
        file = own.__code__.co_filename if own else ""
        return Plugin(IN_PYTHON + name.strip("<>"), digest(_described(value, ()))[:12], file, given=value)
    if (named := split_spec(value)) is None:
        raise InputError(f"{value} names no function. Write it as FILE.py:NAME.")
    path, name = named
    try:
        source = decode_source(path.read_bytes())
        compile(source, str(path), "exec", dont_inherit=True)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except (SyntaxError, ValueError) as error:
        line = f":{error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        raise InputError(f"{path}{line} is not valid Python in UTF-8: {getattr(error, 'msg', error)}.") from None
    return Plugin(f"{path.name}:{name}", digest(source)[:12], str(path), source)


@cache
def _run(file: str, source: str) -> ModuleType:
    module = ModuleType(f"thinkfirst_plugin_{digest([file, source])}")
    module.__file__ = file
    sys.modules[module.__name__] = module  # dataclasses and LangGraph look a class's module up
    if (folder := str(Path(file).parent)) not in sys.path:
        sys.path.append(folder)  # last, so that a stats.py beside it does not hide ours
    exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    return module


def _builder(value: Any) -> Any:
    """The ``StateGraph`` of a graph, compiled or not; None for anything else."""
    builder = getattr(value, "builder", value)
    return builder if hasattr(builder, "add_conditional_edges") else None


def _parts(graph: Any) -> Iterator[tuple[str, Any]]:
    """The functions of a graph's nodes and branches."""
    runnables = [(name, node.runnable) for name, node in graph.nodes.items()]
    runnables += [(f"{at} {each.ends}", each.path) for at, own in graph.branches.items() for each in own.values()]
    for name, runnable in runnables:
        yield name, getattr(runnable, "func", None) or getattr(runnable, "afunc", None) or runnable


def _functions(value: Any) -> Iterator[Any]:
    if graph := _builder(value):
        for _, part in _parts(graph):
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


def _described(value: Any, within: tuple[Any, ...]) -> Any:
    """What an object does, as JSON: compiled code, and the constants, containers and helpers that the code names."""
    if any(value is each for each in within):
        return "itself"
    inner = partial(_described, within=(*within, value))
    if value is None or isinstance(value, Number | str | bytes | range | Enum | Path | re.Pattern):
        return repr(value)
    if isinstance(value, tuple):
        return [inner(item) for item in value]
    holds_settings = isinstance(value, Namespace | SimpleNamespace) or (is_dataclass(value) and not callable(value))
    if holds_settings or isinstance(value, frozenset | set | list | dict):
        if id(value) not in _FIRST_SEEN:  # a log or a cache that the function fills must not make it another function
            items = [digest(inner(item)) for item in _contents(value)]
            _FIRST_SEEN[id(value)] = value, digest(items if isinstance(value, list) else sorted(items))
        return _FIRST_SEEN[id(value)][1]
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, inner(value.co_consts)]
    if inspect.isfunction(value):
        if _is_ours(value):  # so that an upgrade makes no new run
            return value.__qualname__
        defaults = (value.__defaults__, tuple((value.__kwdefaults__ or {}).items()))
        return [inner(value.__code__), inner(defaults), inner(tuple(sorted(_read_by(value).items())))]
    if wrapped := inspect.getattr_static(value, "__wrapped__", None):
        return inner(wrapped)
    if isinstance(value, partial):
        return inner((value.func, value.args, tuple(value.keywords.items())))
    if graph := _builder(value):
        return [sorted(graph.edges), sorted(graph.waiting_edges), inner(tuple(_parts(graph)))]
    if inspect.ismethod(value):
        return inner((value.__func__, tuple(getattr(value.__self__, "__dict__", {}).items())))
    if not within and (method := _call_method(value)):
        return inner((method, tuple(getattr(value, "__dict__", {}).items())))
    return getattr(value, "__qualname__", type(value).__qualname__)


def _contents(holder: Any) -> Iterable[Any]:
    if is_dataclass(holder):
        return [(each.name, getattr(holder, each.name, None)) for each in fields(holder)]
    if isinstance(holder, Namespace | SimpleNamespace):
        holder = vars(holder)
    return list(holder.items() if isinstance(holder, dict) else holder)


def _read_by(function: Any) -> Mapping[str, Any]:
    """The outer names that a function reads and never assigns, less the functions that it imports."""
    own = function.__globals__
    outer = {name: each for name, each in own.items() if not inspect.isfunction(each) or each.__globals__ is own}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            outer[name] = cell.cell_contents
    codes, read, written = [function.__code__], set(function.__code__.co_freevars), set()
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
        for step in dis.get_instructions(code):
            if step.opname == "LOAD_GLOBAL":
                read.add(step.argval)
            elif step.opname in ("STORE_GLOBAL", "STORE_DEREF"):
                written.add(step.argval)
    return {name: outer[name] for name in (read - written) & outer.keys()}
