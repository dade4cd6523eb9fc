"""One ``eval``: from an experiment to stored runs."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from agents.diagnosis.assessing import label_beside_bare
from agents.experiments.estimate import Forecast, PlannedCalls
from agents.experiments.fingerprints import edited_code, record_missing_inputs
from agents.experiments.loop import run_async
from agents.experiments.pending import PendingRun, Shard, grouped_by_executor, make_trial, merged, named
from agents.experiments.prepare import ResolvedExperiment, design_of
from agents.experiments.repeat import repeat_design
from agents.experiments.replaying import catch_up, in_current_run
from agents.experiments.run import Progress, Runner, calling
from agents.experiments.sequential import comparisons_of, run_sequentially
from agents.experiments.spec import Data, Grid, Point
from agents.grading import sandbox_status
from agents.grading.custom import restart_user_graders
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
class Options:
    """How to run, as opposed to what."""

    name: str | None = None
    max_cost: float | None = None
    sequential: bool = False
    alpha: float = 0.05
    batch_api: bool = False
    skip_unavailable: bool = False
    allow_unsandboxed: bool = False
    dry_run: bool = False
    shard: str | None = None  # "I/N"


def load_design(
    source: str | Path | None, flags: Grid, data: Data, catalog: Catalog, database: Database
) -> ResolvedExperiment:
    forget_edited_code()
    restart_user_graders()
    is_export = str(source).lower().removesuffix(".gz").endswith((".jsonl", ".ndjson"))
    return (
        repeat_design(Path(str(source)), flags, data, catalog, database)
        if is_export
        else design_of(source, flags, data, catalog, database)
    )


def unavailable(
    demands: Mapping[TextModel, PlannedCalls], others: Iterable[TextModel], options: Options
) -> dict[TextModel, UnavailableError]:
    """Check the models that have calls to make, keys first. Unless faults are skipped, the first is raised."""
    faults, demands = {}, {**{model: PlannedCalls(model) for model in others}, **demands}
    for model in sorted(demands, key=lambda model: not model.hosted):
        try:
            model.check()
        except UnavailableError as error:
            if not (options.skip_unavailable or options.dry_run):
                raise
            faults[model] = error
        else:
            demands[model].check_settings()
            Spending(options.max_cost).require_price(model.name, model.price(1, 1))
    return faults


def load_code(design: ResolvedExperiment, trials: Iterable[PendingRun]) -> None:
    """Run the user's files now, so that a fault in one is found before anything is bought."""
    for plugin in design.plugins:
        plugin.load()
    for trial in (trial for trial in trials if trial.solver.graph.path == "unknown"):
        trial.solver.graph.compiled  # noqa: B018


def hosts_of(models: Iterable[TextModel]) -> dict[str, list[str]]:
    """The servers of these models, each with its models' names."""
    hosts: dict[str, list[str]] = {}
    for model in dict.fromkeys(models):
        if endpoint := getattr(model, "endpoint", None):
            hosts.setdefault(urlsplit(endpoint.url).netloc.rpartition("@")[2], []).append(model.name)
    return hosts


def announce_hosts(design: ResolvedExperiment, hosts: Mapping[str, list[str]]) -> None:
    """Say where a file, which may be someone else's, has the prompts sent."""
    if design.source and hosts:
        listed = "; ".join(f"{host} ({', '.join(models)})" for host, models in hosts.items())
        _log.warning("%s sends prompts to %s.", design.source, listed)


