"""Probing the attention of an evaluation's traces. What is stored already is never probed again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import TYPE_CHECKING

from agents.experiments.evaluation import Evaluation
from agents.experiments.pending import PendingRun
from agents.experiments.run import run_async
from agents.models.protocol import Attending, CallError
from executor import Decoding
from stats.analyses.attention import OTHER, REGIONS, AttentionProfile, attention_profile
from stats.method import Method
from store import InputError, RunFailed, queries, writing
from store.database import Database
from store.records import SEEN, Attention, Run
from store.settings import SINGLE
from store.trace import Trace, get_traces

if TYPE_CHECKING:
    from executor import AttentionShares

PAPER_STEPS, PAPER_LAYERS = 17, 9  # how many of each the paper samples
_CHUNK = 16  # traces probed between two writes, so that a stop loses little


@dataclass(slots=True)
class Probe:
    """One run's attention: where to look, what is stored, and what is left to do."""

    pending_run: PendingRun
    run: Run
    steps: list[int]
    layers: list[int]
    maps: dict[int, Attention]  # by trace id
    unprobed: list[Trace]
    probed: int = 0
    changed: list[int] = field(default_factory=list)  # traces whose text came out differently, and which are left out

    def profile(self, method: Method) -> AttentionProfile | None:
        """The run's attention at the chosen steps and layers; None if no trace has any."""
        maps = [each for trace_id, each in self.maps.items() if trace_id not in self.changed]
        return attention_profile(maps, method, self.steps, self.layers) if maps else None


def positions(given: str | None, count: int, default: int, what: str) -> list[int]:
    """Which of `count` steps or layers a flag means: `default` of them evenly spaced, ``all``, or a comma list."""
    if given is None:
        return sorted({round(at * (count - 1) / (default - 1)) for at in range(default)})
    if given.strip() == "all":
        return list(range(count))
    items = [item.strip() for item in given.split(",")]
    for item in items:
        if not (item.isdecimal() and len(item) < 10 and int(item) < count):
            raise InputError(
                f"There is no {what} {item!r} to probe. Give --probe-{what}s numbers from 0 to {count - 1}, or all."
            )
    return sorted(set(map(int, items)))


class AttentionStudy:
    """The attention probes of an evaluation. Its executors and flags are checked before any plan is bought."""

    def __init__(self, evaluation: Evaluation, steps: str | None = None, layers: str | None = None) -> None:
        self._evaluation, self._steps, self._layers = evaluation, steps, layers
        self.probes: list[Probe] = []
        for pending_run in evaluation.pending_runs:
            self._grid(pending_run, [])

    def prepare(self) -> int:
        """Once the evaluation has run, find the traces to probe, and return their number."""
        with Database.open(self._evaluation.path) as database, database.read() as connection:
            for pending_run, progress in self._evaluation.runner.started.items():
                run = queries.get_run(connection, progress.run_id)
                wanted = {problem.key for problem in pending_run.problems}
                outcomes = [each for each in queries.outcomes(connection, run.id) if each.key in wanted]
                traces = get_traces(connection, [each.trace_id for each in outcomes if each.trace_id])
                traces = [trace for trace in traces if trace.generation]
                steps, layers = self._grid(pending_run, traces)
                stored = queries.attention_maps(connection, run.id)
                maps = {trace.id: stored[trace.id] for trace in traces if trace.id in stored}
                unprobed = [each for each in traces if not _covers(maps.get(each.id), pending_run, each, steps, layers)]
                self.probes.append(Probe(pending_run, run, steps, layers, maps, unprobed))
        return sum(len(probe.unprobed) for probe in self.probes)

    def run(self, on_progress: Callable[[Probe], None] = lambda _: None) -> None:
        """Probe and store."""
        with Database.open(self._evaluation.path, write=True) as database:
            run_async(self._work(database, on_progress))

    async def _work(self, database: Database, on_progress: Callable[[Probe], None]) -> None:
        for model, probes in groupby(self.probes, key=lambda probe: probe.pending_run.condition.executor):
            try:
                for probe in probes:
                    for start in range(0, len(probe.unprobed), _CHUNK):
                        await _probe(probe, probe.unprobed[start : start + _CHUNK], database)
                        on_progress(probe)
            except CallError as error:
                raise RunFailed(f"The probe failed: {error}") from error
            finally:
                await model.aclose()

    def _grid(self, pending_run: PendingRun, traces: Sequence[Trace]) -> tuple[list[int], list[int]]:
        model, decoding = _attending(pending_run)
        count = decoding.most_steps
        if not decoding.fixes_steps and self._steps is None:  # spread over the steps that were really taken
            count = 1 + max(map(_last_step, traces), default=0)
        steps = positions(self._steps, count, PAPER_STEPS, "step")
        return steps, positions(self._layers, model.layers, PAPER_LAYERS, "layer")


