"""The logs of Inspect AI, as `.eval` (a zip) or `.json`."""

import io
import logging
import struct
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from agents.data import Columns, final_answer
from agents.data.tables.reading import read_bytes
from agents.data.tables.table import MAX_BYTES
from agents.importers.json_files import checked, parse_document
from agents.importers.outcomes import read_score
from agents.importers.samples import ForeignRun, ForeignTrace, ImportOptions, add_problems, choose
from agents.models.finish_reasons import read_finish_reason
from store import InputError

_WHAT = "an Inspect log"
_HEADERS = ("header.json", "_journal/start.json")  # a log that is unfinished has only the second
_MAX_MEMBER = MAX_BYTES // 4
_ZSTANDARD = 93  # a compression method that `zipfile` knows only from Python 3.14
_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field, which follow it

log = logging.getLogger(__name__)


class _InspectPart(BaseModel):
    type: str = "text"
    text: str = ""


class _InspectMessage(BaseModel):
    role: str = "user"
    content: str | list[_InspectPart] = ""


class _InspectChoice(BaseModel):
    message: _InspectMessage
    stop_reason: str | None = None


class _InspectUsage(BaseModel):
    input_tokens: int | None = Field(default=None, ge=0, lt=2**63)
    output_tokens: int | None = Field(default=None, ge=0, lt=2**63)


class _InspectOutput(BaseModel):
    model: str | None = None
    choices: list[_InspectChoice] = []
    usage: _InspectUsage | None = None
    time: float | None = Field(default=None, allow_inf_nan=False)
    error: str | None = None


class _InspectScore(BaseModel):
    value: Any
    answer: str | None = None


class _InspectError(BaseModel):
    message: str


class _InspectSample(BaseModel):
    id: int | str
    epoch: int = 1
    input: str | list[_InspectMessage]
    choices: list[str] | None = None
    target: str | list[str] = ""
    output: _InspectOutput = _InspectOutput()
    scores: dict[str, _InspectScore] | None = None
    metadata: dict[str, Any] | None = None
    error: _InspectError | None = None
    attachments: dict[str, str] = {}


class _InspectSpec(BaseModel):
    task: str
    model: str


class _InspectHeader(BaseModel):
    status: str = "started"
    eval: _InspectSpec
    samples: list[Any] | None = None


def read(path: Path, options: ImportOptions) -> list[ForeignRun]:
    """Read a run for each epoch. With several, the epoch is the seed, so that the statistics cluster by problem."""
    header, documents = _open(path, options.encoding)
    logged = [(where, checked(_InspectSample, values, where, "an Inspect sample")) for where, values in documents]
    if not logged:
        raise InputError(f"{path} holds no samples (its status is {header.status!r}). Give a log that has them.")
    if header.status != "success":
        log.warning("%s did not finish (its status is %r): it holds %d samples.", path, header.status, len(logged))
    logged.sort(key=lambda each: (each[1].epoch, isinstance(each[1].id, str), each[1].id))
    scorers = dict.fromkeys(name for _, sample in logged for name in _scores(sample))
    scorer = choose(path, "scorer", list(scorers), options.metric, "--metric")
    benchmark = options.benchmark or header.eval.task.rpartition("/")[2]
    epochs: dict[int, list[tuple[str, _InspectSample]]] = defaultdict(list)
    for where, sample in logged:
        epochs[sample.epoch].append((where, sample))
    served = {sample.output.model for _, sample in logged if sample.output.choices and sample.output.model}
    model = served.pop() if len(served) == 1 else header.eval.model
    condition: dict[str, Any] = {"executor": header.eval.model, "executor_model": {"model": model}}
    several = list(epochs) != [1]
    if several:
        log.warning("%s has epochs. Each becomes a run, with the epoch as its seed.", path)
    sources = []
    for epoch, own in epochs.items():
        samples = [_sample(where, sample, scorer) for where, sample in own]
        records = [_record(sample) for _, sample in own]
        samples, grader = add_problems(path, samples, records, Columns("input", "target"), benchmark, options)
        seed = {"seed": epoch} if several else {}
        sources.append(ForeignRun(str(path), benchmark, condition | seed, samples, grader, f"inspect {scorer}"))
    return sources


def _open(path: Path, encoding: str | None) -> tuple[_InspectHeader, Iterator[tuple[str, Any]]]:
    data = read_bytes(path)
    if not data.startswith(b"PK"):
        header = checked(_InspectHeader, parse_document(data, path, _WHAT, encoding), str(path), _WHAT)
        return header, ((f"{path}, sample {at}", values) for at, values in enumerate(header.samples or (), 1))
    archive = _ZipArchive(path, data)

    def member(name: str) -> tuple[str, dict[str, Any]]:
        where = f"{path}, part {name}"
        return where, parse_document(archive.read(name), Path(where), f"a part of {_WHAT}")

    name = next((name for name in _HEADERS if name in archive.names), None)
    if name is None:
        raise InputError(f"{path} is a zip file with no header.json, so it is not {_WHAT}. Give the .eval file itself.")
    header = checked(_InspectHeader, member(name)[1], str(path), _WHAT)
    return header, (member(name) for name in archive.names if name.startswith("samples/") and name.endswith(".json"))


