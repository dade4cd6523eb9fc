"""Labels from a judge model, which overrule those of the rules that lay blame."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from agents.calls.cached import Calls, CostCapReached
from agents.calls.reuse import keep_old_identity
from agents.diagnosis.judge_prompt import has_plan, prompt_for, read_reply
from agents.diagnosis.pages import pages
from agents.models.catalog import Catalog
from agents.models.protocol import CallError, FatalCallError, Request, TextModel
from store import InputError, queries, writing
from store.database import Database
from store.records import Label, Run
from store.trace import Trace

MAX_TOKENS = 300  # a reason of two sentences and a class, with room to spare
_PLAIN_TO_SEE = ("no-answer", "format-failure")


@dataclass(slots=True)
class Judged:
    """What a judge made of the failures that it was asked about."""

    model: str
    failures: int
    labelled: int = 0
    undecided: int = 0  # the reply was not one of the classes
    errors: int = 0  # calls that failed
    calls: int = 0  # made now; the other replies were stored already
    cost_usd: float | None = 0.0
    first_error: str | None = None
    stopped: str | None = None  # why some failures were not sent


def check_judge(model: TextModel) -> None:
    """Raise `InputError` for a model that cannot judge."""
    if model.diffusion:
        raise InputError(f"{model.name} is a diffusion model. Give --judge an autoregressive one, such as sonnet.")


def unsettled(database: Database, runs: Sequence[Run]) -> list[int]:
    """The ids of the wrong traces that have a completion, and no label or only a rule's view of who is at fault."""
    found = []
    with database.read() as connection:
        for run in runs:
            labels = queries.labels(connection, run.id).items()
            settled = {id_ for id_, label in labels if label.source != "rule" or label.error_class in _PLAIN_TO_SEE}
            wrong = (
                each for each in queries.outcomes(connection, run.id) if each.correct is False and each.generation_id
            )
            found += [each.trace_id for each in wrong if each.trace_id and each.trace_id not in settled]
    return found


async def judge_failures(
    database: Database,
    trace_ids: Sequence[int],
    model: TextModel,
    max_cost: float | None = None,
    on_trace: Callable[[], None] = lambda: None,
) -> Judged:
    """Ask about each trace, and store each label as it arrives. The cost cap or a fatal error ends the asking."""
    result = Judged(model.name, len(trace_ids))
    if not trace_ids:
        return result
    model.check()
    keep_old_identity(database, Catalog(), model)
    calls, settings = Calls(database, max_cost), model.sampling(MAX_TOKENS, 0.0)

    async def work(traces: Iterator[Trace]) -> None:
        while result.stopped is None and (trace := next(traces, None)):
            try:
                generation = await calls.generate(model, Request(prompt_for(trace), settings), role="judge")
            except (CostCapReached, FatalCallError) as stop:
                result.stopped = result.stopped or str(stop)
                return
            except CallError as error:
                result.errors += 1
                result.first_error = result.first_error or str(error)
            else:
                if reading := read_reply(generation.text, planned=has_plan(trace)):
                    with database.write() as connection:
                        writing.add_label(connection, trace.id, Label("judge", *reading, generation.id))
                    result.labelled += 1
                else:
                    result.undecided += 1
            on_trace()

    queue = chain.from_iterable(pages(database, trace_ids))
    workers = [asyncio.create_task(work(queue)) for _ in range(model.concurrency)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        await calls.aclose()
        await model.aclose()
    result.calls, result.cost_usd = calls.made.total(), calls.spent_usd
    return result
