"""``eval``: run an experiment, or say what it would take."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from agents.commands.dry_run import forecast_json, print_forecast, work_line
from agents.commands.flags import ConditionFlags, DataFlags, MachineFlags, SpendingFlags, with_groups
from agents.commands.progress import Meter, prints_to_stderr, resumable
from agents.plugins import dry_run
from store import InputError
from store.commands.output import Db, Json, dollars, notice, print_json
from store.tally import Tally

if TYPE_CHECKING:
    from agents.experiments.evaluation import Evaluation
    from agents.experiments.run import RunProgress
    from agents.experiments.sequential import LiveComparison
    from agents.models.calls import Calls
    from store.records import RunSummary

ExperimentArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="EXPERIMENT",
        help="A TOML file, an export to repeat, or a bundled one: adaptive, paper, table2, 3, 4, 6, 9, 10, 11 or 12.",
        show_default=False,
    ),
]


@with_groups
def evaluate(
    context: typer.Context,
    *,
    experiment: ExperimentArgument = None,
    problems: DataFlags,
    settings: ConditionFlags,
    spending: SpendingFlags,
    name: Annotated[str | None, typer.Option(metavar="NAME", help="The run's name.")] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Run the I-th of N shares, from 1. import joins their databases.")
    ] = None,
    sequential: Annotated[bool, typer.Option("--sequential", help="Stop each comparison once it is decided.")] = False,
    alpha: Annotated[float, typer.Option(metavar="P", help="The false-positive rate of --sequential.")] = 0.05,
    allow_unsandboxed: Annotated[
        bool, typer.Option("--allow-unsandboxed", help="Where there is no sandbox, run the model's code without one.")
    ] = False,
    allow_trained_problems: Annotated[
        bool, typer.Option("--allow-trained-problems", help="Solve problems that a trained folder has learnt.")
    ] = False,
    machine: MachineFlags,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Run an experiment from a file or from flags. Repeat the command to resume.

    A comma list is an axis, as in --planner sonnet,self,none. With an experiment, a flag replaces that axis.
    """
    with resumable(context), dry_run(spending.dry_run), prints_to_stderr(not spending.dry_run):
        from agents.experiments.evaluation import Evaluation, RunOptions, load_and_prepare
        from agents.models.catalog import Catalog
        from store.commands.run_table import print_runs
        from store.database import Database

        options = RunOptions(
            name,
            sequential=sequential,
            alpha=alpha,
            allow_unsandboxed=allow_unsandboxed,
            allow_trained_problems=allow_trained_problems,
            shard=shard,
            **asdict(spending),
        )
        flags = settings.grid(problems.benchmark)
        with Database.open(db, missing_ok=True, as_it_is=options.dry_run) as database:
            resolved = load_and_prepare(experiment, flags, problems.settings(), Catalog(machine.machine()), database)
            evaluation = Evaluation(resolved, options)
            if options.dry_run:
                (print_json if as_json else print_forecast)(forecast_json(evaluation))
                return
        summaries = run_with_progress(evaluation)
    if as_json:
        print_json([summary.to_json() for summary in summaries])
    elif summaries:
        print_runs(summaries)
    for comparison in evaluation.comparisons:
        notice(_sequential_result(evaluation, comparison), "")
    finish(evaluation)


def _sequential_result(evaluation: "Evaluation", live: "LiveComparison") -> str:
    """The live test skips a problem that ended in an error, so after any error the result is that of ``stats``."""
    started = [evaluation.runner.started.get(pending_run) for pending_run in (live.treatment, live.baseline)]
    if not any(progress and progress.errors for progress in started):
        return live.sentence
    from stats.method import Method
    from stats.runs.comparison import compare_selected
    from stats.runs.joining import reading

    names = f"{live.treatment.run.name} against {live.baseline.run.name}."
    treatment, baseline = (str(progress and progress.run_id) for progress in started)
    try:
        with reading(evaluation.path) as reader:
            (stored,) = compare_selected(reader, treatment, baseline, Method(confidence=1 - live.test.alpha))
    except InputError as error:
        return f"{names} Inconclusive. {error}"
    return f"{names} {stored.sentence}"


def run_with_progress(evaluation: "Evaluation") -> "list[RunSummary]":
    evaluation.resolved.announce_skipped()
    total = sum(len(pending_run.problems) for pending_run in evaluation.pending_runs)
    stored = sum(evaluation.forecast.stored.values())
    runs = "1 run" if len(evaluation.pending_runs) == 1 else f"{len(evaluation.pending_runs)} runs"
    traces = "1 trace" if total == 1 else f"{total:,} traces"
    size = f"{runs}, at most {traces}" if evaluation.comparisons else f"{runs}, {traces}"
    notice(f"{size}, {stored:,} stored. {work_line(evaluation.forecast)}")
    with Meter(total, stored) as meter:

        def show(progress: "RunProgress") -> None:
            done = sum(each.done for each in evaluation.runner.started.values())
            accuracy = ""
            if progress.graded:
                accuracy = f"{Tally(progress.right / progress.graded, progress.graded, progress.errors).text} right, "
            errors = f"{progress.errors} errors, " if progress.errors else ""
            status = f"{accuracy}{errors}{dollars(evaluation.calls.spent_usd)}"
            solved = sum(each.solved for each in evaluation.runner.started.values())
            meter.update(done, solved, status, progress.pending_run.run.name)

        return evaluation.run(show)


def finish(evaluation: "Evaluation") -> None:
    failed = [progress for progress in evaluation.runner.started.values() if progress.errors]
    conclude(
        evaluation.calls,
        evaluation.stopped,
        sum(each.errors for each in failed),
        failed[-1].last_error if failed else None,
    )


def conclude(calls: "Calls", stopped: Exception | None, errors: int, last_error: str | None) -> None:
    """Say what was spent, and fail if the work stopped early or any problem ended in an error."""
    spending = calls.spending
    if spending.known_usd or spending.unpriced_calls or spending.unconfirmed_usd:
        unpriced = f", and an unknown amount on {spending.unpriced_calls} calls" if spending.unpriced_calls else ""
        lost = (
            f" Calls with no usage report may add up to {dollars(spending.unconfirmed_usd)}."
            if spending.unconfirmed_usd
            else ""
        )
        notice(f"Spent now: {dollars(spending.known_usd)}{unpriced}.{lost}")
    if stopped:
        raise stopped
    if errors:
        notice(
            f"{errors} problem(s) ended in an error, and are not scored; repeat the command to retry them. "
            f"The last: {last_error}",
            "red",
        )
        raise typer.Exit(1)
