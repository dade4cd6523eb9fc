"""Making runs from what the files hold: joining shards, dropping repeats, keying problems and naming each run."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from agents.data.problems import check_length, first_few
from agents.importers.samples import ForeignRun, ForeignTrace, ImportOptions, find_built_in
from store import InputError
from store.display import shorten
from store.keys import digest, problem_key
from store.records import Problem

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class MergedRun:
    """One run, with a problem for each of its source's samples."""

    name: str
    source: ForeignRun
    problems: list[Problem]
    source_hash: str  # of what was read, so neither the files' order, names nor encoding count


def natural_order(text: str) -> list[tuple[int, str]]:
    """A sort key under which shard 10 follows shard 9."""
    return [(len(part) if part.isdigit() else 0, part) for part in re.split(r"([0-9]+)", text)]


def merge(sources: Sequence[ForeignRun], options: ImportOptions) -> list[MergedRun]:
    """A run for each benchmark and condition."""
    shards: dict[str, list[ForeignRun]] = defaultdict(list)
    for source in (_with_options(source, options) for source in sources):
        shards[digest([source.benchmark, source.condition])].append(source)
    joined = [_join(each) for each in shards.values()]
    return [MergedRun(_name(source, joined, options), source, _problems(source), _hash(source)) for source in joined]


def _with_options(source: ForeignRun, options: ImportOptions) -> ForeignRun:
    """Apply the user's options. They may name the models and fill gaps, but not contradict the file's numbers."""
    condition = {key: value for key, value in source.condition.items() if value is not None}
    for key, value in options.condition.items():
        if isinstance(value, int | float) and condition.get(key, value) != value:
            flag = f"--{key.replace('_', '-')}"
            raise InputError(f"{source.path} has {key} {condition[key]}, not {value}. Leave out {flag}, or the file.")
    same_model = options.condition.get("executor_model") in (None, condition.get("executor_model"))
    condition |= options.condition
    for role in ("planner", "executor"):
        if role not in condition and f"{role}_model" in condition:
            condition[role] = condition[f"{role}_model"]["model"]
    known = find_built_in(source.benchmark)
    return replace(
        source,
        benchmark=known.name if known else source.benchmark,
        condition=condition,
        provenance=source.provenance if same_model else {},
    )


def _join(shards: Sequence[ForeignRun]) -> ForeignRun:
    """Join the shards of one run, skipping exact repeats."""
    first = shards[0]
    for other in shards[1:]:
        same_layout = (other.samples[0].text is None) == (first.samples[0].text is None)
        same_scoring = other.grader == first.grader and (first.grader or other.scorer == first.scorer)
        if not (same_layout and same_scoring):
            raise InputError(
                f"{first.path} and {other.path} would be one run, but are not scored or laid out alike. "
                "Name one --grader for both, or import each on its own."
            )
    kept: dict[tuple[str | None, str | None], ForeignTrace] = {}
    repeats = []
    for sample in (sample for shard in shards for sample in shard.samples):
        earlier = kept.setdefault((sample.text and problem_key(sample.text), sample.id), sample)
        if earlier is sample:
            continue
        if earlier != sample:
            what = f"the id {shorten(sample.id)}" if sample.id else "the problem"
            raise InputError(
                f"{sample.where} repeats {what} of {earlier.where}, with another result. A run has one result for "
                "each problem: import each run on its own, or tell a table's rows apart with --seed-column or "
                "--problem-column."
            )
        repeats.append(f"{sample.where} repeats {earlier.where}")
    if repeats:
        log.warning("Skipped %d exact repeat(s): %s.", len(repeats), first_few(repeats))
    names = list(dict.fromkeys(Path(shard.path).name for shard in shards))
    return replace(first, samples=list(kept.values()), provenance={**first.provenance, "files": names})


def _problems(source: ForeignRun) -> list[Problem]:
    """A problem for each sample.

    Some published sets hold one text under two ids. Both are kept, and the first id gets the text's own key.
    """
    keys = [problem_key(sample.text) if sample.text else f"id:{sample.id}" for sample in source.samples]
    firsts: dict[str, ForeignTrace] = {}
    for key, sample in sorted(zip(keys, source.samples, strict=True), key=lambda pair: natural_order(pair[1].id or "")):
        firsts.setdefault(key, sample)
    problems, twins = [], []
    uses = Counter(sample.id for sample in source.samples)
    for key, sample in zip(keys, source.samples, strict=True):
        check_length(sample.text or "", sample.where)
        if firsts[key] is not sample:
            twins.append(f"{sample.where} repeats {firsts[key].where}")
            key = digest([key, sample.id])
        # Without an id, a position would do harm: it would pair with another file's ids. So would an id that several
        # problems share, as when each shard is numbered from 0.
        label = sample.id if sample.id and uses[sample.id] == 1 else key[:8]
        problems.append(Problem(label, sample.text or "", sample.gold, sample.fields, stored_key=key))
    if twins:
        log.warning("%d problem(s) repeat a text under another id, and count apart: %s.", len(twins), first_few(twins))
    return problems


def _hash(source: ForeignRun) -> str:
    """A hash of the samples. The file's own scores count only where they are used."""
    unread = ("where", "score", "answer") if source.grader else ("where",)
    names = [each.name for each in fields(ForeignTrace) if each.name not in unread]
    return digest(sorted(digest([getattr(sample, name) for name in names]) for sample in source.samples))


def _name(source: ForeignRun, runs: Sequence[ForeignRun], options: ImportOptions) -> str:
    """The user's name, and what tells this run from the others on its benchmark. Seeds share a name."""
    similar = [other.condition for other in runs if other.benchmark == source.benchmark]
    parts = [options.name or _default_name(source)]
    for key in ("executor", "gen_length", "steps", "block_length", "executor_model"):
        value = source.condition.get(key)
        alike = [other for other in similar if other.get(key) == value]
        tells_runs_apart = value is not None and len(alike) < len(similar)
        in_default_name = key == "executor" and not options.name
        if tells_runs_apart and not in_default_name:
            parts.append(str(value["model"] if isinstance(value, Mapping) else value))
        similar = alike
    return "-".join(parts)


def _default_name(source: ForeignRun) -> str:
    executor: Any = source.condition.get("executor")
    return f"{source.benchmark}-{executor}" if executor else Path(source.path.removesuffix(".gz")).stem
