"""The `samples_*.jsonl` files that lm-evaluation-harness writes with `--log_samples`."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from agents.data import Columns, final_answer
from agents.data.tables import cell_text, read_table
from agents.data.tables.reading import read_bytes
from agents.importers.json_files import checked, parse_document
from agents.importers.outcomes import read_score
from agents.importers.samples import DEFAULT_BENCHMARK, ForeignRun, ForeignTrace, ImportOptions, add_problems, choose
from store import InputError

_DATE = r"\d{4}-\d\d-\d\dT[\d.-]+?"
_NAME = re.compile(rf"samples_(?P<task>.+)_(?P<date>{_DATE})\.jsonl?(\.gz)?", re.IGNORECASE)
# With `--output_path x.json`, the results are in x_DATE.json.
_SUMMARY = re.compile(rf"results_.*\.json|(?!samples_).+_{_DATE}\.json")
_RESULTS = "an lm-eval results file"
log = logging.getLogger(__name__)


class _LmEvalSample(BaseModel):
    model_config = ConfigDict(extra="allow")  # a field for each metric

    doc_id: int | str
    doc: dict[str, Any]
    target: Any = None
    arguments: Any = None
    resps: list[Any]
    filtered_resps: list[Any] = []
    filter: str | None = None  # older versions name neither this nor the metrics
    metrics: list[str] | None = None


class _LmEvalResults(BaseModel):
    model_name: str | None = None
    counts: dict[str, dict[str, int]] = Field({}, alias="n-samples")  # by task


def samples_files(paths: Sequence[Path]) -> list[Path]:
    """Leave out the summary files. They hold no samples, and are read along with the samples beside them."""
    samples = [path for path in paths if not _SUMMARY.fullmatch(path.name)]
    if not samples:
        raise InputError(f"{paths[0]} holds only totals. Give the samples_*.jsonl files that --log_samples writes.")
    return samples


def read(path: Path, options: ImportOptions) -> list[ForeignRun]:
    """Read one task of one run, under one filter and one metric. The model is named by the results file beside it."""
    table = read_table(path, expect=["doc_id"], encoding=options.encoding)
    by_filter: dict[str, list[tuple[str, _LmEvalSample]]] = defaultdict(list)
    seen: dict[int | str, int] = defaultdict(int)
    for row in table:
        line = checked(_LmEvalSample, row.values, table.where(row), "an lm-eval sample")
        seen[line.doc_id] += 1
        by_filter[line.filter or str(seen[line.doc_id])].append((table.where(row), line))  # unnamed ones by number
    chosen = choose(path, "filter", list(by_filter), options.filter, "--filter")
    assert chosen is not None  # a table has a row
    lines = by_filter[chosen]
    if lacking := seen.keys() - {line.doc_id for _, line in lines}:
        log.warning("%s: %d documents have no line under the filter %r, and were left out.", path, len(lacking), chosen)
    metric = choose(path, "metric", _metrics(lines[0][1]), options.metric, "--metric")
    named = _NAME.fullmatch(path.name)
    benchmark = options.benchmark or (named["task"] if named else DEFAULT_BENCHMARK)
    samples = [_sample(where, line, metric) for where, line in lines]
    samples, grader = add_problems(path, samples, [line.doc for _, line in lines], Columns(), benchmark, options)
    model = _model(path, named["task"], named["date"], len(lines)) if named else None
    condition = {"executor": model, "executor_model": {"model": model}} if model else {}
    scorer = f"lm-eval {metric}" + (f",{chosen}" if lines[0][1].filter else "")
    texts = [_texts(line) for _, line in lines]
    most = max(map(len, texts))
    if most > 1 and not grader:
        log.warning("%s has %d samples a document: kept the first. With --grader, each is a seed.", path, most)
    if most < 2 or not grader:
        return [ForeignRun(str(path), benchmark, condition, samples, grader, scorer)]
    log.warning("%s has %d samples a document. Each becomes a run, with its position as the seed.", path, most)
    runs = []
    for seed in range(most):  # the file's score and answer are those of all the samples together
        drawn = []
        for sample, completions in zip(samples, texts, strict=True):
            if seed < len(completions):
                drawn.append(replace(sample, completion=completions[seed], score=None, answer=None))
        runs.append(ForeignRun(str(path), benchmark, {**condition, "seed": seed}, drawn, grader, scorer))
    return runs


def _texts(line: _LmEvalSample) -> list[str]:
    """Every sample of a generating task, which has several where it sets `repeats`."""
    first = line.resps[0] if len(line.resps) == 1 else None
    return first if isinstance(first, list) and all(isinstance(text, str) for text in first) else []


def _metrics(line: _LmEvalSample) -> list[str]:
    if line.metrics is not None:
        return line.metrics
    return [name for name, value in (line.model_extra or {}).items() if isinstance(value, int | float)]


def _sample(where: str, line: _LmEvalSample, metric: str | None) -> ForeignTrace:
    prompt, settings = _request(line.arguments)
    # A log-likelihood task has a number for each option, and no text.
    generated = len(line.resps) == 1 and isinstance(line.resps[0], list | str) and not isinstance(settings, str)
    completion = _first_text(line.resps) if generated else None
    values = line.model_extra or {}
    if metric is not None and metric not in values:
        raise InputError(f"{where} has no value for the metric {metric!r}. Choose another with --metric.")
    return ForeignTrace(
        where,
        id=str(line.doc_id),
        gold=final_answer(line.target) if generated else None,  # elsewhere it is an option's position
        completion=completion,
        call={"prompt": prompt, "settings": settings if isinstance(settings, dict) else {}},
        score=read_score(values.get(metric or ""), where, "Choose another --metric."),
        answer=_first_text(line.filtered_resps) if generated else None,
    )


def _request(arguments: Any) -> tuple[str | None, Any]:
    """The first request's prompt, and its settings or its continuation."""
    requests = _as_list(arguments)
    parts = _as_list(requests[0]) if requests else []
    if not parts:
        return None, None
    prompt = _first_text(parts[0]) or cell_text(parts[0])
    return prompt, parts[1] if len(parts) > 1 else None


def _as_list(value: Any) -> list[Any]:
    """Some versions write a list, and others an object with keys such as `arg_0` and `arg_1`."""
    if isinstance(value, dict):
        return [value[name] for name in sorted(value)]
    return value if isinstance(value, list) else []


def _first_text(value: Any) -> str | None:
    while isinstance(value, list) and value:
        value = value[0]
    return value if isinstance(value, str) else None


def _model(path: Path, task: str, date: str, documents: int) -> str | None:
    """The model that the results file beside the samples names. It also tells whether the samples are all there."""
    found = sorted(each for each in path.parent.glob(f"*_{date}.json") if _SUMMARY.fullmatch(each.name))
    if not found:
        return None
    beside = next((each for each in found if each.name.startswith("results_")), found[0])
    results = checked(_LmEvalResults, parse_document(read_bytes(beside), beside, _RESULTS), str(beside), _RESULTS)
    if documents < (expected := results.counts.get(task, {}).get("effective", 0)):
        log.warning("%s holds %d of the %d documents that its run had.", path, documents, expected)
    return results.model_name
