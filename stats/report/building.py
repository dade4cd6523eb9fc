"""Build a whole report from the runs in a database. A new section is added to `_SECTIONS`."""

from collections.abc import Sequence

from stats import wording
from stats.report.blocks import Headline, Report, Section
from stats.report.evidence import Evidence, comparison_cell
from stats.report.formats import COSTS, Axis
from stats.report.numbering import numbered
from stats.report.paper import paper_result
from stats.report.rows import remarks, tables_of, verdict_cell
from stats.report.sections import adaptive, costs, one_condition, provenance, sweeps
from stats.report.sections.attention import attention_section
from stats.report.sections.axis import axis_section
from stats.report.sections.frontier import cost_axis_section
from stats.report.sections.primary import family_of, primary_section
from stats.report.variations import ArmFamily
from stats.runs.caveats import confound_warnings
from stats.runs.pairing import Arm
from stats.runs.sweep import AdjustedComparison, adjustment_note
from stats.tables import Cell, Table

_SECTIONS = (
    primary_section,
    sweeps.main_result,
    sweeps.formats,
    sweeps.executors,
    sweeps.budgets,
    sweeps.planners,
    sweeps.corruptions,
    sweeps.compute,
    sweeps.seeds,
    sweeps.better_budget,
    adaptive.routing_section,
    adaptive.graphs_section,
    one_condition.flips,
    one_condition.leaks,
    one_condition.failures,
    attention_section,
)
_PAPER_NUMBERS = " Tables and figures are numbered as in St Sauver (2026), arXiv:2603.13243."


def build_report(evidence: Evidence, db: str | None = None, axis: Axis | None = None, *, paper: bool = False) -> Report:
    """Build every section that the runs support, with that of `axis` first. Suggested commands get ``--db db``.

    With `paper`, tables and figures have their numbers in St Sauver (2026).
    """
    reader, method = evidence.reader, evidence.method
    sections = []
    if axis:
        sections.append(cost_axis_section(evidence, axis) if axis.x in COSTS else axis_section(evidence, axis))
    sections += [section for make in _SECTIONS if (section := make(evidence))]
    closing = (_others(evidence, sections), costs.costs(evidence), one_condition.examples(evidence, db))
    sections += [*filter(None, closing), provenance.provenance(evidence)]
    arms, tests = evidence.variations.arms, evidence.adjusted
    runs = sorted(run_id for arm in arms for run_id in arm.ids)
    benchmarks = list(dict.fromkeys(arm.run.benchmark for arm in arms))
    headed = {family.members[-1].ids for family in evidence.variations.highlights()}
    confounded = []
    for test in tests:
        arm = test.comparison.treatment.arm
        if not arm.condition.bare or arm.ids in headed:  # for other bare arms, their own table has the warning
            confounded += [(arm, text) for text in confound_warnings(test.comparison.confounds)]
    stopped = [(arm, "Stopped early by a sequential test.") for arm in arms if evidence.score(arm).side.stopped_early]
    return Report(
        subtitle=f"{wording.count(len(runs), 'run')} on {', '.join(benchmarks)}, under the {reader.grader} grader",
        method=_method(evidence) + (_PAPER_NUMBERS if paper else ""),
        level=wording.level(method.confidence),
        adjustment=adjustment_note(tests),
        headlines=_headlines(evidence),
        warnings=[*remarks(confounded + stopped), *(f"Left out: {reason}" for reason in evidence.left_out)],
        sections=numbered(sections, paper=paper),
        records={
            "grader": reader.grader,
            "confidence": method.confidence,
            "runs": runs,
            "comparisons": [
                {**each.comparison.to_json(), "p_holm": each.p_holm, "verdict_holm": each.verdict} for each in tests
            ],
        },
    )


