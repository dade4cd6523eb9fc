"""Traces as CSV in which text stays text in a spreadsheet."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

import sqlalchemy as sa

from store.filters import TraceFilter, trace_chunks
from store.records import Run
from store.settings import SETTINGS
from store.trace import Trace

CSV_VERSION = 1
_LEADING = ("planner", "executor", "format", "budget", "corruption", "gen_length", "steps", "seed")
_TRACE = (
    *("id", "problem_id", "status", "correct", "score", "answer", "gold", "reason", "leak", "plan_tokens"),
    *("plan_truncated", "output_tokens", "forward_passes", "latency_s", "cost_usd", "error"),
    *("problem", "plan", "plan_shown", "completion"),
)
_FIXED_COLUMNS = (
    *("format_version", "run_id", "run", "benchmark", "planner_model", "executor_model", *_LEADING),
    *("grader", "grader_version", "d1_score", "error_class", "label_source", *_TRACE),
    *("graph", "accept", "signal", "samples", "planner_temperature", "plan_seed", "corruption_writer", "template"),
    *("instruction", "quantize", "block_length", "temperature", "cfg_scale", "order", "schedule", "top_k", "top_p"),
    *("ban_eos", "defer_end_tokens", "cache", "threshold", "commit", "window", "focus", "sampler", "steps_per_block"),
    *("editing_threshold", "max_post_steps", "num_to_transfer", "early_stop", "max_tokens", "stop_reason"),
)
# Newer settings come last, so that no column of a released file moves.
COLUMNS = (*_FIXED_COLUMNS, *(name for name in SETTINGS if name not in _FIXED_COLUMNS))

_SURVIVES = re.compile(r"0|-?[1-9]\d{0,10}|-?(?:0|[1-9]\d{0,5})\.\d{0,4}[1-9]")  # shown again exactly as written
_FORMULA = re.compile(r"['\t\r]|[\s\ufeff]*[=+\-@＝＋－＠]")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_CONVERTED = re.compile(rf"(?=.*\d)(?:[\d\s.,:/%$€£()e+-]|[ap]m|(?<=\d)[tz]|{_MONTH})++|true|false|#\S+", re.IGNORECASE)


def guard(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run, or turn into a number or a date."""
    if _SURVIVES.fullmatch(text):
        return text
    would_run = _FORMULA.match(text)
    would_convert = len(text) < 400 and _CONVERTED.fullmatch(text.strip())
    return f"'{text}" if would_run or would_convert else text


def unguard(cell: str) -> str:
    """The text that `guard` was given."""
    return cell.removeprefix("'")


def write_csv(connection: sa.Connection, runs: Sequence[Run], out: TextIO) -> int:
    """Write a row for each trace, in constant memory, and return their number."""
    # Every text is quoted, for the spreadsheets that split on semicolons.
    writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(COLUMNS)
    count = 0
    for row in trace_rows(connection, runs):
        writer.writerow([_cell(row[column]) for column in COLUMNS])
        count += 1
    return count


def trace_rows(connection: sa.Connection, runs: Sequence[Run]) -> Iterator[dict[str, Any]]:
    """Each trace with its run's settings, flat. A row holds at least `COLUMNS`."""
    by_id = {run.id: run for run in runs}
    for chunk in trace_chunks(connection, runs, TraceFilter()):
        yield from (_row(trace, by_id[trace.run_id]) for trace in chunk)


def _row(trace: Trace, run: Run) -> dict[str, Any]:
    verdict, published = trace.verdict, trace.verdicts.get("d1")
    label = trace.labels[0] if trace.labels and trace.correct is False else None
    return {
        **trace.to_json(),
        **run.condition.values_by_setting,
        "completion": trace.graded_text,  # whoever grades this column must not meet a pinned plan
        "format_version": CSV_VERSION,
        "problem_key": trace.problem.key,
        "run": run.name,
        "benchmark": run.benchmark,
        "planner_model": run.model_id("planner"),
        "executor_model": run.model_id("executor"),
        "grader": verdict and verdict.kind,
        "grader_version": verdict and verdict.version,
        "d1_score": published and published.score,
        "error_class": trace.error_class,
        "label_source": label and label.source,
    }


def _cell(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    return guard(str(value).replace("\0", "\\x00"))
