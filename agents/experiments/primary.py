"""``primary`` in an experiment file: from its pairs of names to a declaration that the runs keep."""

import logging
from collections.abc import Sequence
from dataclasses import fields, replace

from agents.experiments.pending import PendingRun
from stats.runs.pairing import Arm, Candidates, arms_of
from store import InputError
from store.declarations import Declaration, DeclaredPair, arm_key, with_declarations
from store.records import NewRun, Run, now

_log = logging.getLogger(__name__)


def declared(pending_runs: Sequence[PendingRun], primary: Sequence[tuple[str, str]]) -> list[PendingRun]:
    """Give the declaration to each run in it. A pair of names means what it does to ``stats --compare``."""
    runs = _as_stored(pending_runs)
    pairs: dict[frozenset[str], DeclaredPair] = {}
    names = []
    for selectors in primary:
        for treatment, baseline in _chosen(runs, selectors):
            problems = len(pending_runs[treatment.run.id - 1].selected)
            pair = DeclaredPair(treatment.key, baseline.key, problems, len(treatment.runs) + len(baseline.runs))
            if (sides := frozenset((pair.treatment, pair.baseline))) not in pairs:
                pairs[sides] = pair
                names.append(f"{treatment.name} against {baseline.name}")
    _log.warning("Declared as primary, which holds for those that have no results yet: %s.", "; ".join(names))
    declaration = Declaration(now(), tuple(pairs.values()))
    members = {run_id for arm in arms_of(runs) if any(arm.key in sides for sides in pairs) for run_id in arm.ids}
    return [
        _with_declaration(pending_run, declaration) if run.id in members else pending_run
        for pending_run, run in zip(pending_runs, runs, strict=True)
    ]


def declared_again(pending_runs: Sequence[PendingRun], declarations: Sequence[Declaration]) -> list[PendingRun]:
    """Give an export's declarations to the runs that repeat it. With another model or machine they are dated today."""
    new_keys = {
        each.repeats: arm_key(each.dataset.benchmark, each.dataset.hash, each.run.condition)
        for each in pending_runs
        if each.repeats
    }
    result = list(pending_runs)
    for exported in declarations:
        pairs = tuple(
            pair._replace(
                treatment=new_keys.get(pair.treatment, pair.treatment),
                baseline=new_keys.get(pair.baseline, pair.baseline),
            )
            for pair in exported.pairs
        )
        declaration = exported if pairs == exported.pairs else Declaration(now(), pairs)
        members = {side for pair in exported.pairs for side in (pair.treatment, pair.baseline)}
        result = [_with_declaration(each, declaration) if each.repeats in members else each for each in result]
    return result


def _chosen(runs: Sequence[Run], selectors: tuple[str, str]) -> list[tuple[Arm, ...]]:
    """The treatment and the baseline on each benchmark."""
    where = f"primary {list(selectors)}"
    if any(each.strip().isdecimal() for each in selectors):
        raise InputError(f"{where}: runs have no ids yet. Name each side by its planner, its graph or filters.")
    try:
        return Candidates(runs, *selectors).each(lambda choice: choice.arms)
    except InputError as error:
        raise InputError(f"{where} does not fit this experiment's runs. {error}") from None


def _as_stored(pending_runs: Sequence[PendingRun]) -> list[Run]:
    """The runs as an empty database would have them, numbered from 1, so that selectors can choose among them."""
    datasets = [(each.dataset.benchmark, each.dataset.hash) for each in pending_runs]
    return [
        Run(
            **{field.name: getattr(each.run, field.name) for field in fields(NewRun)},
            id=number,
            benchmark=each.dataset.benchmark,
            dataset_id=datasets.index(datasets[number - 1]),
            data_hash=each.dataset.hash,
            data_source=each.dataset.source,
            stop_rule=None,
            created_at=now(),
        )
        for number, each in enumerate(pending_runs, 1)
    ]


def _with_declaration(pending_run: PendingRun, declaration: Declaration) -> PendingRun:
    provenance = with_declarations(pending_run.run.provenance, [declaration])
    return replace(pending_run, run=replace(pending_run.run, provenance=provenance))