def _others(evidence: Evidence, sections: Sequence[Section]) -> Section | None:
    """The comparisons that none of the paper's tables has a place for, so that the whole family is on the page."""
    tables = (block for section in sections for block in section.blocks if isinstance(block, Table))
    shown = {ids for table in tables for ids in table.tested}
    rest = [arm for arm in evidence.variations.arms if evidence.test(arm) and arm.ids not in shown]
    if not rest:
        return None
    families = evidence.variations.by_baseline(rest)
    return Section("others", "Other comparisons", tables_of(evidence, "others", "Against their baselines", families))


def _headlines(evidence: Evidence) -> list[Headline]:
    """The primary comparisons, and then the highlights of the benchmarks that have none."""
    primary = [test for test in evidence.declared if test.comparison.standing.primary]
    headlines = [_headline(evidence, family_of(test), test) for test in primary]
    for family in evidence.variations.highlights():
        arm = family.members[-1]
        if all(test.comparison.benchmark != arm.benchmark for test in primary):
            test = evidence.test(arm) if family.baseline and family.arms else None
            headlines.append(_headline(evidence, family, test))
    return headlines


def _headline(evidence: Evidence, family: ArmFamily, test: AdjustedComparison | None) -> Headline:
    arm, base = family.members[-1], family.members[0]
    if test is None:
        score = evidence.score(arm)
        found = f"{score.text} on {wording.count(score.n, 'problem')}"
        if score.withheld:
            found = f"{score.text} on {wording.count(len(score.side.spans), 'problem')}, with scores missing"
        sentence = f"{family.name(arm)} scores {found}.{_in_the_paper(evidence, family, arm)}"
        return Headline(family.title, score.cell, Cell(), sentence)
    lift = test.comparison.lift
    flips = f": {lift.flips.table.fixed:,} fixed, {lift.flips.table.broken:,} broken" if lift.flips else ""
    p = wording.p_value(test.comparison.p)
    if test.comparison.early_stop:
        p = f"anytime {p}"
    if len(evidence.adjusted) > 1 or test.p_holm != test.comparison.p:
        p += f"; {wording.p_number(test.p_holm)} after Holm's adjustment"
    if not test.comparison.standing.declared:
        p += "; exploratory"
    problems = f"{wording.count(lift.n, 'problem')}{flips}"
    if test.comparison.withheld:
        problems = f"{wording.count(len(test.comparison.treatment.spans), 'problem')}, with scores missing"
    ours, theirs = test.comparison.accuracy_texts
    sentence = (
        f"{family.name(arm)} scores {ours} against {theirs} for {family.name(base)}, on {problems} "
        f"({p}).{_in_the_paper(evidence, family, arm if arm.condition.planned else base)}"
    )
    return Headline(family.title, comparison_cell(test.comparison), verdict_cell(test), sentence)


def _in_the_paper(evidence: Evidence, family: ArmFamily, arm: Arm) -> str:
    theirs = paper_result(arm)
    if not theirs:
        return ""
    if not (d1 := evidence.under("d1").score(arm)):
        return f" The paper has {theirs['accuracy']}% for {family.name(arm)}; d1 has no scorer for these runs."
    cells = " of blank cells" if theirs["benchmark"] == "sudoku" else ""
    ours = f"{family.name(arm)} scores {d1.text}{cells}"
    return f" Under d1's grader {ours}, where the paper has {theirs['accuracy']}%."


def _method(evidence: Evidence) -> str:
    """The paragraph that says how intervals and verdicts were computed."""
    level = wording.level(evidence.method.confidence)
    intervals = f"Under each figure is its {level} interval over problems"
    if not evidence.adjusted:
        return f"{intervals}: Wilson's, or a score interval for fractional scores."
    return (
        f"{intervals}, not adjusted: Wilson's for accuracy, Tango's for a lift, score intervals for fractions. "
        "Lifts are percentage points, on the problems that both sides scored. Verdicts are from the exact McNemar "
        "test (score and sign-flip for fractions, anytime-valid after --sequential), with Holm's adjustment "
        f"{adjustment_note(evidence.adjusted)}. A result is exploratory unless it is marked as primary. Inconclusive "
        "does not mean no effect."
    )
