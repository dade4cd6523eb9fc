"""``attention``: how much the completion looks at the plan, step by step."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agents.commands.evaluating import finish, run_with_progress
from agents.commands.flags import ConditionFlags, DataFlags, MachineFlags, with_groups
from agents.commands.progress import Meter, prints_to_stderr, resumable
from stats import wording
from stats.method import Method
from stats.report.formats import FIGURE_FORMATS, destination
from store import InputError
from store.commands.output import Db, Json, notice, plain, print_json

if TYPE_CHECKING:
    from rich.console import RenderableType

    from agents.checks.attention import Probe
    from stats.analyses.attention import AttentionProfile, Mean

PAPER_PROBLEMS = 10


@with_groups
def attention(
    context: typer.Context,
    *,
    problems: DataFlags,
    settings: ConditionFlags,
    probe_steps: Annotated[
        str | None, typer.Option(metavar="LIST", help="Steps from 0, as in 0,8,63, or all. Default: 17, evenly spaced.")
    ] = None,
    probe_layers: Annotated[
        str | None, typer.Option(metavar="LIST", help="Layers from 0, or all. Default: 9, evenly spaced.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="PATH", help="Figures 6 and 7: one .png, .svg or .pdf file, or a folder."
        ),
    ] = None,
    to: Annotated[
        str | None, typer.Option(metavar="LIST", help="The formats for a folder: png (default), svg, pdf.")
    ] = None,
    confidence: Annotated[float, typer.Option(metavar="LEVEL", help="Of the intervals over problems.")] = 0.95,
    max_cost: Annotated[float | None, typer.Option(metavar="USD", help="Stop before plans could cost more.")] = None,
    allow_trained_problems: Annotated[
        bool, typer.Option("--allow-trained-problems", help="Probe problems that a trained folder has learnt.")
    ] = False,
    machine: MachineFlags,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Measure the completion's attention to the plan, by step and layer.

    It runs the conditions as eval does, on 10 problems unless --limit says otherwise, and reuses all that is stored.
    A comma list is an axis, as in --corrupt none,random-tokens.
    """
    method = Method(confidence)
    if problems.benchmark is None and problems.data is None:
        raise InputError("Name the problems: a --benchmark, such as gsm8k or mini-math, or your own with --data.")
    if to is not None and output is None:
        raise InputError("--to does nothing without --output. Give --output a folder.")
    target = output and destination(output, to, FIGURE_FORMATS, bare_is_folder=True)
    problems = replace(problems, limit=PAPER_PROBLEMS) if problems.limit is None else problems
    with resumable(context), prints_to_stderr():
        from agents.checks.attention import AttentionStudy
        from agents.experiments.evaluation import Evaluation, RunOptions, load_and_prepare
        from agents.models.catalog import Catalog
        from store.database import Database

        flags = settings.grid(problems.benchmark)
        with Database.open(db, missing_ok=True) as database:
            resolved = load_and_prepare(None, flags, problems.settings(), Catalog(machine.machine()), database)
            options = RunOptions(max_cost=max_cost, allow_trained_problems=allow_trained_problems)
            evaluation = Evaluation(resolved, options)
        study = AttentionStudy(evaluation, probe_steps, probe_layers)
        run_with_progress(evaluation)
        if pending := study.prepare():
            notice(f"Probing {wording.count(pending, 'trace')}.")
            with Meter(pending, 0) as meter:

                def show(probe: "Probe") -> None:
                    done = sum(each.probed for each in study.probes)
                    meter.update(done, done, "probed", probe.run.name)

                study.run(show)
    results = [(probe, profile) for probe in study.probes if (profile := probe.profile(method))]
    if target:
        from stats.report.files import write_figures
        from stats.report.sections.attention import attention_figures

        figures = attention_figures([(probe.run, profile) for probe, profile in results])
        written = write_figures(figures, target, evaluation.path) if figures else []
        notice(f"Wrote {', '.join(map(str, written))}." if written else "No figure: no run has attention to a plan.")
    _print(results, as_json)
    if changed := [trace_id for probe in study.probes for trace_id in probe.changed]:
        notice(
            f"{wording.count(len(changed), 'trace')} left out, the first being {changed[0]}: denoised again, the text "
            "was not the stored one. In bfloat16 it can depend on the batch; --deterministic prevents that.",
            "red",
        )
    finish(evaluation)
    if changed:
        raise typer.Exit(1)


def _print(results: "list[tuple[Probe, AttentionProfile]]", as_json: bool) -> None:
    from stats.commands.printing import show_sections
    from stats.records import plain_record

    if not as_json:
        show_sections(_section(probe, profile) for probe, profile in results)
        return
    print_json(
        [
            {
                "run_id": probe.run.id,
                "name": probe.run.name,
                "benchmark": probe.run.benchmark,
                "planner": probe.run.planner,
                "planner_model": probe.run.model_id("planner"),
                "corruption": probe.run.condition.get("corruption"),
                "executor": probe.run.executor,
                "executor_model": probe.run.model_id("executor"),
                "probed": probe.probed,
                "text_changed": probe.changed,
                **plain_record(profile),
            }
            for probe, profile in results
        ]
    )


def _section(probe: "Probe", profile: "AttentionProfile") -> "list[RenderableType]":
    from rich.console import Group

    from stats.analyses.attention import REGIONS
    from stats.commands.printing import closing
    from stats.tables import Table, terminal

    run, regions = probe.run, [region for region in REGIONS if region in profile.tokens]
    planner = "no plan" if run.planner == "none" else f"planner {run.model_id('planner') or run.planner}"
    lengths = ", ".join(f"{region} {tokens:.0f}" for region, tokens in profile.tokens.items())
    heading = Group(
        plain(f"Run {run.id}: {run.name}", "bold"),
        plain(f"{planner}, executor {run.model_id('executor')}"),
        plain(f"{wording.count(profile.n, 'problem')}; layers {', '.join(map(str, profile.layers))}"),
        plain(f"Mean tokens: {lengths}"),
    )
    headers = [">Step", *(text for region in regions for text in (f">{region.capitalize()}\n%", ">\n× uniform"))]
    rows = [
        [
            f"{step.step}*" if step.n < profile.n else str(step.step),
            *(
                text
                for region in regions
                for text in (_spread(step.share.get(region), 100, 1), _spread(step.excess.get(region), 1, 2))
            ),
        ]
        for step in profile.steps
    ]
    notes = [f"± gives the {wording.level(profile.confidence)} interval over problems. The rest goes to other tokens."]
    if any(step.n < profile.n for step in profile.steps):
        notes.append("* Only the problems that took this many steps.")
    return [heading, terminal(Table.of(headers, rows)), closing(profile.sentence, notes=notes)]


def _spread(mean: "Mean | None", scale: int, digits: int) -> str:
    if mean is None:
        return ""
    half = f" ±{scale * (mean.ci[1] - mean.value):.{digits}f}" if mean.ci else ""
    return f"{scale * mean.value:.{digits}f}{half}"
