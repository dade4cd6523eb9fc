"""The table for each kind of result, laid out to fit a terminal of 80 columns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from stats.analyses.breakdown import Breakdown
from stats.analyses.calibration import Agreement, Calibration
from stats.analyses.content import ContentShares, Leakage
from stats.analyses.contrast import LiftContrast
from stats.analyses.routing import RoutingCurve
from stats.analyses.sampling import Sampled
from stats.analyses.taxonomy import ErrorShift, Taxonomy
from stats.lift import Lift
from stats.runs.comparison import Comparison
from stats.runs.joining import Side
from stats.tables import Cell, Table, content_rows, leak_rows
from stats.wording import Interval, level, p_number, percent, points, ratio, span
from store.commands.output import dollars

Result = (
    Agreement
    | Breakdown
    | Calibration
    | ContentShares
    | ErrorShift
    | Leakage
    | LiftContrast
    | RoutingCurve
    | Sampled
    | Taxonomy
)


def result_tables(result: Result, confidence: float) -> list[Table]:
    """Return the tables that show the result of any study."""
    match result:
        case Agreement():
            return [agreement_table(result)]
        case Calibration():
            return [calibration_table(result)]
        case RoutingCurve():
            return [routing_table(result)]
        case Sampled():
            return [samples_table(result)]
        case Breakdown():
            return [breakdown_table(result, confidence)]
        case ContentShares():
            return [content_table(result)]
        case Leakage():
            return [leakage_table(result, confidence)]
        case LiftContrast():
            return [contrast_table(result)]
        case ErrorShift():
            return shift_tables(result)
        case Taxonomy():
            return [taxonomy_table(result, confidence)]


def lift_table(lift: Lift, *, fixed_n: bool = True) -> Table:
    """All the figures of one lift. Without `fixed_n` (after an early stop) the test is marked as not valid."""
    flips, kind = lift.flips, "Wilson" if lift.flips else "score interval"

    def out_of(total: float, n: float) -> str:
        return f"{total:,.0f} of {n:,.0f}" if flips else "mean score"

    rows = [
        (f"{name} accuracy", percent(share.value), span(share.ci, percent), f"{out_of(share.total, share.n)}; {kind}")
        for name, share in (("Treatment", lift.treatment), ("Baseline", lift.baseline))
    ]
    rows.append(("Lift, points", points(lift.difference), span(lift.ci, points), "Tango" if flips else kind))
    if flips:
        counts = flips.table
        rows.append(("", "", span(lift.bootstrap_ci, points), "paired bootstrap"))
        flipped = f"{counts.fixed:,} fixed, {counts.broken:,} broken"
        rows.append(("Fix:break", ratio(counts.fix_break_ratio), span(flips.fix_break_ci, ratio), flipped))
        rows += [
            (name, percent(share.value), span(share.ci, percent), f"{out_of(share.total, share.n)} {of}")
            for name, share, of in (("Rescue", flips.rescue, "wrong"), ("Retention", flips.retention, "right"))
        ]
    reduction = (span(lift.error_reduction_ci, percent), "paired bootstrap") if lift.error_reduction_ci else ("", "")
    rows.append(("Error reduction", percent(lift.error_reduction), *reduction))
    if shown := lift.equivalence:
        inside = "yes" if shown.equivalent else "not shown"
        rows.append(
            (f"Within ±{100 * shown.margin:g}", inside, span(shown.ci, points), f"{level(shown.confidence)} CI")
        )
    test = lift.test if flips else f"{lift.test}, {lift.changed:,} changed"
    rows.append(("p", p_number(lift.p), "", test if fixed_n else "not valid after a stop"))
    return Table.of(("", ">Estimate", f">{level(lift.method.confidence)} CI", ""), rows)


def bounds_table(sides: Mapping[str, Side], lift: Interval | None = None) -> Table:
    """Each side's bounds. It replaces a result's table when too many scores are missing."""
    rows = []
    for role, side in sides.items():
        tally = side.tally
        estimate = "withheld" if tally.withheld else percent(tally.accuracy)
        bounds = span(tally.bounds, percent) if tally.missing else ""
        counts = f"{tally.scored:,.6g} scored, {tally.missing:,.6g} missing"
        rows.append((f"{role.capitalize()} accuracy", estimate, bounds, counts))
    if lift:
        rows.append(("Lift, points", "withheld", span(lift, points), ""))
    return Table.of(("", ">Estimate", ">Bounds", ""), rows)


def comparison_cells(comparison: Comparison) -> tuple[str, str]:
    """A comparison's lift and its interval, for a row among others."""
    return ("withheld", "") if comparison.withheld else lift_cells(comparison.lift)


