"""``bench``: how fast each decoding path is on this machine, and what that speed costs in accuracy."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agents.commands.evaluating import finish, run_with_progress
from agents.commands.progress import prints_to_stderr, resumable
from executor import Decoding
from executor.decoding import FAST
from store import InputError
from store.commands.output import Db, Json, console, notice, percent, plain, print_json, table

if TYPE_CHECKING:
    from agents.checks.tradeoffs import Tradeoff
    from agents.models.catalog import Machine
    from executor.checks.benchmark import SpeedReport
    from stats.analyses.contrast import LiftShift
    from stats.lift import Lift


_ACCURACY_PANEL = "With --accuracy"


def bench(
    context: typer.Context,
    executor: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="A diffusion model. Default: random weights, LLaDA-8B at 1/16 width."),
    ] = None,
    full: Annotated[
        bool,
        typer.Option("--full", help="16 prompts of 150 to 400 tokens, length 256, 128 steps, bfloat16. Slow on a CPU."),
    ] = False,
    prompts: Annotated[int | None, typer.Option(help="How many prompts. Default: 4, or 16 with --full.")] = None,
    gen_length: Annotated[int | None, typer.Option(help="Tokens to write. Default: 32, or 256 with --full.")] = None,
    steps: Annotated[int | None, typer.Option(help="Denoising steps. Default: 16, or 128 with --full.")] = None,
    block_length: Annotated[
        int | None, typer.Option(help="Tokens in a block. Default: 32, or the model's own.")
    ] = None,
    threshold: Annotated[float | None, typer.Option(help="Also time decoding with this confidence threshold.")] = None,
    commit: Annotated[
        str | None, typer.Option(metavar="RULE", help="Also time frechet. --accuracy does where it can.")
    ] = None,
    window: Annotated[int | None, typer.Option(metavar="N", help="Also time a window of this many masks.")] = None,
    focus: Annotated[int | None, typer.Option(metavar="N", help="Also time a focus of this many positions.")] = None,
    refresh: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Also time a refresh of this share of the prompt.")
    ] = None,
    fast: Annotated[bool, typer.Option("--fast", help="Also time the settings of --fast. --accuracy does.")] = False,
    device: Annotated[str, typer.Option(help="auto, cpu, mps, cuda or cuda:N.")] = "auto",
    dtype: Annotated[str, typer.Option(help="auto, float32, bfloat16 or float16.")] = "auto",
    quantize: Annotated[
        str | None, typer.Option(metavar="KIND", help="int8 weights. With --accuracy, each path runs with and without.")
    ] = None,
    batch_size: Annotated[int | None, typer.Option(help="Default: sized from free memory.")] = None,
    compile: Annotated[bool, typer.Option("--compile", help="Compile the layers. Compiling is not timed.")] = False,
    accuracy: Annotated[
        bool,
        typer.Option("--accuracy", help="Solve real problems on each path, and show what its speed costs (on mini)."),
    ] = False,
    benchmark: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: mini-math.", rich_help_panel=_ACCURACY_PANEL)
    ] = None,
    data: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A copy of it, or your own problems.", rich_help_panel=_ACCURACY_PANEL),
    ] = None,
    planner: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Default: mini-ar for mini, else none.", rich_help_panel=_ACCURACY_PANEL),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", help="Default: every problem.", rich_help_panel=_ACCURACY_PANEL)
    ] = None,
    margin: Annotated[
        float | None,
        typer.Option(
            metavar="POINTS",
            help="Name the fastest path that is equivalent within this.",
            rich_help_panel=_ACCURACY_PANEL,
        ),
    ] = None,
    allow_trained_problems: Annotated[
        bool,
        typer.Option(
            "--allow-trained-problems",
            help="Solve problems that a trained folder has learnt.",
            rich_help_panel=_ACCURACY_PANEL,
        ),
    ] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Time a plain denoising loop beside the exact and the cached paths."""
    problems = {"benchmark": benchmark, "data": data, "planner": planner, "limit": limit}
    canvas = {"gen_length": gen_length, "steps": steps, "block_length": block_length}
    shortcuts = {"window": window, "focus": focus, "refresh": refresh, "commit": commit, "threshold": threshold}
    chosen: dict[str, Any] = {name: value for name, value in shortcuts.items() if value is not None}
    if fast:
        if executor and _block_workload(executor):
            raise InputError(f"{executor} cannot honour --fast (a block family's own cache is exact): leave it out.")
        chosen = {"focus": FAST["focus"], "refresh": FAST["refresh"], **chosen}
    if commit is not None:
        Decoding(commit=commit)  # refuses an unknown rule
    quantize = None if quantize == "none" else quantize
    if accuracy:
        if full or prompts is not None:
            raise InputError("--accuracy solves a benchmark's problems: size it with --limit, not --full or --prompts.")
        if compile:
            raise InputError("With --accuracy, compiling would be timed as part of a path. Leave out --compile.")
        from agents.models.machine import Machine

        _diffusion_checkpoint(executor or "mini")
        flags = {"executor": executor or "mini", "quantize": quantize, **problems, **canvas}
        machine = Machine(device, dtype, batch_size)
        _bench_accuracy(context, flags, chosen, margin, allow_trained_problems, machine, db, as_json)
        return
    accuracy_flags = {**problems, "margin": margin, "allow-trained-problems": allow_trained_problems or None}
    if stray := next((flag for flag, value in accuracy_flags.items() if value is not None), None):
        raise InputError(f"--{stray} goes with --accuracy. Without it, bench times random prompts.")
    checkpoint = None if executor is None else _diffusion_checkpoint(executor)

    from executor import load, resolve_device
    from executor.checks.benchmark import FULL, SHORT, paths_of, random_model, run_benchmark

    given: dict[str, Any] = {"prompts": prompts, **canvas}
    usual = {} if executor is None else _block_workload(executor)
    given = usual | {key: value for key, value in given.items() if value is not None}
    workload = replace(FULL if full else SHORT, **given)
    paths_of(workload.decoding(), () if workload.sampler else ("dual",), **chosen)  # refused before any weights load
    placement = resolve_device(device, "bfloat16" if full and dtype == "auto" else dtype)
    if checkpoint is None:
        model = random_model(placement, compile=compile, quantize=quantize)
    else:
        model = load(checkpoint, placement.device, placement.dtype, compile, quantize)
    result = run_benchmark(
        model,
        workload,
        batch_size=batch_size,
        rehearse=compile,
        on_path=lambda path: notice(f"Timing: {path}"),
        **chosen,
    )
    result = replace(result, model=executor or result.model)
    if as_json:
        print_json({**asdict(result), "compile": compile, "quantize": quantize})
    else:
        _show_timings(result, quantize)


