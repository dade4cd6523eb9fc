"""``optimize``: search for a better planner's prompt."""

import shlex
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agents.commands.evaluating import conclude
from agents.commands.flags import ConditionFlags, DataFlags, MachineFlags, value_flag, with_groups
from agents.commands.progress import Meter, prints_to_stderr, resumable
from store import InputError, RunFailed
from store.commands.output import Db, Json, clipped, console, dollars, notice, percent, plain, print_json, table
from store.location import user_path

if TYPE_CHECKING:
    from agents.learning.optimizing import Confirmation, Optimization
    from agents.learning.prompt_search import SearchResult
    from stats.method import Method
    from store.database import Database

_FEWEST_CALLS = 5  # a fifth of the calls is the most that one scoring may take
_VALIDATION_PROBLEMS = 200


@with_groups
def optimize(
    context: typer.Context,
    *,
    reflector: Annotated[str, value_flag("MODEL", "The model that reads the results and rewrites the prompt.")],
    output: Annotated[str, value_flag("FILE", "A .toml file for the best prompt, which eval --template takes.")],
    max_calls: Annotated[
        int,
        value_flag("N", "Problems that the search may solve. The test comes on top. Default: 2000.", min=_FEWEST_CALLS),
    ] = 2000,
    max_cost: Annotated[float | None, value_flag("USD", "Stop before this command's spending could pass this.")] = None,
    validation_limit: Annotated[
        int | None, value_flag("N", "Problems that choose the winner. Default: 200, or a fifth of --max-calls.", min=1)
    ] = None,
    test_data: Annotated[str | None, value_flag("FILE", "The test problems, if they are not in --data.")] = None,
    reflector_tokens: Annotated[int, value_flag("N", "The reflector's longest reply. Default: 2000.", min=1)] = 2000,
    alpha: Annotated[float, value_flag("P", "The false-positive rate of the test. Default: 0.05.")] = 0.05,
    problems: DataFlags,
    settings: ConditionFlags,
    allow_unsandboxed: Annotated[
        bool, typer.Option("--allow-unsandboxed", help="Where there is no sandbox, run the model's code without one.")
    ] = False,
    allow_trained_problems: Annotated[
        bool, typer.Option("--allow-trained-problems", help="Test on problems that a trained folder has learnt.")
    ] = False,
    machine: MachineFlags,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Search for a better planner's prompt. Repeat the command to resume.

    It searches on the train split, chooses on validation, and compares the winner with the starting prompt once, on
    test. --limit samples each split, and --seed also seeds the search.
    """
    if not find_spec("gepa"):
        raise InputError('optimize needs its extra. Run pip install gepa, or in a clone pip install ".[optimize]"')
    if not 0 < alpha < 0.5:
        raise InputError(f"--alpha {alpha:g} must lie between 0 and 0.5, such as 0.05.")
    if validation_limit and validation_limit > max_calls // 4:
        raise InputError(f"--validation-limit {validation_limit} needs --max-calls of {4 * validation_limit} or more.")
    with resumable(context), prints_to_stderr():
        from agents.experiments.evaluation import RunOptions, load_and_prepare
        from agents.learning.optimizing import Optimization, SearchSettings
        from agents.learning.optimizing_files import load_splits, template_file, template_keys
        from agents.models.catalog import Catalog
        from stats.method import Method
        from store.database import Database
        from store.files import replacing

        options = RunOptions(
            max_cost=max_cost, allow_unsandboxed=allow_unsandboxed, allow_trained_problems=allow_trained_problems
        )
        data = problems.settings()
        flags = settings.grid(problems.benchmark)
        validation_limit = validation_limit or min(_VALIDATION_PROBLEMS, max_calls // _FEWEST_CALLS)
        with Database.open(db, missing_ok=True) as database:
            resolved = load_and_prepare(None, flags, data, Catalog(machine.machine()), database)
            point = resolved.points[0]
            _check_output(output, point.template)
            keys = template_keys(point.template, data.encoding)
            splits = load_splits(point.benchmark, data, test_data, validation_limit)
            search = SearchSettings(reflector, reflector_tokens, max_calls, Path(output).stem)
            optimization = Optimization(resolved, splits, search, options)
        with replacing(Path(output), database.path) as file, database.open_for_writing():
            result, confirmation = _run_with_progress(optimization, database, Method(confidence=1 - alpha))
            file.write(template_file(keys, result.candidates[result.best].plan_system))
    if as_json:
        print_json(_as_json(optimization, result, confirmation, output))
    else:
        _print_result(result, confirmation, output)
    errors = optimization.errors
    conclude(optimization.calls, None, len(errors), errors[-1] if errors else None)


def _check_output(output: str, template: str | None) -> None:
    from agents.models.presets import config_path

    if not output.endswith(".toml"):
        raise InputError(f"--output {output} must end in .toml, or eval --template would not take it.")
    for source in (template, config_path()):
        if source and user_path(source).resolve() == user_path(output).resolve():
            raise InputError(f"--output would replace {source}, which this search reads. Give it another name.")


def _run_with_progress(
    optimization: "Optimization", database: "Database", method: "Method"
) -> "tuple[SearchResult, Confirmation | None]":
    splits = optimization.splits
    max_calls = optimization.settings.max_calls
    tests = len(splits.test.problems)
    notice(
        f"Searching on {len(splits.train.problems):,} train problems and choosing on "
        f"{len(splits.validation.problems):,} validation problems, in at most {max_calls:,} calls. "
        f"If a new prompt wins, it and the starting one then solve {tests:,} test problems each."
    )
    with Meter(max_calls + 2 * tests, 0) as meter:

        def show(stage: str) -> None:
            meter.update(optimization.solved, 0, dollars(optimization.calls.spent_usd), stage)

        try:
            return optimization.run(database, method, show)
        except RunFailed as stop:
            conclude(optimization.calls, stop, 0, None)  # says what was spent
            raise


def _as_json(
    optimization: "Optimization", result: "SearchResult", confirmation: "Confirmation | None", output: str
) -> dict[str, Any]:
    from stats.records import lift_record

    splits = optimization.splits
    return {
        "output": output,
        "plan_system": result.candidates[result.best].plan_system,
        **asdict(result),
        "problems": {
            "train": len(splits.train.problems),
            "validation": len(splits.validation.problems),
            "test": len(splits.test.problems),
        },
        "errors": len(optimization.errors),
        "spent_usd": optimization.calls.spent_usd,
        "confirmation": confirmation and confirmation.comparison.to_json(),
        "leaks_as_wrong": confirmation and lift_record(confirmation.leaks_as_wrong),
        "improved": confirmation is not None and confirmation.improved,
        "sentence": _sentence(confirmation, output),
    }


def _sentence(confirmation: "Confirmation | None", output: str) -> str:
    if confirmation is None:
        return (
            f"No prompt beat the starting one on validation, so the test was not used. {output} has the starting one."
        )
    if confirmation.improved:
        return f"The test confirms that the new prompt is better. Use it with eval --template {shlex.quote(output)}"
    if confirmation.comparison.verdict == "better":
        return f"The new prompt, in {output}, is not shown to be better once leaked answers count as wrong."
    return f"The new prompt, in {output}, won on validation, but the test does not confirm that it is better."


def _print_result(result: "SearchResult", confirmation: "Confirmation | None", output: str) -> None:
    from stats.commands.printing import closing

    rows = table("Prompt", ">Validation", ">Leaks", ">Errors", "Text")
    for place, each in enumerate(result.candidates):
        name = f"{place or 'start'}{' (best)' if place == result.best else ''}"
        figures = (name, percent(each.validation_score), each.leaks, each.errors)
        rows.add_row(*map(plain, figures), clipped(each.plan_system, 40))
    out = console()
    out.print(rows)
    notes = [f"Solved {result.calls:,} problems, and asked the reflector {result.reflections:,} time(s)."]
    if confirmation is None:
        out.print(closing(_sentence(None, output), notes=notes))
        return
    comparison = confirmation.comparison
    notes.append("The winner's validation score is too high, as it was chosen by it. Quote the test.")
    new, start = comparison.treatment.arm.run, comparison.baseline.arm.run
    notes.append(f"On the test split, run {new.id} has the new prompt and run {start.id} the starting one.")
    out.print(closing(comparison.sentence, comparison.cautions, notes))
    if confirmation.leaks_as_wrong.difference != comparison.lift.difference:
        out.print(plain(f"With leaked answers as wrong: {confirmation.leaks_as_wrong.describe(*comparison.names)}"))
    out.print(plain(_sentence(confirmation, output), "bold"), soft_wrap=True)
