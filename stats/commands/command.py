"""The ``stats`` command: its options, and which of them go together."""

import functools
from typing import Annotated

import typer

from stats.method import MCNEMAR_VARIANTS, Method
from store import InputError
from store.commands.output import Db, Json

Two = tuple[str, str] | None
_GSM8K_DISAGREEMENT = 23.3  # percent of problems that plans fix or break in the paper's Table 7
_WITH_A_MARGIN = ("--compare", "--table", "--sweep", "--problems")
_WITHOUT_PARTIAL_CREDIT = ("--table", "--problems", "--errors", "--calibration", "--samples")


def stats(
    context: typer.Context,
    compare: Annotated[
        Two,
        typer.Option(metavar="A B", help="A against the baseline B: run ids, names, planners or key=value filters."),
    ] = None,
    table: Annotated[
        str | None, typer.Option(metavar="a,b,c,d", help="The same from counts: both right, fixed, broken, both wrong.")
    ] = None,
    sweep: Annotated[
        Two, typer.Option(metavar="A B", help="Every condition of A against its baseline in B, with Holm's adjustment.")
    ] = None,
    lifts: Annotated[
        tuple[str, str, str, str] | None,
        typer.Option(metavar="A B C D", help="The lift of A over B against that of C over D."),
    ] = None,
    content: Annotated[
        Two, typer.Option(metavar="A B", help="Split the lift of A over B into tokens, vocabulary and semantics.")
    ] = None,
    leakage: Annotated[
        str | None, typer.Option(metavar="R", help="Accuracy and lift by whether R's plans state the answer.")
    ] = None,
    errors: Annotated[str | None, typer.Option(metavar="R", help="R's failures by error class.")] = None,
    against: Annotated[
        str | None, typer.Option(metavar="B", help="With --errors: how failures moved from the baseline B.")
    ] = None,
    calibration: Annotated[
        str | None, typer.Option(metavar="R", help="Whether R's confidence tells its right answers from its wrong.")
    ] = None,
    routing: Annotated[
        Two, typer.Option(metavar="A B", help="Accuracy and cost if only B's least confident problems got A's plans.")
    ] = None,
    samples: Annotated[str | None, typer.Option(metavar="R", help="pass@k and majority@k over R's seeds.")] = None,
    agree_with: Annotated[
        str | None, typer.Option(metavar="R2", help="With --calibration: agreement with R2, in place of confidence.")
    ] = None,
    share: Annotated[
        float | None, typer.Option(metavar="S", help="With --routing: the share to plan, from 0 to 1. Default: 0.5.")
    ] = None,
    accept: Annotated[
        float | None, typer.Option(metavar="T", help="With --routing: replay a cascade that has this threshold.")
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="FIELD", help="With --compare: the lift by a problem field, difficulty or length."),
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="B", help="With --leakage: the baseline. Default: the run with no plan.")
    ] = None,
    power: Annotated[
        bool, typer.Option("--power", help="The smallest detectable lift: for --compare, --table or --problems.")
    ] = False,
    problems: Annotated[int | None, typer.Option(metavar="N", help="With --power: plan a run of N problems.")] = None,
    disagreement: Annotated[
        float | None,
        typer.Option(
            metavar="PERCENT", help=f"With --problems: the share that plans change. Default: {_GSM8K_DISAGREEMENT}."
        ),
    ] = None,
    target_lift: Annotated[
        float | None, typer.Option(metavar="POINTS", help="With --power: the problems that this lift needs.")
    ] = None,
    margin: Annotated[
        float | None, typer.Option(metavar="POINTS", help="Test equivalence within this margin, fixed beforehand.")
    ] = None,
    mcnemar: Annotated[
        str, typer.Option(metavar="VARIANT", help=f"The test behind the verdict: {', '.join(MCNEMAR_VARIANTS)}.")
    ] = "exact",
    confidence: Annotated[
        float, typer.Option(metavar="LEVEL", help="Of intervals; tests use alpha = 1 - LEVEL.")
    ] = 0.95,
    grader: Annotated[str, typer.Option(metavar="NAME", help="Whose verdicts to read: default or d1.")] = "default",
    partial: Annotated[bool, typer.Option("--partial", help="Score partial credit (Sudoku's cells).")] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Paired statistics: did the plan help?"""
    analyses = {
        "--compare": compare,
        "--table": table,
        "--sweep": sweep,
        "--lifts": lifts,
        "--content": content,
        "--leakage": leakage,
        "--errors": errors,
        "--calibration": calibration,
        "--routing": routing,
        "--samples": samples,
        "--problems": problems,
    }
    asked = [flag for flag, value in analyses.items() if value is not None]
    if len(asked) != 1:
        given = f"{' and '.join(asked)} do not go together" if asked else "Nothing to analyse"
        raise InputError(f"{given}. Give one of {', '.join(analyses)}, as in: stats --compare sonnet none")
    power = power or problems is not None
    modifiers = (  # the flag, whether it was given, whether it applies, and what it goes with
        ("--by", by is not None, compare, "--compare"),
        ("--baseline", baseline is not None, leakage is not None, "--leakage"),
        ("--against", against is not None, errors is not None, "--errors"),
        ("--agree-with", agree_with is not None, calibration is not None, "--calibration"),
        ("--share", share is not None, routing, "--routing"),
        ("--accept", accept is not None, routing, "--routing"),
        ("--power", power, by is None and asked[0] in ("--compare", "--table", "--problems"), "a plain --compare"),
        ("--disagreement", disagreement is not None, problems is not None, "--problems"),
        ("--target-lift", target_lift is not None, power, "--power"),
        ("--margin", margin is not None, asked[0] in _WITH_A_MARGIN, ", ".join(_WITH_A_MARGIN)),
        ("--grader", grader != "default", asked[0] not in ("--table", "--problems"), "an analysis of stored runs"),
        ("--partial", partial, asked[0] not in _WITHOUT_PARTIAL_CREDIT, "a comparison of stored runs"),
    )
    for flag, used, allowed, needs in modifiers:
        if used and not allowed:
            raise InputError(f"{flag} does nothing here: it goes with {needs}.")
    method = Method(confidence, mcnemar, _fraction(margin))

    from stats.commands import printing  # these load scipy and the database layer, which --help does not need
    from stats.runs import failures, signals, studies
    from stats.runs.joining import reading

    power_request = printing.PowerRequest(_fraction(target_lift)) if power else None
    if problems is not None:
        changed = (_GSM8K_DISAGREEMENT if disagreement is None else disagreement) / 100
        printing.show_power(problems, changed, _fraction(target_lift), method, as_json)
        return
    if table is not None:
        printing.show_table(table, method, power_request, as_json)
        return

    show = functools.partial(printing.show_studies, method=method, as_json=as_json)
    equal = context.obj  # the graders' test of equal answers, which cli.py supplies
    with reading(db, grader, partial=partial, wanted=compare or sweep or content or ()) as reader:
        if compare and by is not None:
            show(studies.study_breakdown(reader, *compare, by, method))
        elif compare:
            printing.show_comparisons(reader, *compare, method, power_request, as_json)
        elif sweep:
            printing.show_sweep(reader, *sweep, method, as_json)
        elif lifts:
            show(studies.study_lifts(reader, *lifts, method))
        elif content:
            show(studies.study_content(reader, *content, method))
        elif leakage is not None:
            show(studies.study_leakage(reader, leakage, baseline, method))
        elif errors is not None and against is not None:
            show(failures.study_shift(reader, errors, against, method))
        elif errors is not None:
            show(failures.study_errors(reader, errors, method))
        elif calibration is not None and agree_with is not None:
            show(signals.study_agreement(reader, calibration, agree_with, equal, method))
        elif calibration is not None:
            show(signals.study_calibration(reader, calibration, method))
        elif routing:
            show(signals.study_routing(reader, *routing, method, share, accept))
        elif samples is not None:
            printing.show_samples(signals.study_samples(reader, samples, equal, method), method, as_json)


def _fraction(points: float | None) -> float | None:
    return None if points is None else points / 100
