"""The kinds of line in a thinkfirst export, and a reader that checks them one at a time."""

import gzip
import io
import json
import math
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, TypeAdapter, field_validator, model_validator

from agents.data.tables.encodings import check_encoding, detect_encoding
from agents.data.tables.table import MAX_DEPTH
from agents.importers.json_files import checked
from store import InputError
from store.declarations import Declaration, declarations_in
from store.export import FORMAT, FORMAT_VERSION
from store.findings import is_class_name
from store.records import Attention, Generation, LabelSource, Leak, Origin, Problem, Verdict

OWN_CALLS = ("completion", "plan_generation", "corruption_generation")
_MAX_LINE = 2**27  # characters
_Int64 = Annotated[int, Field(ge=-(2**63), lt=2**63)]


class DatasetLine(BaseModel):
    benchmark: str
    data_hash: str
    source: str


class ProblemLine(BaseModel):
    key: str
    source_id: str
    text: str | None
    gold: str | None
    fields: dict[str, Any] = {}

    def problem(self) -> Problem:
        return Problem(self.source_id, self.text or "", self.gold, self.fields, stored_key=self.key)


class RunLine(BaseModel):
    number: int
    name: str
    origin: Origin
    benchmark: str
    data_hash: str
    grader: str | None
    source_hash: str | None
    created_at: str
    condition: dict[str, Any]
    defaults: dict[str, Any]
    seeds: tuple[int, ...]
    provenance: dict[str, Any]
    stop_rule: dict[str, Any] | None

    @field_validator("condition")
    @classmethod
    def _names_its_models(cls, condition: dict[str, Any]) -> dict[str, Any]:
        for role in ("planner", "executor", "corruption"):
            name, identity = condition.get(role), condition.get(f"{role}_model") or {}
            has_model_id = isinstance(identity, dict) and isinstance(identity.get("model"), str | None)
            if not has_model_id or not isinstance(name, str | None):
                raise ValueError(f"should give {role} as text, and {role}_model as an object with the model's id")
        return condition

    @field_validator("provenance")
    @classmethod
    def _has_whole_declarations(cls, provenance: dict[str, Any]) -> dict[str, Any]:
        try:
            TypeAdapter(list[Declaration]).validate_python(declarations_in([provenance]), strict=True)
        except (KeyError, TypeError, ValueError):
            raise ValueError("should give primary as thinkfirst exported it") from None
        return provenance

    @field_validator("stop_rule")
    @classmethod
    def _lists_comparisons(cls, rule: dict[str, Any] | None) -> dict[str, Any] | None:
        listed = (rule or {}).get("comparisons", [])
        if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
            raise ValueError("should give its comparisons as a list of objects")
        return rule


class SelectedLine(BaseModel):
    problem_key: str
    position: _Int64


class ExportedLabel(BaseModel):
    source: LabelSource
    error_class: str
    evidence: str
    generation: Generation | None

    @field_validator("error_class")
    @classmethod
    def _is_a_name(cls, name: str) -> str:
        if not is_class_name(name):
            raise ValueError("should be words joined by hyphens, such as plan-wrong")
        return name


class TraceLine(BaseModel):
    run: int
    problem_key: str
    plan: str | None
    plan_shown: str | None
    corruption_changed: bool | None
    leak: Leak | None
    error: str | None
    ungraded_answer: str | None
    verdicts: tuple[Verdict, ...]
    labels: tuple[ExportedLabel, ...]
    completion: Generation | None
    plan_generation: Generation | None
    corruption_generation: Generation | None
    calls: tuple[Literal["completion", "plan_generation", "corruption_generation"] | Generation, ...] = ()
    failed_usd: float | None = 0.0
    attention: Attention | None

    @model_validator(mode="after")
    def _lists_its_own_calls(self) -> Self:
        named = {call for call in self.calls if isinstance(call, str)}
        given = {name for name in OWN_CALLS if getattr(self, name)}
        listed = [getattr(self, name) for name in named]
        if self.calls and not all(getattr(self, name) in listed for name in given):
            raise ValueError("should list its completion and its plans under calls")
        if not named <= given:
            raise ValueError("should name under calls only generations that it has")
        return self

    @field_validator("verdicts")
    @classmethod
    def _are_scores(cls, verdicts: tuple[Verdict, ...]) -> tuple[Verdict, ...]:
        if len({each.grader for each in verdicts}) < len(verdicts) or not all(0 <= v.score <= 1 for v in verdicts):
            raise ValueError("should hold one verdict for each grader, with a score from 0 to 1")
        return verdicts


class PlanLine(BaseModel):
    planner: str
    format: str
    budget: _Int64
    kind: str
    problem_key: str
    imported: bool
    benchmark: str | None
    source_id: str | None
    problem: str
    generation: Generation


class EndLine(BaseModel):
    runs: int
    traces: int


Line = DatasetLine | ProblemLine | RunLine | SelectedLine | TraceLine | PlanLine | EndLine

SHAPES: dict[str, type[Line]] = {
    "dataset": DatasetLine,
    "problem": ProblemLine,
    "run": RunLine,
    "selected": SelectedLine,
    "trace": TraceLine,
    "plan": PlanLine,
    "end": EndLine,
}


