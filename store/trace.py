"""A trace is all that happened to one problem in one run. This module reads whole ones from the database."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import sqlalchemy as sa

from store import tables
from store.display import card, shorten
from store.errors import InputError
from store.findings import finer_reason
from store.records import LABEL_SOURCES, UNCLASSIFIED, Generation, Label, Leak, Problem, Status, Verdict


@dataclass(frozen=True, slots=True)
class Trace:
    """One problem in one run."""

    id: int
    run_id: int
    status: Status
    problem: Problem
    plan: str | None  # as written
    plan_shown: str | None  # after any corruption
    plan_truncated: bool | None
    corruption_changed: bool | None
    leak: Leak | None
    cost_usd: float | None
    confidence: float | None
    latency_s: float | None  # this, the passes and the FLOPs are sums over the executor's calls
    forward_passes: int | None
    flops: float | None
    plan_latency_s: float | None  # of all other calls, as `plan_flops` is
    plan_flops: float | None
    error: str | None
    ungraded_answer: str | None
    generation: Generation | None
    plan_generation: Generation | None
    corruption_generation: Generation | None
    calls: tuple[Generation, ...]  # all that the graph used, in order
    verdicts: Mapping[str, Verdict]  # by grader
    labels: tuple[Label, ...]  # the one that counts comes first

    @property
    def completion(self) -> str | None:
        return self.generation.text if self.generation else None

    @property
    def graded_text(self) -> str | None:
        """The completion, without any plan that was pinned on its canvas."""
        return self.generation.graded_text if self.generation else None

    @property
    def verdict(self) -> Verdict | None:
        return self.verdicts.get("default")

    @property
    def answer(self) -> str | None:
        """The extracted answer. Without a gold there is no verdict, but the answer is still read."""
        return self.verdict.answer if self.verdict else self.ungraded_answer

    @property
    def correct(self) -> bool | None:
        return self.verdict.correct if self.verdict else None

    @property
    def error_class(self) -> str | None:
        """The class that counts for a wrong answer, which may be "unclassified"."""
        if self.correct is not False:
            return None
        return self.labels[0].error_class if self.labels else UNCLASSIFIED

    @property
    def detail(self) -> str | None:
        """A finer reason than the verdict's, such as "wrong-size"."""
        if self.verdict is None or self.verdict.correct:
            return None
        return finer_reason(self.verdict.kind, self.verdict.rule, self.labels[0] if self.labels else None)

    def __repr__(self) -> str:
        said = f"{self._outcome}, answer {shorten(self.answer, 30)}, problem {shorten(self.problem.text or None)}"
        return f"<Trace {self.id} of run {self.run_id}: {said}>"

    def _repr_html_(self) -> str:
        facts = {
            "Problem": self.problem.text or None,
            "Plan": self.plan,
            "Plan as shown": None if self.plan_shown == self.plan else self.plan_shown,
            "Solution": self.completion,
            "Answer": self.answer,
            "Gold": self.problem.gold,
            "Confidence": None if self.confidence is None else f"{self.confidence:.3f}",
            "Class": self.error_class,
            "Error": self.error,
        }
        return card(f"Trace {self.id} of run {self.run_id}: {self._outcome}", facts.items())

    @property
    def _outcome(self) -> str:
        if self.correct is None:
            return self.status
        return "right" if self.correct else "wrong"

    def to_json(self) -> dict[str, Any]:
        call, plan, verdict = self.generation, self.plan_generation, self.verdict
        details = call.details if call else {}
        return {
            "id": self.id,
            "run_id": self.run_id,
            "problem_id": self.problem.id,
            "problem": self.problem.text or None,
            "gold": self.problem.gold,
            "plan": self.plan,
            "plan_shown": self.plan_shown,
            "completion": self.completion,
            "answer": self.answer,
            "correct": self.correct,
            "score": verdict and verdict.score,
            "status": self.status,
            "reason": verdict and verdict.reason,
            "detail": self.detail,
            "error_class": self.error_class,
            "error": self.error,
            "plan_tokens": plan and plan.output_tokens,
            "plan_truncated": self.plan_truncated,
            "corruption_changed": self.corruption_changed,
            "leak": self.leak,
            "prompt": call and call.prompt,
            "spans": call and call.spans,
            "stop_reason": call and call.stop_reason,
            "input_tokens": call and call.input_tokens,
            "output_tokens": call and call.output_tokens,
            **{key: details.get(key) for key in ("token_ids", "commit_steps", "confidences", "batch_size")},
            **{key: details[key] for key in ("pinned", "kept", "graded_text") if key in details},
            "confidence": self.confidence,
            "forward_passes": self.forward_passes,
            "flops": None if self.flops is None else int(self.flops),
            "plan_flops": None if self.plan_flops is None else int(self.plan_flops),
            "plan_latency_s": self.plan_latency_s,
            "latency_s": self.latency_s,
            "cost_usd": self.cost_usd,
            "planner_model": plan and plan.model,
            "executor_model": call and call.model,
            "calls": [self._call_json(each) for each in self.calls],
            "verdicts": {grader: asdict(each) for grader, each in self.verdicts.items()},
            "labels": [asdict(label) for label in self.labels],
            "fields": self.problem.fields,
        }

    def returned(self, call: Generation) -> bool:
        """Whether one of its calls wrote the solution that was graded, or that solution's plan."""
        return call in (self.generation, self.plan_generation, self.corruption_generation)

    def _call_json(self, call: Generation) -> dict[str, Any]:
        told = ("role", "model", "settings", "text", "input_tokens", "output_tokens", "cost_usd", "latency_s")
        return {
            **{name: getattr(call, name) for name in told},
            **{name: call.details.get(name) for name in ("flops", "confidence")},
            **{name: call.details[name] for name in ("log_likelihood", "standard_error") if name in call.details},
            "returned": self.returned(call),
        }


