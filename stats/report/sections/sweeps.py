"""The tables that set conditions against a baseline: the paper's 2, 3, 4, 6, 9, 10, 11 and 12, with their figures."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from stats import wording
from stats.method import holm
from stats.report import charts
from stats.report.blocks import Section
from stats.report.evidence import Evidence, comparison_cell
from stats.report.paper import paper, paper_model, paper_result
from stats.report.rows import (
    P_COLUMN,
    SELECTED,
    VERDICT_COLUMN,
    ExtraColumn,
    lowest_seed_notes,
    matrix_cell,
    remarks,
    significance_flag,
    sizes,
    sources_note,
    tables_of,
)
from stats.report.variations import COMPUTE, ArmFamily, arm_name, grouped, place
from stats.runs.pairing import Arm, ChosenArms
from stats.runs.studies import content_of, lifts_of
from stats.tables import Cell, RowGroup, Table, content_rows, counted, lift_cell, number
from store import InputError
from store.commands.output import dollars

_FORMATS = ("strategy", "outline", "constraints", "hybrid")  # in the paper's order
_SPLIT = {"shuffled", "random-tokens"}  # the corruptions that split a lift into its parts


def main_result(evidence: Evidence) -> Section:
    """The main result: for each benchmark and executor, the plan nearest the defaults against no plan."""
    main_pairs = evidence.variations.main_pairs()
    if not any(family.arms for family in main_pairs):
        pairs = [family for family in evidence.variations.by_baseline(evidence.variations.arms) if family.baseline]
        drawn = {arm.ids for family in pairs for arm in family.members}
        every = pairs + [family for family in main_pairs if family.members[0].ids not in drawn]
        figures = charts.bars(evidence, "accuracy", "Accuracy of each run", every)
        return Section("main", "Accuracy", [*figures, *tables_of(evidence, "main", "Baselines", main_pairs)])
    intro = "For each benchmark and executor, the plan nearest the defaults. Its result had no say in the choice."
    return Section("main", "Does a plan help?", tables_of(evidence, "main", "A plan against none", main_pairs), intro)


def formats(evidence: Evidence) -> Section | None:
    """Accuracy by plan format (the paper's Table 2 and Figure 2)."""
    if not (families := evidence.variations.sweeps_of("format")):
        return None
    rows, *rest = tables_of(evidence, "table-formats", "Accuracy by plan format", families, ("format",), select=True)
    held = dict.fromkeys(arm.settings["format"] for family in families for arm in family.arms)
    names = sorted(held, key=lambda name: _FORMATS.index(name) if name in _FORMATS else len(_FORMATS))
    table = replace(rows, matrix=_format_matrix(evidence, rows, families, names))
    return Section("formats", "Plan format", [*charts.heatmap(evidence, families, names), table, *rest])


def _format_matrix(evidence: Evidence, of: Table, families: Sequence[ArmFamily], names: Sequence[str]) -> Table:
    """Benchmarks by formats, under a heading for each executor, length and planner."""

    def row(family: ArmFamily) -> list[Cell]:
        arms = {arm.settings["format"]: arm for arm in family.arms}
        compared = [test.comparison for arm in family.arms if (test := evidence.test(arm))]
        if any(each.withheld for each in compared):  # that one could be the best
            best = Cell("withheld")
        else:
            best = comparison_cell(max(compared, key=lambda each: each.lift.difference, default=None))
            if len(compared) > 1:
                best = replace(best, flags=(SELECTED,))
        return [
            Cell(family.members[0].run.benchmark),
            sizes(evidence, family.members),
            matrix_cell(evidence, family.baseline, baseline=True),
            *(matrix_cell(evidence, arms.get(name)) for name in names),
            best,
        ]

    groups = [
        RowGroup(" · ".join(same[0].fixed_settings("format")), list(map(row, same)))
        for same in grouped(families, lambda family: tuple(family.fixed_settings("format")))
    ]
    labels = {base.user_label.text if base.user_label else "No plan" for f in families if (base := f.baseline)}
    bare = labels.pop() if len(labels) == 1 else "No plan"
    columns = ("Benchmark", ">n", f">{bare}", *(f">{name.capitalize()}" for name in names), ">Best lift")
    notes = [
        "Each format is tested against no plan.",
        sources_note(evidence.score(arm).side for family in families for arm in family.members),
    ]
    return Table(of.id, of.title, columns, groups, notes=notes)


def executors(evidence: Evidence) -> Section | None:
    """The same plans for several executors (Table 3 and Figure 1), with a test of whether their lifts differ."""
    if not (alike := evidence.variations.same_plans()):
        return None
    chosen = {arm.ids for arms in alike for arm in arms}
    families = evidence.variations.by_baseline(arm for arm in evidence.variations.arms if arm.ids in chosen)
    figures = charts.bars(evidence, "figure-executors", "The same plans for each executor", families)
    tables = tables_of(evidence, "table-executors", "The same plans for each executor", families)
    return Section("executors", "Diffusion against other executors", [*figures, *tables, *_contrasts(evidence, alike)])


def _contrasts(evidence: Evidence, alike: Sequence[Sequence[Arm]]) -> list[Table]:
    def choice(arm: Arm) -> ChosenArms:
        baseline = evidence.variations.baseline(arm)
        assert baseline is not None
        return ChosenArms((arm, baseline))

    studies, warnings = [], []
    for first, *others in alike:
        for other in others:
            try:
                study = lifts_of(evidence.reader, choice(first), choice(other), evidence.method)
            except InputError as error:
                warnings.append((first, str(error)))
                continue
            if study.incomplete:
                warnings.append((first, f"Not set against {other.run.executor}. {study.withheld}"))
                continue
            studies.append((first, other, study))
            warnings += [(first, warning) for warning in study.warnings]
    rows = []
    for (first, other, study), p in zip(studies, holm([study.result.p for _, _, study in studies]), strict=True):
        result, stopped = study.result, any(side.stopped_early for side in study.sides.values())
        verdict = result.verdict if p <= evidence.method.alpha and not study.withheld else "inconclusive"
        ratio = number(result.ratio, wording.ratio, result.ratio_ci)
        cells = [
            Cell(
                f"{first.run.executor} against {other.run.executor}",
                arm_name(first),
                flags=evidence.flags(first, other),
            ),
            counted(result.first.n),
            lift_cell(result.first),
            lift_cell(result.second),
            replace(number(result.difference, wording.points, result.ci), flags=significance_flag(verdict)),
            ratio if result.ratio_ci else replace(ratio, text=wording.ratio(result.ratio), note="unbounded"),
            number(result.error_reduction_difference, wording.points, result.error_reduction_difference_ci),
            number(p, wording.p_number),
            Cell(verdict, "stopped early" if stopped else "", tone=verdict),
        ]
        rows.append((first.run.benchmark, cells))
    if not rows:
        return []
    columns = ("Executors", ">n", ">First lift", ">Second lift", ">Gap", ">Ratio", ">Error reduction gap", P_COLUMN)
    note = (
        "That one lift is significant and the other is not shows nothing, so their gap gets score and sign-flip tests, "
        f"with Holm's adjustment over this table's {wording.count(len(rows), 'row')}. The ratio's interval is "
        "Fieller's. The gap in relative error reduction allows for unequal baselines."
    )
    groups = [RowGroup(each[0][0], [cells for _, cells in each]) for each in grouped(rows, lambda row: row[0])]
    title = "The gap between two executors' lifts"
    return [
        Table(
            "table-executors-gaps", title, (*columns, VERDICT_COLUMN), groups, warnings=remarks(warnings), notes=[note]
        )
    ]


def _by_budget(evidence: Evidence) -> list[ArmFamily]:
    return [
        replace(family, arms=tuple(sorted(family.arms, key=lambda arm: arm.settings["budget"])))
        for family in evidence.variations.sweeps_of("budget")
    ]


def two_budgets(family: ArmFamily) -> ArmFamily:
    """The arms at the default budget and at one and a half times that, which are the ones that Table 12 tries."""
    arms = [arm for arm in family.arms if arm.settings["budget"] / arm.condition.default("budget") in (1, 1.5)]
    return replace(family, arms=tuple(arms))


def budgets(evidence: Evidence) -> Section | None:
    """Accuracy by plan budget (Table 4 and Figure 3)."""
    every = _by_budget(evidence)
    if not (families := [family for family in every if two_budgets(family) != family] or every):
        return None

    def cut(_: ArmFamily, arm: Arm) -> Cell:
        totals = evidence.totals(arm)
        length = "" if totals.plan_tokens is None else f"mean {totals.plan_tokens:.0f} tokens"
        return replace(number(totals.plan_truncated_rate, wording.percent), note=length)

    title, extra = "Accuracy by plan budget", [(">Plans cut short", cut)]
    notes = lowest_seed_notes(families, "The plans' lengths")
    tables = tables_of(evidence, "table-budgets", title, families, ("budget",), extra=extra, notes=notes, select=True)
    return Section("budgets", "Plan budget", [*charts.curves(evidence, families), *tables])


def better_budget(evidence: Evidence) -> Section | None:
    """The better of two budgets (Table 12). It prefers benchmarks that were run at just those two."""
    every = _by_budget(evidence)
    pairs = [pair for pair in map(two_budgets, every) if len(pair.arms) > 1]
    if not (families := [family for family in every if two_budgets(family) == family] or pairs):
        return None
    notes = [
        f"{family.title}: St Sauver (2026) quotes Berrayana et al. (2025) at {row['baseline']}% with no plan, "
        f"{row['best_text']}% in text space and {row['best_latent']}% in latent space."
        for family in families
        for row in paper()["quoted_from_berrayana_2025"]
        if (ours := paper_result(family.members[0], 12)) and ours["benchmark"] == row["benchmark"]
    ]
    title = "The better of two budgets"
    tables = tables_of(evidence, "table-two-budgets", title, families, ("budget",), select=True, notes=notes)
    return Section("further", "The better of two budgets", tables)


def _by_accuracy(evidence: Evidence, family: ArmFamily) -> ArmFamily:
    return replace(family, arms=tuple(sorted(family.arms, key=lambda arm: evidence.score(arm).accuracy.value or 0)))


def planners(evidence: Evidence) -> Section | None:
    """Accuracy by planner (Table 6 and Figure 4)."""
    if not (families := [_by_accuracy(evidence, family) for family in evidence.variations.sweeps_of("planner")]):
        return None

    def cost(_: ArmFamily, arm: Arm) -> Cell:
        theirs = paper()["planner_cost_usd_per_plan"]["costs"].get(paper_model(arm, "planner"))
        ours = evidence.spent(arm).cost
        return Cell(
            dollars(ours), f"paper {dollars(theirs)}" if theirs and paper_result(arm) else "", ours, latex_note=""
        )

    extra = [(">Cost a problem", cost)]
    tables = tables_of(evidence, "table-planners", "Accuracy by planner", families, extra=extra, select=True)
    figures = charts.bars(evidence, "figure-planners", "Accuracy by planner", families)
    return Section("planners", "Planner", [*figures, *tables])


def _real(family: ArmFamily) -> Arm | None:
    return next((arm for arm in family.arms if not arm.settings["corruption"]), None)


def corruptions(evidence: Evidence) -> Section | None:
    """Corrupted plans (Table 9 and Figure 5), with the lift split into tokens, vocabulary and meaning."""
    if not (families := [_by_accuracy(evidence, family) for family in evidence.variations.sweeps_of("corruption")]):
        return None

    def against_real(family: ArmFamily, arm: Arm) -> Cell:
        cell = comparison_cell(evidence.scorer.compare(arm, _real(family)) if arm.settings.get("corruption") else None)
        if evidence.totals(arm).unchanged_plans:
            return replace(cell, flags=("The corruption left some plans as they were.",))
        return cell

    note = "A corruption that is level with no plan has lost the plan's whole gain: read it against the real plan too."
    extra: list[ExtraColumn] = [(">Against the real plan", against_real)]
    unchanged = remarks(
        (arm, f"{arm.settings['corruption']} left {totals.unchanged_plans:,} of {totals.plans:,} plans as they were.")
        for family in families
        for arm in family.arms
        if (totals := evidence.totals(arm)).unchanged_plans
    )
    notes = [note, *(lowest_seed_notes(families, "The counts of unchanged plans") if unchanged else [])]
    table, *rest = tables_of(evidence, "table-corruptions", "Corrupted plans", families, extra=extra, notes=notes)
    tables = [replace(table, warnings=[*table.warnings, *unchanged]), *rest]
    figures = charts.bars(evidence, "figure-corruptions", "Corrupted plans", families)
    return Section("corruptions", "What in a plan helps", [*figures, *tables, *_content(evidence, families)])


def _content(evidence: Evidence, families: Sequence[ArmFamily]) -> list[Table]:
    groups, findings, warnings = [], [], []
    for family in families:
        real, held = _real(family), {arm.settings["corruption"] for arm in family.arms}
        if not (real and family.baseline and held >= _SPLIT):
            continue
        try:
            study = content_of(evidence.reader, ChosenArms((real, family.baseline)), evidence.method)
        except InputError as error:
            warnings.append((real, str(error)))
            continue
        flags = evidence.flags(*(arm for arm in family.arms if arm.settings["corruption"] in (None, *_SPLIT)))
        if not study.incomplete:
            groups.append(RowGroup(f"{family.title} · {family.name(real)}", content_rows(study.result), flags))
        findings.append(f"{place(real)}: {study.withheld or study.result.sentence}")
        warnings += [(real, warning) for warning in study.warnings]
    columns = ("Part", ">n", ">Lift", ">Share of the whole")
    notes = ["The four runs are resampled together. Shares are not clipped, so one can lie outside 0 to 100%."]
    title = "The lift, split by what carries it"
    return (
        [Table("table-corruptions-shares", title, columns, groups, findings, remarks(warnings), notes)]
        if groups
        else []
    )


def compute(evidence: Evidence) -> Section | None:
    """A plan against a longer canvas or more steps (Table 10)."""
    if not (every := evidence.variations.compute()):
        return None
    families = [family for family in every if any(map(partial(_spends_more, family), family.arms))] or every

    def flops(family: ArmFamily, arm: Arm) -> Cell:
        ours, base = (evidence.spent(each).executor_flops for each in (arm, family.members[0]))
        theirs = (paper_result(arm, 10) or {}).get("relative_flops_printed")
        if not ours or not base:
            return Cell("unknown")
        beside = f"paper {theirs}×" if theirs and arm is not family.baseline else ""
        return Cell(f"{ours / base:.2f}×", beside, ours / base, latex_note="")

    note = (
        "FLOPs are the executor's, counted from the tokens that it processed: a plan lengthens every pass, and a text "
        "that ends early saves passes. The planner's are not included."
    )
    measured = any(evidence.spent(arm).executor_flops for family in families for arm in family.members)
    extra, notes = ([(">Relative FLOPs", flops)], [note]) if measured else ([], ["These runs record no FLOPs."])
    tables = tables_of(evidence, "table-compute", "Length and steps", families, COMPUTE, extra=extra, notes=notes)
    with_plans = any(arm.condition.planned for family in families for arm in family.arms)
    return Section("compute", "A plan against more compute" if with_plans else "Length and steps", tables)


def _spends_more(family: ArmFamily, arm: Arm) -> bool:
    return any(arm.settings.get(key, 0) > family.members[0].settings.get(key, 0) for key in COMPUTE)


def seeds(evidence: Evidence) -> Section | None:
    """The spread between seeds (Table 11 and Figure 8)."""
    if not (families := evidence.variations.seeded()):
        return None

    def spread(_: ArmFamily, arm: Arm) -> Cell:
        if not (found := evidence.score(arm).side.seeds):
            return Cell("", "1 seed")
        if evidence.score(arm).withheld and not found.identical:
            return Cell("withheld")
        count = wording.count(len(found.accuracies), "seed")
        return Cell(f"{100 * found.sd:.2f}", f"{count}, identical" if found.identical else count, found.sd)

    notes = ["Each problem is averaged over its seeds; the intervals hold for these seeds and leave their SD out."]
    spreads = [evidence.score(arm).side.seeds for family in families for arm in family.members]
    if any(each and each.identical for each in spreads):
        notes.append("Identical seeds gave the very same text, so their SD is zero by construction, not a finding.")
    extra = [(">Seed SD", spread)]
    tables = tables_of(evidence, "table-seeds", "Several seeds", families, extra=extra, notes=notes)
    figures = charts.bars(evidence, "figure-seeds", "Several seeds", families, seeds=True)
    return Section("seeds", "Seeds", [*figures, *tables])