def lift_cells(lift: Lift | None) -> tuple[str, str]:
    """A lift and its interval, for a row among others."""
    return (points(lift.difference), span(lift.ci, points)) if lift else ("", "")


def contrast_table(result: LiftContrast) -> Table:
    """``--lifts``: two lifts, their gap and their ratio."""
    rows = [
        (name, percent(lift.treatment.value), percent(lift.baseline.value), *lift_cells(lift), p_number(lift.p))
        for name, lift in (("A over B", result.first), ("C over D", result.second))
    ]
    rows.append(("Gap, points", "", "", points(result.difference), span(result.ci, points), p_number(result.p)))
    bounds = span(result.ratio_ci, ratio) if result.ratio_ci else "unbounded"
    rows.append(("Ratio (Fieller)", "", "", ratio(result.ratio), bounds, ""))
    rows += [
        (f"Error reduction, {name}", "", "", percent(lift.error_reduction), span(lift.error_reduction_ci, percent), "")
        for name, lift in (("A", result.first), ("C", result.second))
    ]
    gap, interval = result.error_reduction_difference, result.error_reduction_difference_ci
    rows.append(("Its gap, points", "", "", points(gap), span(interval, points), ""))
    ci = f">{level(result.first.method.confidence)} CI"
    return Table.of((f"{result.first.n:,} problems", ">Treated", ">Baseline", ">Estimate", ci, ">p"), rows)


def content_table(result: ContentShares) -> Table:
    """``--content``: the lift of each step from no plan to the real plan."""
    total, ci = result.total, f">{level(result.total.method.confidence)} CI"
    rows = [
        (name.text.capitalize(), _rise(part.lift), lift.text, lift.note, share.text, share.note)
        for part, (name, _, lift, share) in zip(result.parts, content_rows(result), strict=True)
    ]
    rows.append(("Whole", _rise(total), *lift_cells(total), "", ""))
    return Table.of((f"n = {total.n:,}", ">Accuracy", ">Lift", ci, ">Share", ci), rows)


def _rise(lift: Lift) -> str:
    return f"{percent(lift.baseline.value)} → {percent(lift.treatment.value)}"


def leakage_table(result: Leakage, confidence: float) -> Table:
    """``--leakage``: accuracy and lift by what the plan gives away."""
    ci, total = f">{level(confidence)} CI", result.total
    rows = []
    for name, n, accuracy, baseline, lift, part in leak_rows(result):
        row = [name.text.capitalize(), n.text, accuracy.text]
        row += [baseline.text, lift.text, lift.note, part.text] if total else [accuracy.note]
        rows.append(row)
    if total is None:
        return Table.of(("Plan", ">n", ">Accuracy", ci), rows)
    accuracies = percent(total.treatment.value), percent(total.baseline.value)
    rows.append(["All", f"{result.n:,}", *accuracies, *lift_cells(total), points(total.difference)])
    note = f"True leaks by the paper's unpaired formula: {points(result.paper_contribution)} points"
    return Table.of(("Plan", ">n", ">Accuracy", ">Baseline", ">Lift", ci, ">Of the lift"), rows, [note])


