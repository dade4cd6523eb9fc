"""The import command."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from store.commands.output import Db, Json, console, notice, print_json
from store.commands.run_table import print_runs


def _column(part: str) -> Any:
    return typer.Option(metavar="NAME", help=f"A table's column of {part}.")


def _known(what: str, **limits: Any) -> Any:
    return typer.Option(help=f"{what}, where you know it.", **limits)


def import_(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Shards of one run may come in any order.")],
    kind: Annotated[
        Literal["d1", "lm-eval", "inspect", "table", "thinkfirst"], typer.Option("--from", help="What wrote the files.")
    ],
    name: Annotated[str | None, typer.Option(help="The run's name. Default: from the files.")] = None,
    benchmark: Annotated[
        str | None, typer.Option(help="Runs pair within a benchmark. A built-in one also picks the grader.")
    ] = None,
    grader: Annotated[
        str | None,
        typer.Option(
            metavar="KIND", help="numeric, math, choice, exact, code, file.py:function; given keeps the file's scores."
        ),
    ] = None,
    problem_column: Annotated[str | None, _column("problems; A,B joins two")] = None,
    gold_column: Annotated[str | None, _column("golds")] = None,
    id_column: Annotated[str | None, _column("problem ids")] = None,
    completion_column: Annotated[str | None, _column("completions; a.b for a nested one")] = None,
    correct_column: Annotated[str | None, _column("verdicts or scores, to take as given")] = None,
    plan_column: Annotated[str | None, _column("plans")] = None,
    seed_column: Annotated[str | None, _column("seeds; each seed becomes a run")] = None,
    no_header: Annotated[
        bool, typer.Option("--no-header", help="The table has no header: name its columns by number, from 1.")
    ] = False,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="The files' encoding, such as cp1250. Default: detected.")
    ] = None,
    metric: Annotated[
        str | None, typer.Option(help="lm-eval's metric or Inspect's scorer. Default: the first.")
    ] = None,
    filter_name: Annotated[str | None, typer.Option("--filter", help="lm-eval's filter. Default: the first.")] = None,
    planner: Annotated[str | None, _known("The planner's name, or none")] = None,
    planner_model: Annotated[str | None, _known("The planner's exact id")] = None,
    plan_format: Annotated[str | None, typer.Option("--format", help="The plans' format, where you know it.")] = None,
    budget: Annotated[int | None, _known("The plans' budget in tokens", min=1)] = None,
    corrupt: Annotated[str | None, _known("How the plans were corrupted")] = None,
    executor: Annotated[str | None, _known("The executor's name")] = None,
    executor_model: Annotated[str | None, _known("The executor's exact id")] = None,
    gen_length: Annotated[int | None, _known("The canvas in tokens", min=1)] = None,
    steps: Annotated[int | None, _known("The number of denoising steps", min=1)] = None,
    block_length: Annotated[int | None, _known("The length of a block", min=1)] = None,
    temperature: Annotated[float | None, _known("The executor's temperature", min=0)] = None,
    seed: Annotated[int | None, _known("The seed")] = None,
    allow_unsandboxed: Annotated[
        bool, typer.Option("--allow-unsandboxed", help="Where there is no sandbox, run the model's code without one.")
    ] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Read other tools' results, an export or another database. It is all or nothing; a second time adds nothing."""
    from agents.importers.importing import import_files
    from agents.importers.samples import ImportOptions
    from store.database import Database
    from store.queries import get_run, summarize

    columns = {
        "problem": problem_column,
        "gold": gold_column,
        "id": id_column,
        "completion": completion_column,
        "correct": correct_column,
        "plan": plan_column,
        "seed": seed_column,
    }
    condition = {
        "planner": planner,
        "planner_model": {"model": planner_model} if planner_model else None,
        "format": plan_format,
        "budget": budget,
        "corruption": corrupt,
        "executor": executor,
        "executor_model": {"model": executor_model} if executor_model else None,
        "gen_length": gen_length,
        "steps": steps,
        "block_length": block_length,
        "temperature": temperature,
        "seed": seed,
    }
    described = (name, benchmark, grader, _set(condition), _set(columns), metric, filter_name, allow_unsandboxed)
    options = ImportOptions(*described, encoding=encoding, header=not no_header)
    with console(stderr=True).status("Reading and grading"):
        results = import_files(files, kind, options, db)
    with Database.open(db) as database, database.read() as connection:
        summaries = [summarize(connection, get_run(connection, result.run_id)) for result in results]
    pairs = list(zip(results, summaries, strict=True))
    for result, summary in pairs:
        run = f"run {result.run_id} ({summary.run.name})"
        if result.new or result.traces:
            notice(f"Imported {result.traces:,} {'trace' if result.traces == 1 else 'traces'} into {run}.")
        else:
            notice(f"Already imported, as {run}: no trace was added, and its name stays.", "yellow")
    if as_json:
        print_json([summary.to_json() | {"added": result.traces} for result, summary in pairs])
    elif summaries:
        print_runs(summaries)


def _set(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