def _diffusion_checkpoint(name: str) -> str:
    from agents.models.catalog import Catalog

    target = Catalog().preset(name).target
    if target.kind != "diffusion":
        raise InputError(f"bench times diffusion models, and {name!r} is not one. Name one such as mini or llada.")
    return target.model


def _block_workload(name: str) -> dict[str, Any]:
    """A block family is timed with its own sampler and block length, and its sampler's own steps."""
    from agents.models.catalog import Catalog
    from executor import inspect

    preset = Catalog().preset(name)
    if not (own := inspect(_diffusion_checkpoint(name)).architecture.own_decoding):
        return {}
    return {"steps": None, **{key: preset.defaults.decoding.get(key, value) for key, value in own.items()}}


def _show_timings(result: SpeedReport, quantize: str | None) -> None:
    work, place = result.workload, result.placement
    where = place.card
    if place.kind == "cpu":
        where += ", 1 thread" if result.threads == 1 else f", {result.threads} threads"
    longest = work.longest if work.prompts > 1 else work.shortest
    schedule = []
    if work.steps:
        schedule.append(f"{work.steps} steps")
    if work.sampler:
        schedule.append(f"sampler {work.sampler}")
    steps = ", ".join(schedule)
    out = console()
    precision = f"{place.dtype} with {quantize} weights" if quantize else place.dtype
    out.print(plain(f"{result.model}; {precision} on {where}", "bold"))
    out.print(
        f"{work.prompts} prompts of {work.shortest} to {longest} tokens, length {work.gen_length}, {steps}, "
        f"blocks of {work.block_length}, batch size {result.batch_size}, early stop off"
    )
    rows = table("Path", ">Problems/s", ">Ratio", ">Time", ">CPU time", ">Of peak", ">Memory", ">Tokens")
    for timing in result.timings:
        rows.add_row(
            timing.path,
            f"{timing.problems_per_second:.3g}",
            f"{timing.speedup:.2f}x",
            f"{timing.seconds:,.1f} s",
            f"{timing.cpu_seconds:,.1f} s",
            f"{timing.share_of_peak:.0%}",
            f"{timing.peak_bytes / 1e9:.2f} GB",
            "same" if timing.token_agreement == 1 else percent(timing.token_agreement),
        )
    out.print(rows)
    out.print(
        f"Ratio and Tokens compare with the plain loop. Paths after the exact one are approximate, and half precision "
        f"rounds differently from path to path. The measured matmul peak is {result.peak_flops / 1e9:,.0f} GFLOP/s.",
        style="dim",
    )
    if place.kind == "cpu" and any(timing.cpu_seconds < 0.9 * timing.seconds for timing in result.timings):
        notice("Other work was using the processor, so the ratios are unreliable: compare the CPU times.", "yellow")