class Evaluation:
    """Making one checks everything and works out what is left to do, with no weights loaded and nothing written."""

    def __init__(self, design: ResolvedExperiment, options: Options, trials: list[PendingRun] | None = None) -> None:
        Spending(options.max_cost)  # refuses a cap that is no amount
        self.design, self.options = design, options
        self.catalog, self.path = design.resolver.catalog, design.resolver.database.path
        self.stopped: RunFailed | None = None
        self.trials = trials or self._make_trials()
        if not options.dry_run:
            self._load_code()
        self.forecast = forecast = self._forecast()
        faults = unavailable(forecast.most.demands, (trial.condition.executor for trial in forecast.unknown), options)
        for trial, models in forecast.models.items():
            if fault := next((faults[model] for model in faults if model in models), None):
                design.skip(str(fault), trial.run.name)
        if faults and options.skip_unavailable:
            self.trials = [trial for trial, models in forecast.models.items() if not models & faults.keys()]
            self.forecast = self._forecast()
        if not self.trials and not options.dry_run:
            raise InputError(f"Nothing in this experiment can run here. {next(iter(design.skipped))}")
        self.comparisons = comparisons_of(self.trials, options.alpha) if options.sequential else []
        if not options.dry_run:
            announce_hosts(design, self.hosts)
        self._announce()

    def run(
        self, on_progress: Callable[[Progress], None] | None = None, on_step: Watcher | None = None
    ) -> list[RunSummary]:
        """Do the work, and summarise the runs that were started. ``stopped`` then says why, if it ended early."""
        options = self.options
        with Database.open(self.path, write=True) as database:
            self._connect(database)
            for trial in self.trials:
                catch_up(database, trial, allow_unsandboxed=options.allow_unsandboxed)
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
                runs = (queries.find_run(connection, trial.key) for trial in self.runner.started)
                return [queries.summarize(connection, run) for run in runs if run]  # one may have been deleted since

    def _connect(self, database: Database) -> None:
        self.design.resolver.database = database  # a user's graph resolves its conditions as it goes
        for planner in self.design.resolver.own_planners.values():
            record_missing_inputs(database, planner)
        with database.write() as connection:
            for reply in self.design.resolver.exported_replies:
                add_generation(connection, reply)
        self.calls = BatchingCalls(database, self.options.max_cost, submit=self.options.batch_api)

    async def _work(self) -> None:
        async with calling(self.calls, self.catalog):
            await self.calls.buy(self.forecast.least.orders, self.forecast.least.unbatched_usd)
            if self.comparisons:
                await run_sequentially(self.runner, self.comparisons)
            else:
                await self.runner.run(self.trials)

    def _make_trials(self) -> list[PendingRun]:
        design, lenient = self.design, self.options.skip_unavailable or self.options.dry_run
        shard = None if self.options.shard is None else Shard.parse(self.options.shard)
        if shard and self.options.sequential:
            raise InputError("--sequential decides on all problems in order, and a shard sees some. Use one of them.")
        trials = merged(
            self._as_recorded(point, make_trial(design.resolver, point, sample))
            for point, sample in design.sampled(skip_unavailable=lenient)
        )
        if not design.resolver.plans_only:
            trials = [in_current_run(design.resolver.database, trial) for trial in trials]
        trials = trials if self.options.name is None else named(trials, self.options.name)
        return grouped_by_executor([self._as_renamed(shard.share(trial) if shard else trial) for trial in trials])

    def _as_renamed(self, trial: PendingRun) -> PendingRun:
        """The command that began a run resumes it under the name that the user has given it since."""
        with self.design.resolver.database.read() as connection:
            run = queries.find_run(connection, trial.key)
        if run is None or trial.run.name not in former_names(run):
            return trial
        return replace(trial, run=replace(trial.run, name=run.name))

    def _as_recorded(self, point: Point, trial: PendingRun) -> PendingRun:
        """A repeated run keeps its name, and says where this machine's model is not the one that was exported."""
        recorded = self.design.recorded.get(point)
        if recorded is None:
            return trial
        then, now = recorded.condition.get("executor_model") or {}, trial.run.condition["executor_model"]
        changed = [
            f"{key} {then.get(key)} is now {now.get(key)}" for key in {**then, **now} if then.get(key) != now.get(key)
        ]
        if changed and "unreachable" not in now:
            _log.warning("The executor is not the export's, so the texts may differ: %s.", "; ".join(changed))
        if edited := edited_code(recorded.condition, trial.run.condition, self.design.plugins):
            _log.warning(
                "The code of %s differs from the export's, so this is not an exact repeat of %s.",
                *(" and ".join(edited), recorded.name),
            )
        return replace(trial, run=replace(trial.run, name=recorded.name), stop_rule=self.design.stop_rules.get(point))

    def _load_code(self) -> None:
        load_code(self.design, self.trials)

    def _forecast(self) -> Forecast:
        options, database = self.options, self.design.resolver.database
        return Forecast(self.trials, database, batch_api=options.batch_api)

    @property
    def hosts(self) -> dict[str, list[str]]:
        """The servers that may be sent prompts, each with its models."""
        models = [model for trial in self.forecast.unknown for model in trial.solver.models]
        return hosts_of([*self.forecast.most.demands, *models])

    def _announce(self) -> None:
        options = self.options
        if shared := [trial for trial in self.trials if len(trial.run.seeds) > 1]:
            _log.warning(
                "Nothing draws on the seed in %d of the %d runs (greedy decoding), so each is computed once for its %d "
                "seeds, and seed variance is zero by construction.",
                *(len(shared), len(self.trials), len(shared[0].run.seeds)),
            )
        if any(trial.dataset.grader == "code" for trial in self.trials):
            works, detail = sandbox_status()
            if not works and options.allow_unsandboxed:
                _log.warning("Model-written code will run with no sandbox, with your files and network in its reach.")
            elif not works:
                _log.warning("There is no sandbox, so code will be stored ungraded, for a later regrade. %s", detail)
        if options.shard and self.trials and not any(trial.problems for trial in self.trials):
            _log.warning("Shard %s has nothing to do, because there are more shards than problems.", options.shard)
        if options.alpha != Options().alpha and not options.sequential:
            _log.warning("Not used, because there is no --sequential: --alpha.")
        if options.batch_api and options.sequential:
            raise InputError("--batch-api buys every plan first, which defeats --sequential. Use one of them.")
        if options.batch_api and not (self.forecast.most.orders or self.forecast.unknown):
            _log.warning("--batch-api has nothing to buy: no new plan comes from an Anthropic model.")