def _attending(pending_run: PendingRun) -> tuple[Attending, Decoding]:
    condition = pending_run.condition
    if pending_run.run.condition.graph != SINGLE:
        raise InputError("attention probes one decode of each problem, so it takes no --graph. Leave that out.")
    if pending_run.run.condition.get("placement") or pending_run.run.condition.get("guide"):
        raise InputError("attention probes a plan in the message, so it takes no --placement or --guide.")
    if not isinstance(condition.settings, Decoding):
        raise InputError(
            f"{condition.executor_name} is not a diffusion model, so it has no denoising steps to probe. "
            "Give --executor a diffusion one, such as llada or mini."
        )
    if not isinstance(condition.executor, Attending):
        raise InputError(f"The attention of {condition.executor_name} cannot be read. Run it on this machine.")
    return condition.executor, condition.settings


def _last_step(trace: Trace) -> int:
    assert trace.generation is not None
    return int(max(trace.generation.details.get("commit_steps") or [0]))


def _covers(
    stored: Attention | None, pending_run: PendingRun, trace: Trace, steps: list[int], layers: list[int]
) -> bool:
    if not _attending(pending_run)[1].fixes_steps:  # it may have finished before some of the steps
        steps = [step for step in steps if step <= _last_step(trace)]
    return stored is not None and set(steps) <= set(stored.steps) and set(layers) <= set(stored.layers)


async def _probe(probe: Probe, traces: Sequence[Trace], database: Database) -> None:
    problems = {problem.key: problem for problem in probe.pending_run.problems}
    requests = [probe.pending_run.condition.request(problems[trace.problem.key], trace.plan_shown) for trace in traces]
    earlier = [probe.maps[trace.id] for trace in traces if trace.id in probe.maps]  # a new map keeps all they held
    steps = sorted({0}.union(probe.steps, *(each.steps for each in earlier)))  # every completion reaches step 0
    layers = sorted(set(probe.layers).union(*(each.layers for each in earlier)))
    results = await _attending(probe.pending_run)[0].attention(requests, steps, layers)
    with database.write() as connection:
        for trace, attended in zip(traces, results, strict=True):
            probe.probed += 1
            if attended.reply.text != trace.completion:
                probe.changed.append(trace.id)
                continue
            probe.maps[trace.id] = _as_map(attended.shares)
            writing.add_attention(connection, trace.id, probe.maps[trace.id])


def _as_map(measured: Sequence[AttentionShares]) -> Attention:
    steps, layers = sorted({each.step for each in measured}), sorted({each.layer for each in measured})
    at = {(each.step, each.layer): {name: each.shares.get(name, 0.0) for name in REGIONS} for each in measured}
    for shares in at.values():
        shares[OTHER] = max(0.0, 1 - sum(shares.values()))
    longest = max(measured, key=lambda each: each.total_tokens)
    tokens = {name: longest.tokens.get(name, 0) for name in REGIONS}
    tokens[OTHER] = longest.total_tokens - sum(tokens.values())
    table = {name: [[at[step, layer][name] for layer in layers] for step in steps] for name in tokens}
    seen = {each.step: each.total_tokens / longest.total_tokens for each in measured}
    if min(seen.values()) < 1:
        table[SEEN] = [[seen[step]] * len(layers) for step in steps]
    return Attention(steps, layers, tokens, table)
