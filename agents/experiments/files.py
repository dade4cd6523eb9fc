"""Experiment files: TOML, checked whole before any work. docs/running.md gives the format."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from agents.data import BENCHMARKS
from agents.data.tables.encodings import decode
from agents.experiments.spec import AXES, FILE_AXES, Data, Grid, checked, data_of, grid_of, options_of
from agents.graph.builtin import KINDS
from agents.graph.templates import load_template
from agents.plugins import is_code
from store import InputError
from store.errors import unknown
from store.location import user_path
from store.settings import FLAGS, SINGLE

FORMAT_VERSION = 1
MAX_BYTES = 2**20
MAX_INCLUDES = 100
_BUNDLED = Path(__file__).parent / "bundled"
_Table = dict[str, Any]


class _Document(BaseModel):
    """The shape of a file. Each description completes "KEY must be"."""

    format_version: int = FORMAT_VERSION
    description: Any = None
    include: str | list[str] = Field([], description="a list of files or bundled experiments")
    limit: Any = None
    primary: list[Annotated[list[str], Field(min_length=2, max_length=2)]] = Field(
        [], description='a list of pairs, as in [["sonnet", "none"]]'
    )
    grid: _Table | list[_Table] = Field([], description="a table, written [grid]")
    benchmarks: dict[str, _Table] = Field({}, description="tables, written [benchmarks.NAME]")
    formats: dict[str, str] = Field({}, description="a table of texts, written [formats]")
    templates: dict[str, _Table] = Field({}, description="tables, written [templates.NAME]")
    graphs: dict[str, _Table] = Field({}, description="tables, written [graphs.NAME]")


@dataclass(frozen=True, slots=True)
class Experiment:
    grids: tuple[Grid, ...] = ({},)  # each has at most one benchmark, with that benchmark's overrides applied
    data: Mapping[str, Data] = field(default_factory=dict)  # by benchmark
    formats: Mapping[str, str] = field(default_factory=dict)
    templates: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    limit: int | None = None
    overrides: Mapping[str, Grid] = field(default_factory=dict)  # by benchmark, for one that a flag brings in
    graphs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # the tables of [graphs.NAME]
    primary: tuple[tuple[str, str], ...] = ()  # the selectors of each declared treatment and its baseline
    # For a repeated export: what it called each of the templates and graphs that were rebuilt from it.
    template_names: Mapping[str, str] = field(default_factory=dict)
    graph_names: Mapping[str, str] = field(default_factory=dict)


def bundled_experiments() -> list[str]:
    return sorted(path.stem for path in _BUNDLED.glob("*.toml"))


def load_experiment(name: str | Path, encoding: str | None = None) -> Experiment:
    """A file, or a bundled experiment by name. Paths in a file are relative to it."""
    return _load(_locate(str(name), Path()), (), [], encoding)


def read_text(path: Path, encoding: str | None = None) -> str:
    """A small text file, however it was saved. `encoding` is the data's, and holds unless this file is Unicode."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES // 2**20} MiB, the limit for settings and instructions.")
    return decode(content, path, otherwise=encoding)


def read_instruction(file: str, encoding: str | None = None) -> str:
    if not (text := read_text(user_path(file), encoding).strip()):
        raise InputError(f"{file} is empty. Write the instruction in it, or leave out --instruction.")
    return text


def read_toml(path: Path, encoding: str | None = None) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, encoding))
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        cause = "its values are nested too deeply" if isinstance(error, RecursionError) else error
        raise InputError(f"{path} is not valid TOML: {cause}.") from None


def _locate(name: str, folder: Path) -> Path:
    if name in bundled_experiments():
        if (folder / name).is_file():  # it could run code in the place of what the user meant
            raise InputError(
                f"{name} is a bundled experiment, and also a file here. Write ./{name}, or rename the file."
            )
        return _BUNDLED / f"{name}.toml"
    if not Path(name).suffix and Path(name).name == name and not (folder / name).exists():
        raise unknown("experiment", name, bundled_experiments())
    return folder / user_path(name)


def _load(path: Path, parents: tuple[Path, ...], files_read: list[Path], encoding: str | None) -> Experiment:
    """Read a file and those that it includes. ``parents`` are the files through which it was included."""
    if path.resolve() in parents:
        raise InputError(f"{path} includes itself. Remove it from the include list of {parents[-1].name}.")
    files_read.append(path)
    if len(files_read) > 1 + MAX_INCLUDES:
        raise InputError(f"{files_read[0]} includes more than {MAX_INCLUDES} files, which is the limit.")
    document = _read_document(path, encoding)
    included = [
        _load(_locate(name, path.parent), (*parents, path.resolve()), files_read, encoding)
        for name in _listed(document.include)
    ]
    return _experiment(document, path, included)


def _experiment(document: _Document, path: Path, included: list[Experiment]) -> Experiment:
    """A file's experiment, joined with those that it includes. Where two tables have one name, its own wins."""
    grids = [_located_grid(grid_of(table, f"{path} [grid]"), path.parent) for table in _listed(document.grid)]
    grids += [grid for other in included for grid in other.grids]
    if not grids:
        raise InputError(f"{path} has no conditions. Add a [grid] table with a benchmark, planners and an executor.")
    overrides, own_data = _benchmark_tables(document, path)
    known = {*_benchmarks_in(grids), *BENCHMARKS}
    if strays := own_data.keys() - known:
        raise unknown(f"benchmark in {path} (no grid has it)", min(strays), known)

    formats = {name: text for other in included for name, text in other.formats.items()} | document.formats
    templates = {name: keys for other in included for name, keys in other.templates.items()} | document.templates
    for name, keys in templates.items():
        load_template().overridden(keys, name)  # refuses a template that is wrong
    limit = data_of({"limit": document.limit}, str(path)).limit
    graphs = {name: table for other in included for name, table in other.graphs.items()}
    graphs |= {name: _graph_table(name, table, path) for name, table in document.graphs.items()}
    primary = [(treatment, baseline) for treatment, baseline in document.primary]
    primary += [pair for other in included for pair in other.primary]
    return Experiment(
        grids=_one_for_each_benchmark(grids, overrides),
        data=_joined_data(own_data, included, limit),
        formats=formats,
        templates=templates,
        limit=limit,
        overrides=overrides,
        graphs=graphs,
        primary=tuple(primary),
    )


