"""One ``eval``: from an experiment to stored runs."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from agents.diagnosis.assessing import label_beside_bare
from agents.experiments.estimate import Forecast, PlannedCalls
from agents.experiments.fingerprints import record_missing_inputs
from agents.experiments.pending import PendingRun, Shard, grouped_by_executor, make_run, merged, named
from agents.experiments.prepare import ResolvedExperiment, prepare_spec
from agents.experiments.primary import declared, declared_again
from agents.experiments.repeat import as_exported, prepare_repeat
from agents.experiments.replaying import in_current_run, in_latest_run, regrade_if_outdated
from agents.experiments.run import Runner, RunProgress, calling, run_async
from agents.experiments.sequential import comparisons_of, run_sequentially
from agents.experiments.spec import Data, Grid
from agents.experiments.trained_problems import refusing_trained_problems
from agents.grading import PROGRAM_KINDS, sandbox_status
from agents.grading.custom import restart_user_graders
from agents.graph.templates.framing import check_shots_fit
from agents.graph.tools import Watcher
from agents.models.batches import BatchingCalls
from agents.models.catalog import Catalog
from agents.models.protocol import TextModel, UnavailableError
from agents.models.spending import Spending
from agents.plugins import forget_edited_code
from store import InputError, RunFailed, queries
from store.database import Database
from store.generations import add_generation
from store.housekeeping import former_names
from store.records import RunSummary

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class RunOptions:
    """The options of ``eval`` that change no result, such as its cost cap."""

    name: str | None = None
    max_cost: float | None = None
    sequential: bool = False
    alpha: float = 0.05
    batch_api: bool = False
    skip_unavailable: bool = False
    allow_unsandboxed: bool = False
    allow_trained_problems: bool = False
    dry_run: bool = False
    shard: str | None = None  # "I/N"


def load_and_prepare(
    source: str | Path | None,
    flags: Grid,
    data: Data,
    catalog: Catalog,
    database: Database,
    *,
    plans_only: bool = False,
) -> ResolvedExperiment:
    """Prepare an experiment file, a bundled experiment, an export to repeat, or the flags alone."""
    forget_edited_code()
    restart_user_graders()
    is_export = str(source).lower().removesuffix(".gz").endswith((".jsonl", ".ndjson"))
    if is_export:
        return prepare_repeat(Path(str(source)), flags, data, catalog, database, plans_only=plans_only)
    return prepare_spec(source, flags, data, catalog, database, plans_only=plans_only)


def check_models(
    by_model: Mapping[TextModel, PlannedCalls], others: Iterable[TextModel], options: RunOptions
) -> dict[TextModel, UnavailableError]:
    """Check the models that have calls to make, keys first. Unless faults are skipped, the first is raised."""
    faults = {}
    by_model = {**{model: PlannedCalls(model) for model in others}, **by_model}
    for model in sorted(by_model, key=lambda model: not model.hosted):
        try:
            model.check()
        except UnavailableError as error:
            if not (options.skip_unavailable or options.dry_run):
                raise
            faults[model] = error
        else:
            by_model[model].check_settings()
            Spending(options.max_cost).require_price(model.name, model.price(1, 1))
    return faults


def load_code(resolved: ResolvedExperiment, pending_runs: Iterable[PendingRun]) -> None:
    """Run the user's files now, so that a fault in one is found before anything is bought."""
    for plugin in resolved.plugins:
        plugin.load()
    for pending_run in (pending_run for pending_run in pending_runs if pending_run.solver.graph.path == "unknown"):
        pending_run.solver.graph.compiled  # noqa: B018


def hosts_of(models: Iterable[TextModel]) -> dict[str, list[str]]:
    """The servers of these models, each with its models' names."""
    hosts: dict[str, list[str]] = {}
    for model in dict.fromkeys(models):
        if endpoint := getattr(model, "endpoint", None):
            hosts.setdefault(urlsplit(endpoint.url).netloc.rpartition("@")[2], []).append(model.name)
    return hosts


