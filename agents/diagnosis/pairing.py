"""Labels that draw on the same executor's right solution without a plan."""

from collections.abc import Collection, Iterator, Sequence

from agents.diagnosis.pages import pages
from agents.diagnosis.rules import classify
from store import queries, writing
from store.baselines import best_baselines, by_seed, confounds, differences
from store.database import Database
from store.records import Run
from store.trace import get_traces


def label_beside_bare(database: Database, run_ids: Collection[int]) -> None:
    """Renew the rules' labels of the problems that a plan broke, in each pair of runs that has one of these."""
    with database.read() as connection:
        stored = queries.list_runs(connection)
    for planned, bare in _pairs(stored, run_ids):
        with database.read() as connection:
            solved = {each.key: each.trace_id for each in queries.outcomes(connection, bare.id) if each.correct}
            outcomes = queries.outcomes(connection, planned.id)
        broken = {each.trace_id: solved[each.key] for each in outcomes if each.correct is False and each.key in solved}
        for page in pages(database, [trace_id for trace_id in broken if trace_id]):
            with database.read() as connection:
                solutions = get_traces(connection, [broken[trace.id] or 0 for trace in page])
            found = [
                (trace.id, label)
                for trace, solution in zip(page, solutions, strict=True)
                if trace.verdict and trace.completion
                if (
                    label := classify(
                        trace.problem, trace.plan_shown, trace.completion, trace.verdict, solution.completion
                    )
                )
                if label not in trace.labels
            ]
            if found:
                with database.write() as connection:
                    for trace_id, label in found:
                        writing.add_label(connection, trace_id, label)


def _pairs(stored: Sequence[Run], run_ids: Collection[int]) -> Iterator[tuple[Run, Run]]:
    """Each run with a plan, and the run that differs from it only in having none."""
    bare = [run for run in stored if run.condition.bare]
    for run in stored:
        alike = [other for other in bare if other.dataset_id == run.dataset_id and not run.condition.bare]
        if run.id in run_ids or any(other.id in run_ids for other in alike):
            twin = by_seed(run, best_baselines(run, alike))
            if twin and (run.id in run_ids or twin.id in run_ids) and not confounds(differences(run, twin)):
                yield run, twin