def _bench_accuracy(
    context: typer.Context,
    flags: dict[str, Any],
    chosen: dict[str, Any],
    margin: float | None,
    allow_trained_problems: bool,
    machine: Machine,
    db: Path | None,
    as_json: bool,
) -> None:
    with resumable(context), prints_to_stderr():
        from agents.checks import tradeoffs
        from agents.experiments.evaluation import Evaluation, RunOptions
        from agents.experiments.spec import data_of, flag_grid
        from agents.models.catalog import Catalog
        from stats.method import Method
        from store.database import Database

        method = Method(margin=None if margin is None else margin / 100)
        flag_grid(chosen)  # refuses a value that is out of range
        data = data_of({key: flags.pop(key) for key in ("data", "limit")}, "")
        flags["planner"] = flags["planner"] or ("mini-ar" if flags["executor"] == "mini" else "none")
        flags["benchmark"] = flags["benchmark"] or (None if data.data else "mini-math")
        with Database.open(db, missing_ok=True) as database:
            resolved = tradeoffs.prepare_paths(flag_grid(flags), chosen, data, Catalog(machine), database)
            evaluation = Evaluation(resolved, RunOptions(allow_trained_problems=allow_trained_problems))
            tradeoffs.require_same_problems(evaluation, database)
        summaries = run_with_progress(evaluation)
    finish(evaluation)
    rows = tradeoffs.tradeoffs(evaluation, summaries, method)
    advice = method.margin and tradeoffs.advice(rows, method.margin)
    if as_json:
        best = tradeoffs.fastest_equivalent(rows)
        print_json([{**row.to_json(), "fastest_equivalent": row is best} for row in rows])
    else:
        _show_tradeoffs(rows)
    if advice:
        (notice if as_json else console().print)(advice)
    if len(rows[0].arms) == 1:
        notice("With no planner, this says nothing of the lift. Give --planner to measure both arms.")
    if not all(row.timed_now for row in rows):
        notice(
            "Some times were stored by an earlier command. To time every path in one run, give a new --db.", "yellow"
        )


def _show_tradeoffs(rows: list[Tradeoff]) -> None:
    from stats.wording import count

    exact = [arm.summary for arm in rows[0].arms]
    run, measures = exact[0].run, ["Planned", "Bare", "Lift"] if len(exact) == 2 else ["Bare"]
    models = f"executor {run.model_id('executor')}, planner {run.model_id('planner') or 'none'}"
    title = f"{run.benchmark}, {count(exact[0].n, 'problem')}; {models}"
    listed = table("Path", ">Speed", ">FLOPs", "", ">Change (95% CI)", title=title)
    for row in rows:
        cells = [_change(arm.comparison.lift) if arm.comparison else percent(arm.summary.accuracy) for arm in row.arms]
        if row.shift:
            cells.append(_change(row.shift))
        elif len(exact) == 2:
            cells.append(f"{100 * ((exact[0].accuracy or 0) - (exact[1].accuracy or 0)):+.1f}")
        path = f"{row.path}\n({row.standing})" if row.standing else row.path
        listed.add_row(path, f"{row.speedup:.2f}x", f"1/{row.flops_ratio:.1f}", "\n".join(measures), "\n".join(cells))
    note = "Default grader. Changes are in points, paired with the exact path; the intervals are unadjusted."
    if any(row.standing for row in rows):
        note += " A path's standing comes from two one-sided tests at 5%, so from 90% intervals."
    console().print(listed, plain(note, "dim"), sep="\n")


def _change(change: Lift | LiftShift) -> str:
    low, high = change.ci
    return f"{100 * change.difference:+.1f} ({100 * low:+.1f}, {100 * high:+.1f})"