def announce_hosts(resolved: ResolvedExperiment, hosts: Mapping[str, list[str]]) -> None:
    """Say where a file, which may be someone else's, has the prompts sent."""
    if resolved.source and hosts:
        listed = "; ".join(f"{host} ({', '.join(models)})" for host, models in hosts.items())
        _log.warning("%s sends prompts to %s.", resolved.source, listed)


def make_runs(resolved: ResolvedExperiment, options: RunOptions) -> list[PendingRun]:
    """The runs of an experiment, named, sharded, and in the order in which they are solved."""
    lenient = options.skip_unavailable or options.dry_run
    shard = None if options.shard is None else Shard.parse(options.shard)
    if shard and options.sequential:
        raise InputError("--sequential decides on all problems in order, and a shard sees some. Use one of them.")
    pending_runs = merged(
        as_exported(resolved, point, make_run(resolved.resolver, point, selection))
        for point, selection in resolved.selected(skip_unavailable=lenient)
    )
    if not options.allow_trained_problems:
        pending_runs = [refusing_trained_problems(pending_run) for pending_run in pending_runs]
    if not resolved.resolver.plans_only:
        in_stored_run = in_latest_run if options.dry_run else in_current_run
        pending_runs = [in_stored_run(resolved.resolver.database, pending_run) for pending_run in pending_runs]
    if (primary := resolved.resolver.experiment.primary) and not resolved.resolver.plans_only:
        if not resolved.skipped:
            pending_runs = declared(pending_runs, primary)
        elif not options.dry_run:
            raise InputError(f"The primary comparisons need all the experiment's data. {next(iter(resolved.skipped))}")
    pending_runs = declared_again(pending_runs, resolved.declarations)
    pending_runs = pending_runs if options.name is None else named(pending_runs, options.name)
    return grouped_by_executor(
        [_as_renamed(resolved, shard.share(pending_run) if shard else pending_run) for pending_run in pending_runs]
    )


def _as_renamed(resolved: ResolvedExperiment, pending_run: PendingRun) -> PendingRun:
    """Keep the name that the user has given a stored run since it began."""
    with resolved.resolver.database.read() as connection:
        run = queries.find_run(connection, pending_run.key)
    if run is None or pending_run.run.name not in former_names(run):
        return pending_run
    return replace(pending_run, run=replace(pending_run.run, name=run.name))


def forecast_runs(resolved: ResolvedExperiment, pending_runs: list[PendingRun], options: RunOptions) -> Forecast:
    """Count the calls that are left, and check their models. With ``skip_unavailable``, leave out what cannot run."""
    database = resolved.resolver.database
    forecast = Forecast(pending_runs, database, batch_api=options.batch_api)
    faults = check_models(
        forecast.most.by_model, (pending_run.condition.executor for pending_run in forecast.unknown), options
    )
    available = []
    for pending_run, models in forecast.models.items():
        if errors := [error for model, error in faults.items() if model in models]:
            resolved.skip(str(errors[0]), pending_run.run.name)
        else:
            available.append(pending_run)
            if pending_run.dataset.shots and models:
                for condition in pending_run.solver.conditions:
                    check_shots_fit(condition, pending_run.problems)
    if faults and options.skip_unavailable:
        forecast = Forecast(available, database, batch_api=options.batch_api)
    if resolved.skipped and not forecast.pending_runs and not options.dry_run:
        raise InputError(f"Nothing in this experiment can run here. {next(iter(resolved.skipped))}")
    if not options.dry_run:
        announce_hosts(resolved, hosts_of(forecast.contacted_models))
    return forecast


def open_calls(resolved: ResolvedExperiment, database: Database, options: RunOptions) -> BatchingCalls:
    """Start making calls through a database that is open for writing."""
    for planner in resolved.resolver.own_planners:
        record_missing_inputs(database, planner)
    with database.write() as connection:
        for reply in resolved.resolver.supplied.replies:
            add_generation(connection, reply)
    return BatchingCalls(database, options.max_cost, submit=options.batch_api)