def taxonomy_table(result: Taxonomy, confidence: float) -> Table:
    """``--errors``: each class, and under it the reasons."""
    rows: list[Sequence[object]] = []
    for each in result.classes:
        shares = (percent(each.share.value), span(each.share.ci, percent)) if result.failures else ("", "")
        sources = "\n".join(f"{source} {number:,}" for source, number in sorted(each.sources.items()))
        rows.append((each.name, f"{each.count:,}", *shares, sources))
        for why in each.reasons:
            name = ": ".join(filter(None, (why.reason, why.detail)))
            texts = (f"  {name}", f"{why.count:,}", percent(why.count / result.failures), "", "")
            rows.append([Cell(text, tone="quiet") for text in texts])
    columns = ("Class and reason", ">Failures", ">Share", f">{level(confidence)} CI", "Labels")
    return replace(Table.of(columns, rows), first_width=20)


def shift_tables(result: ErrorShift) -> list[Table]:
    """``--errors`` with ``--against``: each class in both runs, then the problems that changed class."""
    after, before = ({each.name: each.count for each in side.classes} for side in (result, result.against))
    names = sorted(after | before, key=lambda name: name == result.classes[-1].name)
    counts = [(name, before.get(name, 0), after.get(name, 0)) for name in names]
    classes = [(name, f"{old:,}", f"{new:,}", f"{new - old:+,}" if new != old else "") for name, old, new in counts]
    moves = [
        (each.baseline, each.treatment, f"{each.count:,}") for each in result.moves if each.baseline != each.treatment
    ]
    tables = [Table.of(("Class", ">Baseline", ">Treatment", ">Change"), classes)]
    if moves:
        unit = "Problems" if result.against.solutions == result.n else "Solutions"
        tables.append(Table.of(("In the baseline", "In the treatment", f">{unit}"), moves))
    return tables


def breakdown_table(result: Breakdown, confidence: float) -> Table:
    """``--by``: the lift in each group of problems."""
    rows = [
        (
            group.name,
            f"{group.lift.n:,}",
            percent(group.lift.treatment.value),
            percent(group.lift.baseline.value),
            *lift_cells(group.lift),
            p_number(group.p_holm),
        )
        for group in result.groups
    ]
    field = f" {result.field}" if result.field.startswith(">") else result.field  # the user's ">" is only text
    return Table.of((field, ">n", ">Treated", ">Baseline", ">Lift", f">{level(confidence)} CI", ">Holm p"), rows)


def calibration_table(result: Calibration) -> Table:
    """``--calibration``: accuracy in each band of confidence."""
    rows = []
    for band in result.bands:
        share, limits = band.accuracy, f"{band.lowest:.4f} to {band.highest:.4f}"
        rows.append((limits, f"{share.n:,}", percent(share.value), span(share.ci, percent)))
    return Table.of(("Confidence", ">n", ">Accuracy", f">{level(result.confidence)} CI"), rows)


def agreement_table(result: Agreement) -> Table:
    """``--agree-with``: accuracy where two runs agree, and where they differ."""
    rows = [
        (name, f"{share.n:,}", f"{share.total:,}", percent(share.value), span(share.ci, percent))
        for name, share in (("Agree", result.agreed_accuracy), ("Differ", result.differed_accuracy))
    ]
    return Table.of(("Answers", ">n", ">Right", ">Accuracy", f">{level(result.confidence)} CI"), rows)


def routing_table(result: RoutingCurve) -> Table:
    """``--routing``: accuracy and cost at each share of problems planned."""
    rows = [
        (
            percent(point.share),
            percent(point.accuracy),
            span(point.accuracy_ci, percent),
            percent(point.random),
            percent(point.perfect),
            "" if point.lift_kept is None else percent(point.lift_kept),
            dollars(point.cost_usd),
        )
        for point in result.curve
    ]
    ci = f">{level(result.lift.method.confidence)} CI"
    return Table.of((">Planned", ">Accuracy", ci, ">Random", ">Perfect", ">Lift kept", ">Cost"), rows)


def samples_table(result: Sampled) -> Table:
    """``--samples``: pass@k and majority@k for each k."""
    rows = [
        (
            row.k,
            *(percent(row.pass_at_k), span(row.pass_at_k_ci, percent)),
            *(percent(row.majority_at_k), span(row.majority_at_k_ci, percent)),
        )
        for row in result.by_k
    ]
    ci = f">{level(result.vote.method.confidence)} CI"
    return Table.of((">k", ">pass@k", ci, ">majority@k", ci), rows)