def _benchmarks_in(grids: Iterable[Grid]) -> set[str]:
    return {name for grid in grids for name in grid.get("benchmark", ())}


def _one_for_each_benchmark(grids: Iterable[Grid], overrides: Mapping[str, Grid]) -> tuple[Grid, ...]:
    """Split the grids by benchmark, and give each the settings of its [benchmarks.NAME] table."""
    return tuple(
        {**grid, "benchmark": (name,), **overrides.get(name, {})} if name else grid
        for grid in grids
        for name in grid.get("benchmark", (None,))
    )


def _joined_data(own: Mapping[str, Data], included: list[Experiment], limit: int | None) -> dict[str, Data]:
    """Each benchmark's data. In a file with no limit, an included file's limit holds for the benchmarks in it."""
    data = {name: each for other in included for name, each in other.data.items()}
    for name, each in own.items():
        data[name] = data.get(name, Data()).updated(each)
    for other in included:
        if limit is None and other.limit:
            for name in _benchmarks_in(other.grids):
                data[name] = Data(limit=other.limit).updated(data.get(name, Data()))
    return data


def _graph_table(name: str, table: dict[str, Any], path: Path) -> dict[str, Any]:
    where = f"{path} [graphs.{name}]"
    folder = path.parent
    options = {key: value for key, value in table.items() if key != "kind"}
    kind = table.get("kind", name)
    if name == SINGLE or kind == SINGLE or (name in KINDS and kind != name):
        raise InputError(f"{where}: a table cannot redefine a built-in graph, and {SINGLE} has no options. Rename it.")
    if is_code(kind):
        if options:
            raise unknown(f"key in {where}", next(iter(options)), ["kind"])
        return {"kind": _located("graph", kind, folder)}
    if kind not in KINDS:
        raise unknown(f"kind of graph in {where}", str(kind), [*KINDS, "FILE.py:NAME"])
    options_of(kind, options, where)
    for key, parts in options.items():
        if isinstance(parts, list):
            options[key] = [{axis: _located(axis, value, folder) for axis, value in part.items()} for part in parts]
    return {"kind": kind, **options}


def _read_document(path: Path, encoding: str | None) -> _Document:
    keys = read_toml(path, encoding)
    if (version := keys.pop("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise InputError(f"{path} has format_version {version!r}; this thinkfirst reads {FORMAT_VERSION}. Upgrade it.")
    if axis := next((key for key in keys if key in AXES), None):
        raise InputError(f"{path}: {axis} is an axis. Put it under [grid].")
    return _Document(**{key: checked(_Document, key, value, str(path)) for key, value in keys.items()})


def _listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given]


def _benchmark_tables(document: _Document, path: Path) -> tuple[dict[str, Grid], dict[str, Data]]:
    overrides = {}
    data = {}
    for name, table in document.benchmarks.items():
        where = f"{path} [benchmarks.{name}]"
        known = {*AXES, *Data.model_fields} - {"benchmark"}
        if unknown_keys := table.keys() - known:
            raise unknown(f"key in {where}", min(unknown_keys), known)
        # One instruction is the benchmark's own. A list of them is an axis.
        axes = {key for key in table if key in AXES and (key != "instruction" or isinstance(table[key], list))}
        overrides[name] = _located_grid(grid_of({key: table[key] for key in table if key in axes}, where), path.parent)
        given = data_of({key: table[key] for key in table if key not in axes}, where)
        files = {"data": table.get("data"), "instruction": given.instruction}
        if given.grader and ".py:" in given.grader:
            files["grader"] = given.grader
        data[name] = given.model_copy(update={key: _beside(path.parent, file) for key, file in files.items() if file})
    return overrides, data


def _located_grid(grid: Grid, folder: Path) -> Grid:
    return {axis: tuple(_located(axis, value, folder) for value in values) for axis, values in grid.items()}


def _located(axis: str, value: Any, folder: Path) -> Any:
    """A value that names a file or a folder, relative to the experiment file."""
    if not isinstance(value, str):
        return value
    if axis in FILE_AXES or (axis == "template" and value.endswith(".toml")):
        return _beside(folder, value)
    if axis in FLAGS and FLAGS[axis].kind == "code" and ".py:" in value:
        return _beside(folder, value)
    if axis in ("planner", "executor", "writer"):
        prefix = next((prefix for prefix in ("file:", "hf:") if value.startswith(prefix)), "")
        rest = value.removeprefix(prefix)
        is_model = any((folder / rest / name).is_file() for name in ("config.json", "adapter_config.json"))
        if folder not in (Path(), _BUNDLED) and (prefix == "file:" or is_model or rest.startswith(".")):
            return prefix + _beside(folder, rest)
    return value


def _beside(folder: Path, file: str) -> str:
    return str(folder / user_path(file))