class Evaluation:
    """A validated experiment and its remaining work. No weights are loaded and nothing is written until ``run``."""

    def __init__(
        self, resolved: ResolvedExperiment, options: RunOptions, pending_runs: list[PendingRun] | None = None
    ) -> None:
        Spending(options.max_cost)  # refuses a cap that is no amount
        self.resolved = resolved
        self.options = options
        self.catalog = resolved.resolver.catalog
        self.path = resolved.resolver.database.path
        self.stopped: RunFailed | None = None
        pending_runs = pending_runs or make_runs(resolved, options)
        if not options.dry_run:
            load_code(resolved, pending_runs)
        self.forecast = forecast_runs(resolved, pending_runs, options)
        if options.dry_run:
            self.forecast.warn_of_long_plans()
        self.pending_runs = self.forecast.pending_runs
        self.comparisons = comparisons_of(self.pending_runs, options.alpha) if options.sequential else []
        self._announce()

    def run(
        self, on_progress: Callable[[RunProgress], None] | None = None, on_step: Watcher | None = None
    ) -> list[RunSummary]:
        """Do the work, and summarise the runs that were started. ``stopped`` then says why, if it ended early."""
        options = self.options
        with self.resolved.resolver.database.open_for_writing() as database:
            self.calls = open_calls(self.resolved, database, options)
            for pending_run in self.pending_runs:
                regrade_if_outdated(database, pending_run, allow_unsandboxed=options.allow_unsandboxed)
            self.runner = Runner(
                self.calls,
                rename=bool(options.name),
                allow_unsandboxed=options.allow_unsandboxed,
                on_progress=on_progress,
                on_step=on_step,
            )
            try:
                run_async(self._work())
            except RunFailed as stop:
                self.stopped = stop
            label_beside_bare(database, [progress.run_id for progress in self.runner.started.values()])
            with database.read() as connection:
                runs = (queries.find_run(connection, pending_run.key) for pending_run in self.runner.started)
                return [queries.summarize(connection, run) for run in runs if run]  # one may have been deleted since

    async def _work(self) -> None:
        async with calling(self.calls, self.catalog):
            await self.calls.buy(self.forecast.least.orders, self.forecast.least.unbatched_usd)
            if self.comparisons:
                await run_sequentially(self.runner, self.comparisons)
            else:
                await self.runner.run(self.pending_runs)

    def _announce(self) -> None:
        options = self.options
        if shared := [pending_run for pending_run in self.pending_runs if len(pending_run.run.seeds) > 1]:
            _log.warning(
                "Nothing draws on the seed in %d of the %d runs (greedy decoding), so each is computed once for its %d "
                "seeds, and seed variance is zero by construction.",
                *(len(shared), len(self.pending_runs), len(shared[0].run.seeds)),
            )
        if any(pending_run.dataset.grader in PROGRAM_KINDS for pending_run in self.pending_runs):
            works, detail = sandbox_status()
            if not works and options.allow_unsandboxed:
                _log.warning("Model-written code will run with no sandbox, with your files and network open to it.")
            elif not works:
                _log.warning("There is no sandbox, so code will be stored ungraded, for a later regrade. %s", detail)
        if options.shard and self.pending_runs and not any(pending_run.problems for pending_run in self.pending_runs):
            _log.warning("Shard %s has nothing to do, because there are more shards than problems.", options.shard)
        if options.alpha != RunOptions().alpha and not options.sequential:
            _log.warning("Not used, because there is no --sequential: --alpha.")
        if options.batch_api and options.sequential:
            raise InputError("--batch-api buys every plan first, which defeats --sequential. Use one of them.")
        if options.batch_api and not (self.forecast.most.orders or self.forecast.unknown):
            _log.warning("--batch-api has nothing to buy: no new plan comes from an Anthropic model.")
