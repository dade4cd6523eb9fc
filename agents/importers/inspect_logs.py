"""The logs of Inspect AI, as `.eval` (a zip) or `.json`."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from agents.benchmarks import Columns, final_answer
from agents.importers.archives import Archive
from agents.importers.checking import checked
from agents.importers.documents import parse_document
from agents.importers.layout import with_problems
from agents.importers.samples import ForeignRun, ForeignTrace, Options
from agents.importers.scores import choose, read_score
from agents.tables.reading import read_bytes
from store import InputError

_WHAT = "an Inspect log"
_HEADERS = ("header.json", "_journal/start.json")  # a log that is unfinished has only the second
_STOPS = {"stop": "end", "max_tokens": "length", "model_length": "length"}
_log = logging.getLogger(__name__)


class _Part(BaseModel):
    type: str = "text"
    text: str = ""


class _Message(BaseModel):
    role: str = "user"
    content: str | list[_Part] = ""


class _Choice(BaseModel):
    message: _Message
    stop_reason: str | None = None


class _Usage(BaseModel):
    input_tokens: int | None = Field(default=None, ge=0, lt=2**63)
    output_tokens: int | None = Field(default=None, ge=0, lt=2**63)


class _Output(BaseModel):
    model: str | None = None
    choices: list[_Choice] = []
    usage: _Usage | None = None
    time: float | None = Field(default=None, allow_inf_nan=False)
    error: str | None = None


class _Score(BaseModel):
    value: Any
    answer: str | None = None


class _Error(BaseModel):
    message: str


class _Sample(BaseModel):
    id: int | str
    epoch: int = 1
    input: str | list[_Message]
    choices: list[str] | None = None
    target: str | list[str] = ""
    output: _Output = _Output()
    scores: dict[str, _Score] | None = None
    metadata: dict[str, Any] | None = None
    error: _Error | None = None
    attachments: dict[str, str] = {}


class _Spec(BaseModel):
    task: str
    model: str


class _Header(BaseModel):
    status: str = "started"
    eval: _Spec
    samples: list[Any] | None = None


def read(path: Path, options: Options) -> list[ForeignRun]:
    """One source for each epoch. With several, the epoch is the seed, so that the statistics cluster by problem."""
    header, documents = _open(path, options.encoding)
    logged = [(where, checked(_Sample, values, where, "an Inspect sample")) for where, values in documents]
    if not logged:
        raise InputError(f"{path} holds no samples (its status is {header.status!r}). Give a log that has them.")
    if header.status != "success":
        _log.warning("%s did not finish (its status is %r): it holds %d samples.", path, header.status, len(logged))
    logged.sort(key=lambda each: (each[1].epoch, isinstance(each[1].id, str), each[1].id))
    scorers = dict.fromkeys(name for _, sample in logged for name in _scores(sample))
    scorer = choose(path, "scorer", list(scorers), options.metric, "--metric")
    benchmark = options.benchmark or header.eval.task.rpartition("/")[2]
    epochs: dict[int, list[tuple[str, _Sample]]] = defaultdict(list)
    for where, sample in logged:
        epochs[sample.epoch].append((where, sample))
    served = {sample.output.model for _, sample in logged if sample.output.choices and sample.output.model}
    model = served.pop() if len(served) == 1 else header.eval.model
    condition: dict[str, Any] = {"executor": header.eval.model, "executor_model": {"model": model}}
    several = list(epochs) != [1]
    if several:
        _log.warning("%s has epochs. Each becomes a run, with the epoch as its seed.", path)
    sources = []
    for epoch, own in epochs.items():
        samples = [_sample(where, sample, scorer) for where, sample in own]
        records = [_record(sample) for _, sample in own]
        samples, grader = with_problems(path, samples, records, Columns("input", "target"), benchmark, options)
        seed = {"seed": epoch} if several else {}
        sources.append(ForeignRun(str(path), benchmark, condition | seed, samples, grader, f"inspect {scorer}"))
    return sources


def _open(path: Path, encoding: str | None) -> tuple[_Header, Iterator[tuple[str, Any]]]:
    data = read_bytes(path)
    if not data.startswith(b"PK"):
        header = checked(_Header, parse_document(data, path, _WHAT, encoding), str(path), _WHAT)
        return header, ((f"{path}, sample {at}", values) for at, values in enumerate(header.samples or (), 1))
    archive = Archive(path, data)

    def member(name: str) -> tuple[str, dict[str, Any]]:
        where = f"{path}, part {name}"
        return where, parse_document(archive.read(name), Path(where), f"a part of {_WHAT}")

    name = next((name for name in _HEADERS if name in archive.names), None)
    if name is None:
        raise InputError(f"{path} is a zip file with no header.json, so it is not {_WHAT}. Give the .eval file itself.")
    header = checked(_Header, member(name)[1], str(path), _WHAT)
    return header, (member(name) for name in archive.names if name.startswith("samples/") and name.endswith(".json"))


def _scores(sample: _Sample) -> dict[str, _Score]:
    """By scorer. One that gives several values stands under `scorer.value` for each."""
    flat: dict[str, _Score] = {}
    for name, score in (sample.scores or {}).items():
        if isinstance(score.value, dict):
            flat |= {f"{name}.{part}": _Score(value=value, answer=score.answer) for part, value in score.value.items()}
        else:
            flat[name] = score
    return flat


def _text(content: str | list[_Part], logged: _Sample) -> str:
    """The text parts of a message. A long one is stored once for its sample, and referred to."""
    texts = [content] if isinstance(content, str) else [part.text for part in content if part.type == "text"]
    attached = {f"attachment://{key}": text for key, text in logged.attachments.items()}
    return "\n".join(attached.get(text, text) for text in texts)


def _record(logged: _Sample) -> dict[str, Any]:
    """The sample as a row of a benchmark."""
    messages = [_Message(content=logged.input)] if isinstance(logged.input, str) else logged.input
    text = "\n\n".join(_text(message.content, logged) for message in messages if message.role == "user")
    metadata = logged.metadata or {}
    if {"prompt", "test", "entry_point"} <= metadata.keys():  # HumanEval, whose input has an instruction in it
        text = metadata["prompt"]
    choices = {"choices": logged.choices} if logged.choices else {}
    return {**metadata, "input": text, "target": logged.target or None, **choices}


def _sample(where: str, logged: _Sample, scorer: str | None) -> ForeignTrace:
    problem = ForeignTrace(where, id=str(logged.id), gold=final_answer(logged.target))
    output, score = logged.output, _scores(logged).get(scorer or "")
    if error := (logged.error.message or "The sample failed.") if logged.error else output.error:
        return replace(problem, error=error)
    if not output.choices and score is None:
        return replace(problem, error="The log has no output for this sample.")
    choice = output.choices[0] if output.choices else None
    if choice and choice.stop_reason == "content_filter":
        return replace(problem, error="The provider's content filter stopped this sample.")
    call = {"stop_reason": _STOPS.get(choice.stop_reason or "") if choice else None, "latency_s": output.time}
    value = score and (0.5 if score.value == "P" else score.value)  # Inspect's letter for partly right
    return replace(
        problem,
        completion=_text(choice.message.content, logged) if choice else None,
        call=call | dict(output.usage or {}),
        score=read_score(value, where, "Choose another scorer with --metric."),
        answer=score.answer if score else None,
    )