def read_lines(path: Path, encoding: str | None = None) -> Iterator[tuple[str, Line]]:
    """Each line after the header, with its place for messages. Exports that were joined end to end read as one.

    Whatever is yielded refers only to datasets, problems and runs that came before it. A file that was cut short
    raises at its end, so use nothing for good until then.
    """
    order: _OrderCheck | None = None
    started = False
    for number, text in _text_lines(path, encoding):
        where = f"{path}, line {number}"
        if not started and not text.startswith("{"):
            raise _not_an_export(path)
        values = _parse(text, where)
        kind = values.get("type") if isinstance(values, dict) else None
        if order is None:
            if kind != "header" or values.get("format") != FORMAT:
                if started:
                    raise InputError(f"{where} follows the export's last line. Remove it.")
                raise _not_an_export(path)
            _check_version(values.get("format_version"), path)
            order, started = _OrderCheck(), True
        elif isinstance(kind, str) and kind in SHAPES:
            line = checked(SHAPES[kind], values, where, f"a thinkfirst {kind} line")
            if fault := order.fault(line):
                raise InputError(f"{where} {fault}. Lines were lost, moved or changed: export the runs again.")
            if isinstance(line, EndLine):
                order = None  # only another export's header may follow
            yield where, line
        else:
            raise InputError(f"{where} is no line that an export has here (its type is {kind!r:.40}). Export again.")
    if not started:
        raise InputError(f"{path} is empty. Give a file that the export command wrote.")
    if order:
        raise InputError(f"{path} was cut short: it has no closing line. Copy it again, or export the runs again.")


class _OrderCheck:
    """Checks that each line of an export refers only to datasets, problems and runs that came before it."""

    def __init__(self) -> None:
        self._datasets: dict[tuple[str, str], set[str]] = {}
        self._keys: set[str] = set()  # of the dataset in hand
        self._run: RunLine | None = None
        self._counts: Counter[type] = Counter()

    def fault(self, line: Line) -> str | None:
        """Take note of the next line, and say what is wrong with its place, if anything."""
        self._counts[type(line)] += 1
        match line:
            case DatasetLine():
                self._keys = self._datasets.setdefault((line.benchmark, line.data_hash), set())
                self._run = None
            case ProblemLine():
                if not self._datasets or self._run or line.key in self._keys:
                    return "is a problem that is repeated, or outside a dataset"
                self._keys.add(line.key)
            case RunLine():
                if (line.benchmark, line.data_hash) not in self._datasets:
                    return "is a run whose dataset is not in the file"
                self._keys, self._run = self._datasets[line.benchmark, line.data_hash], line
            case SelectedLine() | TraceLine():
                if self._run is None or (isinstance(line, TraceLine) and line.run != self._run.number):
                    return "does not follow the line of its run"
                if line.problem_key not in self._keys:
                    return "names a problem that is not in the file"
            case EndLine():
                runs, traces = self._counts[RunLine], self._counts[TraceLine]
                if (runs, traces) != (line.runs, line.traces):
                    return f"counts {line.runs} runs and {line.traces} traces, but the file has {runs} and {traces}"
        return None


def _not_an_export(path: Path) -> InputError:
    return InputError(
        f"{path} is not a thinkfirst JSONL export: it does not start with one's header line. "
        "Other files, a CSV export among them, are read by import with another --from."
    )


def _check_version(version: object, path: Path) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format_version {version!r:.40}, and this thinkfirst reads up to {FORMAT_VERSION}. "
            "Upgrade thinkfirst, or export the runs again with this version."
        )


def _parse(text: str, where: str) -> Any:
    try:
        values = json.loads(text, parse_float=_finite, parse_constant=_finite)
        if text.count("[") + text.count("{") > MAX_DEPTH:
            _check_depth(values, 0)
    except RecursionError:
        raise InputError(f"{where}: values are nested more than {MAX_DEPTH} deep, as no export's are.") from None
    except ValueError as error:
        cause = f"{error.msg}: column {error.colno}" if isinstance(error, json.JSONDecodeError) else f"{error!s:.60}"
        raise InputError(
            f"{where} is not one whole JSON record ({cause}). The file is damaged, cut short or reformatted: "
            "copy it again, or export the runs again."
        ) from None
    return values


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return value


def _check_depth(value: object, depth: int) -> None:
    if isinstance(value, dict | list):
        if depth > 2 * MAX_DEPTH:  # a problem's fields may themselves be MAX_DEPTH deep
            raise RecursionError
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, depth + 1)


def _text_lines(path: Path, encoding: str | None) -> Iterator[tuple[int, str]]:
    """The lines that are not blank. An export can be larger than memory, so it is not read as a table is."""
    check_encoding(encoding)
    try:
        with ExitStack() as stack:
            file: Any = stack.enter_context(path.open("rb"))
            if file.peek(2).startswith(b"\x1f\x8b"):
                file = stack.enter_context(gzip.GzipFile(fileobj=file))
            text = stack.enter_context(io.TextIOWrapper(file, encoding or detect_encoding(file.peek(4096), "utf-8")))
            for number, line in enumerate(iter(lambda: text.readline(_MAX_LINE), ""), 1):
                if len(line) == _MAX_LINE:
                    raise InputError(f"{path}, line {number} is over {_MAX_LINE >> 20} MiB long, as no export's is.")
                if stripped := line.strip(" \t\n\ufeff\x1a"):
                    yield number, stripped
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path} is a damaged or half-finished gzip file. Copy or download it again.") from None
    except UnicodeError:
        raise InputError(f"{path} is not {encoding or 'Unicode'} text. Check the file, or give --encoding.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
