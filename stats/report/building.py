"""From a store to a whole report."""

from collections.abc import Sequence

from stats import wording
from stats.method import Method
from stats.report import appendix, closeups, sweeps
from stats.report.attention import attention_section
from stats.report.blocks import Cell, Headline, Report, Section, Table, lift_cell, share_cell
from stats.report.evidence import Evidence
from stats.report.gaps import missing_parts
from stats.report.paper import printed
from stats.report.rows import remarks, run_ids, tables_of, verdict_cell
from stats.report.shapes import Family, planned
from stats.runs.comparison import confound_warnings
from stats.runs.joining import Reader

_SECTIONS = (
    sweeps.main_result,
    sweeps.formats,
    sweeps.executors,
    sweeps.budgets,
    closeups.leaks,
    sweeps.planners,
    closeups.flips,
    closeups.failures,
    sweeps.corruptions,
    attention_section,
    sweeps.compute,
    sweeps.seeds,
    sweeps.better_budget,
)


def build_report(reader: Reader, method: Method, selectors: Sequence[str] = (), db: str | None = None) -> Report:
    """Everything that the runs support. `db` is the ``--db`` that suggested commands should carry."""
    evidence = Evidence(reader, method, selectors)
    sections = [section for make in _SECTIONS if (section := make(evidence))]
    closing = (_others(evidence, sections), appendix.costs(evidence), closeups.examples(evidence))
    sections += [*filter(None, closing), appendix.provenance(evidence)]
    arms, tests = evidence.shapes.arms, list(evidence.family.values())
    runs = sorted(run_id for arm in arms for run_id in arm.ids)
    benchmarks = list(dict.fromkeys(arm.run.benchmark for arm in arms))
    confounded = [
        (each.comparison.treatment.arm, text) for each in tests for text in confound_warnings(each.comparison.confounds)
    ]
    stopped = [(arm, "Stopped early by a sequential test.") for arm in arms if evidence.score(arm).side.stopped_early]
    return Report(
        subtitle=f"{wording.count(len(runs), 'run')} on {', '.join(benchmarks)}, under the {reader.grader} grader",
        method=_method(evidence),
        headlines=[headline for family in evidence.shapes.focus() for headline in _headlines(evidence, family)],
        warnings=[*remarks(confounded + stopped), *(f"Left out: {reason}" for reason in evidence.left_out)],
        sections=sections,
        missing=missing_parts(
            evidence, {block.id for each in sections for block in each.blocks if hasattr(block, "id")}, db
        ),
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
    tables = [block for section in sections for block in section.blocks if isinstance(block, Table)]
    rows = (row for table in tables if "Holm p" in table.headers for group in table.groups for row in group.rows)
    shown = {row[0].note.removesuffix(", stopped early") for row in rows if row[-1].tone != "quiet"}
    rest = [arm for arm in evidence.shapes.arms if evidence.test(arm) and run_ids(arm.ids) not in shown]
    if not rest:
        return None
    families = evidence.shapes.by_baseline(rest)
    return Section("others", "Other comparisons", tables_of(evidence, "others", "Other comparisons", families))


def _headlines(evidence: Evidence, family: Family) -> list[Headline]:
    arm, level = family.members[-1], wording.level(evidence.method.confidence)
    test = evidence.test(arm) if family.baseline and family.arms else None
    found = []
    if not test or not planned(arm):
        alone = arm if planned(arm) else family.members[0]
        score, theirs, d1 = evidence.score(alone), printed(alone), None
        problems = wording.count(score.n, "problem")
        sentence = f"{family.name(alone)} scores {wording.percent(score.accuracy.value)} on {problems}."
        if theirs and (d1 := evidence.under("d1").score(alone)):
            interval = f"{level} CI {wording.span(d1.accuracy.ci, wording.percent)}"
            sentence += (
                f" Under d1's grader it scores {wording.percent(d1.accuracy.value)} ({interval}), "
                f"where the paper has {theirs['accuracy']}%."
            )
        found.append(Headline(family.title, share_cell(score.accuracy), Cell(), sentence))
    if test:
        lift = test.comparison.lift
        sentence = (
            f"{family.name(arm)} scores {wording.percent(lift.treatment.value)} and {family.name(family.members[0])} "
            f"{wording.percent(lift.baseline.value)}, on {wording.count(lift.n, 'problem')}"
        )
        if lift.flips:
            sentence += f": {lift.flips.table.fixed:,} fixed, {lift.flips.table.broken:,} broken"
        alone_p = f"{'anytime ' * bool(test.comparison.early_stop)}{wording.p_value(test.comparison.p)}"
        sentence += f" ({alone_p}; {wording.p_number(test.p_holm)} after Holm's adjustment)."
        found.append(Headline(family.title, lift_cell(lift), verdict_cell(test), sentence))
    return found


def _method(evidence: Evidence) -> str:
    level, size = wording.level(evidence.method.confidence), len(evidence.family)
    intervals = f"Under each figure is its {level} interval over problems"
    if not size:
        return f"{intervals}: Wilson's, or a bootstrap for fractional scores."
    return (
        f"{intervals}, not adjusted: Wilson's for accuracy, Tango's for a lift, a bootstrap for fractional scores. "
        "Lifts are percentage points, on the problems that both sides scored. Verdicts are from the exact McNemar "
        "test (sign-flip for fractional scores, anytime-valid after an early stop), with Holm's adjustment over "
        f"this report's {wording.count(size, 'comparison')} with a baseline. Inconclusive does not mean no effect."
    )