def get_trace(connection: sa.Connection, trace_id: int) -> Trace:
    found = get_traces(connection, [trace_id]) if abs(trace_id) < 2**63 else []  # SQLite's largest integer
    if not found:
        raise InputError(f"There is no trace {trace_id}. The traces command lists their ids.")
    return found[0]


def get_traces(connection: sa.Connection, trace_ids: Sequence[int]) -> list[Trace]:
    """The traces with these ids, in the order given. Ask for a page at a time: a few thousand at most."""

    def rows(table: sa.Table, column: str, ids: Sequence[int] | sa.Select[Any]) -> Sequence[sa.RowMapping]:
        return connection.execute(sa.select(table).where(table.c[column].in_(ids))).mappings().all()

    traces = {row["id"]: row for row in rows(tables.trace, "id", trace_ids)}
    problems = {
        row["id"]: Problem(row["source_id"], row["text"] or "", row["gold"], row["fields"], stored_key=row["key"])
        for row in rows(tables.problem, "id", [row["problem_id"] for row in traces.values()])
    }
    of_traces = sa.select(tables.call.c.generation_id).where(tables.call.c.trace_id.in_(trace_ids))
    calls = {row["id"]: Generation(**row) for row in rows(tables.generation, "id", of_traces)}
    used: dict[int, list[Generation]] = defaultdict(list)
    for row in sorted(rows(tables.call, "trace_id", trace_ids), key=lambda row: row["position"]):
        used[row["trace_id"]].append(calls[row["generation_id"]])
    verdicts: dict[int, dict[str, Verdict]] = defaultdict(dict)
    for row in rows(tables.verdict, "trace_id", trace_ids):
        verdicts[row["trace_id"]][row["grader"]] = Verdict(**{key: row[key] for key in row if key != "trace_id"})
    labels: dict[int, list[Label]] = defaultdict(list)
    for row in sorted(rows(tables.label, "trace_id", trace_ids), key=lambda row: LABEL_SOURCES.index(row["source"])):
        labels[row["trace_id"]].append(Label(**{key: row[key] for key in row if key != "trace_id"}))
    copied = [name for name in Trace.__slots__ if name in tables.trace.c]
    return [
        Trace(
            **{name: row[name] for name in copied},
            generation=calls.get(row["generation_id"]),
            plan_generation=calls.get(row["plan_generation_id"]),
            corruption_generation=calls.get(row["corruption_generation_id"]),
            calls=tuple(used[row["id"]]),
            problem=problems[row["problem_id"]],
            verdicts=verdicts[row["id"]],
            labels=tuple(labels[row["id"]]),
        )
        for row in (traces[id_] for id_ in trace_ids if id_ in traces)
    ]