def _scores(sample: _InspectSample) -> dict[str, _InspectScore]:
    """A sample's scores by scorer. A scorer with several values has each under `scorer.value`."""
    flat: dict[str, _InspectScore] = {}
    for name, score in (sample.scores or {}).items():
        if isinstance(score.value, dict):
            flat |= {
                f"{name}.{part}": _InspectScore(value=value, answer=score.answer) for part, value in score.value.items()
            }
        else:
            flat[name] = score
    return flat


def _text(content: str | list[_InspectPart], logged: _InspectSample) -> str:
    """The text parts of a message. A long one is stored once for its sample, and referred to."""
    texts = [content] if isinstance(content, str) else [part.text for part in content if part.type == "text"]
    attached = {f"attachment://{key}": text for key, text in logged.attachments.items()}
    return "\n".join(attached.get(text, text) for text in texts)


def _record(logged: _InspectSample) -> dict[str, Any]:
    """The sample as a row of a benchmark."""
    messages = [_InspectMessage(content=logged.input)] if isinstance(logged.input, str) else logged.input
    text = "\n\n".join(_text(message.content, logged) for message in messages if message.role == "user")
    metadata = logged.metadata or {}
    if {"prompt", "test", "entry_point"} <= metadata.keys():  # HumanEval, whose input has an instruction in it
        text = metadata["prompt"]
    choices = {"choices": logged.choices} if logged.choices else {}
    return {**metadata, "input": text, "target": logged.target or None, **choices}


def _sample(where: str, logged: _InspectSample, scorer: str | None) -> ForeignTrace:
    problem = ForeignTrace(where, id=str(logged.id), gold=final_answer(logged.target))
    output, score = logged.output, _scores(logged).get(scorer or "")
    if logged.error:
        return replace(problem, error=logged.error.message or "The sample failed.")
    if output.error:
        return replace(problem, error=output.error)
    if not output.choices and score is None:
        return replace(problem, error="The log has no output for this sample.")
    choice = output.choices[0] if output.choices else None
    if choice and choice.stop_reason == "content_filter":
        return replace(problem, error="The provider's content filter stopped this sample.")
    call = {"stop_reason": read_finish_reason(choice.stop_reason) if choice else None, "latency_s": output.time}
    value = score.value if score else None
    if value == "P":  # Inspect's letter for partly right
        value = 0.5
    return replace(
        problem,
        completion=_text(choice.message.content, logged) if choice else None,
        call=call | dict(output.usage or {}),
        score=read_score(value, where, "Choose another scorer with --metric."),
        answer=score.answer if score else None,
    )


class _ZipArchive:
    """A zip file in memory. Nothing is ever extracted to disk."""

    def __init__(self, path: Path, data: bytes) -> None:
        self._path, self._data = path, data
        self._left = MAX_BYTES
        try:
            self._zip = zipfile.ZipFile(io.BytesIO(data))
        except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError, OverflowError):
            raise self._damaged() from None
        self.names = list(dict.fromkeys(self._zip.namelist()))  # of a name that was written twice, the later counts

    def read(self, name: str) -> bytes:
        member = self._zip.getinfo(name)
        self._left -= member.file_size
        if member.file_size > _MAX_MEMBER or self._left < 0:
            raise InputError(
                f"{self._path} unpacks to more than {MAX_BYTES >> 30} GiB, or one part of it to more than "
                f"{_MAX_MEMBER >> 20} MiB. Save its ids and scores as a table, and import that."
            )
        if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, _ZSTANDARD):
            raise InputError(f"{self._path} has a password, or an unusual compression. Give the log as it was written.")
        try:
            if member.compress_type == _ZSTANDARD:
                content = self._read_zstandard(member)
            else:
                with self._zip.open(member) as file:
                    content = file.read(member.file_size)  # never more than it declares
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, OverflowError, struct.error):
            raise self._damaged() from None
        if zlib.crc32(content) != member.CRC:
            raise self._damaged()
        return content

    def _read_zstandard(self, member: zipfile.ZipInfo) -> bytes:
        import zstandard

        start = member.header_offset + _LOCAL_HEADER.size
        start += sum(_LOCAL_HEADER.unpack_from(self._data, member.header_offset))
        packed = self._data[start : start + member.compress_size]
        try:
            return zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True).read(member.file_size)
        except zstandard.ZstdError:
            raise self._damaged() from None

    def _damaged(self) -> InputError:
        return InputError(f"{self._path} is a damaged or half-finished zip file. Copy or download it again.")
